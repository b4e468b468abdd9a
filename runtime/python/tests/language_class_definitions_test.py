"""Classes that the compiled code defines."""

import torch

from runtime.python.tests.testing.compare import program, traced


class Box:
    def __init__(self, value=None):
        self.value = value

    def get(self):
        return self.value


@traced()
def test_class_defined_inside(x):
    scale = 2

    class Local(Box):
        """Doc."""

        factor: int = scale + 1
        powers = [scale**k for k in range(3)]

        def get(self):
            return super().get() * self.factor * scale

        @classmethod
        def of(cls, value):
            return cls(value)

        @property
        def twice(self):
            return self.get() * 2

    return Local.of(x).twice, Local.powers, Local.__qualname__, Local.__doc__, Local.__annotations__, Local.__bases__


@traced()
def test_class_defined_inside_runs_its_hooks(x):
    log = []

    class Field:
        def __set_name__(self, owner, name):
            log.append((owner.__name__, name))

    class Meta(type):
        @classmethod
        def __prepare__(cls, name, bases, **keywords):
            return {"preset": 3}

        def __new__(cls, name, bases, namespace, **keywords):
            log.append(name)
            return super().__new__(cls, name, bases, namespace, **keywords)

    class Base(metaclass=Meta):
        def __init_subclass__(cls, tag=None):
            log.append(tag)

    class Child(Base, tag="t"):
        __slots__ = ("value",)
        field = Field()

    return x * Child.preset, log, type(Child) is Meta


@traced()
def test_module_class_defined_inside(x):
    class Scale(torch.nn.Module):
        def forward(self, t):
            return t * 2

    return Scale()(x)


@traced()
def test_three_argument_type(x):
    made = type("Made", (Box,), {"scale": 2})
    return made(x).get() * made.scale


@traced(fullgraph=False)
def test_instance_of_a_local_class_escapes(x):
    y = x.sin()

    class Result:
        count = 0

        def __init__(self, value):
            Result.count += 1
            self.value = value

    return Result(y.cos()), Result.count


@program(fullgraph=False)
def test_each_call_defines_a_new_class(compile):
    @compile
    def f(x):
        class Local:
            value = x + 1

        return Local

    first, second = f(torch.zeros(2)), f(torch.ones(2))
    return first is second, first.value, second.value


@program(fullgraph=False)
def test_class_defined_inside_registers_with_an_outer_base_once(compile):
    names = []

    class Base:
        def __init_subclass__(cls):
            names.append(cls.__name__)

    @compile
    def f(x):
        class Plugin(Base):
            pass

        return x + len(names)

    return f(torch.zeros(2)), f(torch.zeros(2)), names
