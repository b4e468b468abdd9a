"""Attribute lookup, descriptors, special methods and metaclasses."""

import abc
import collections
import functools
import typing

import torch

from runtime.python.tests.testing.compare import outcome, program, traced


class Box:
    def __init__(self, value=None):
        self.value = value

    def get(self):
        return self.value


class Slotted:
    __slots__ = ("a", "b")


class SlottedChild(Slotted):
    __slots__ = ("c", "__dict__")


class Fallback:
    @property
    def broken(self):
        return self.missing_inside

    def __getattr__(self, name):
        if name.startswith("missing"):
            raise AttributeError(f"no {name}")
        return name.upper()


class Spy:
    def __init__(self):
        object.__setattr__(self, "seen", [])

    def __getattribute__(self, name):
        object.__getattribute__(self, "seen").append(name)
        return super().__getattribute__(name)

    def __delattr__(self, name):
        self.seen.append("del " + name)


class Registry(type):
    def __call__(cls, *args):
        instance = super().__call__(*args)
        cls.made += 1
        return instance

    def __getitem__(cls, key):
        return cls.__name__, key

    def __len__(cls):
        return 4

    def __iter__(cls):
        yield cls.label

    def __instancecheck__(cls, instance):
        return instance == "honorary"

    @property
    def label(cls):
        return cls.__name__.lower()


class Vector:
    def __init__(self, *items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __eq__(self, other):
        return isinstance(other, Vector) and len(self) == len(other)

    def __lt__(self, other):
        return len(self) < len(other)

    def __hash__(self):
        return len(self)

    def __index__(self):
        return len(self)

    def __matmul__(self, other):
        return sum(a * b for a, b in zip(self, other, strict=True))

    def __rmul__(self, other):
        return Vector(*(other * item for item in self))

    def __neg__(self):
        return -1 * self

    def __call__(self, *, at):
        return self[at]

    def __format__(self, specification):
        return f"<{specification}>"

    def __round__(self, digits=None):
        return digits

    def __repr__(self):
        return f"Vector/{len(self)}"


@traced()
def test_special_methods(x):
    v, w = Vector(x, 2), Vector(1)
    return v @ -v, v(at=1), list(reversed(v)), 1 in w, v != w, v > w, f"{v:abc}{[w]}", round(v, 2), "abc"[v]


@traced(fullgraph=False)
def test_object_as_the_index_of_a_tensor(x):
    return (x + 1)[Vector(1)]


@traced()
def test_objects_as_keys_and_in_sorts(x):
    table = {Vector(1): x, Vector(1, 2): x * 2}
    table[Vector(9)] = x + 1
    return table, sorted([Vector(1, 2), Vector()]), max(table), Vector(5) in [Vector(6)], len({Vector(), Vector()})


@traced()
def test_tensor_defers_to_a_reflected_method(x):
    return x * Vector(1, 2)


@traced()
def test_special_methods_ignore_the_instance(x):
    box = Box()
    box.__len__ = lambda: 3
    try:
        return len(box)
    except TypeError as error:
        return x * box.__len__(), str(error)


@traced()
def test_getattr_is_the_last_resort(x):
    thing = Fallback()
    thing.own = x + 1
    return thing.own, thing.other, thing.broken, hasattr(thing, "missing"), getattr(thing, "missing", 5)


@traced()
def test_getattribute_sees_every_read(x):
    spy = Spy()
    spy.value = x + 1
    del spy.value
    return spy.value, isinstance(spy, dict), list(spy.seen)


@traced()
def test_attribute_error_names_its_object(x):
    box = Box()
    try:
        return box.absent
    except AttributeError as error:
        return x + 1, error.name, error.obj is box


@traced()
def test_slots_with_inheritance(x):
    child = SlottedChild()
    child.a, child.b, child.c, child.d = x + 1, 2, 3, 4
    del child.b
    return child, hasattr(child, "b"), vars(child), Slotted.a.__get__(child)


@traced()
def test_instance_dict_is_live(x):
    box = Box(1)
    state = box.__dict__
    state["late"] = x + 1
    box.value = 2
    state.update(get=lambda: "shadow")
    return box.late, state["value"], box.get(), Box.get(box)


@traced()
def test_instance_dict_replaced(x):
    box, state = Box(1), {"value": x + 1}
    box.__dict__ = state
    box.extra = 2
    return box, state


@traced()
def test_dict_subclass_that_is_its_own_instance_dict(x):
    options = Options(scale=2)
    options.shift = 1
    return x * options.scale + options["shift"], options


class Options(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


class Negated(Box):
    def get(self):
        return -self.value


@program(fullgraph=False)
def test_class_of_an_instance_reassigned(compile):
    @compile
    def f(box):
        before = box.get()
        box.__class__ = Negated
        return before + box.get() * 2

    box = Box(torch.randn(3))
    return f(box), f(box), box


@traced()
def test_bound_methods(x):
    box = Box(x + 1)
    method = box.get
    return method, method(), method == box.get, method is box.get, method.__name__, {method: 1}[box.get]


@traced()
def test_methods_of_builtins_as_values(x):
    row = []
    add = row.append
    add(x + 1)
    list.append(row, 2)
    return (
        row,
        list(map(row.__getitem__, (1, 0))),
        list(map(torch.Tensor.sin, row[:1])),
        max({"a": 1}, key={"a": 1}.get),
    )


@program()
def test_metaclass_protocols(compile):
    class Layer(Box, metaclass=Registry):
        made = 0

    f = compile(lambda x: (Layer(x).get() * len(Layer), Layer[3], [*Layer], isinstance("honorary", Layer)))
    return f(torch.randn(3)), f(torch.randn(3)), Layer.made


@program()
def test_new_returns_a_shared_or_foreign_object(compile):
    class Single:
        instance = None

        def __new__(cls, value):
            if value is None:
                return "foreign"
            if cls.instance is None:
                cls.instance = super().__new__(cls)
            return cls.instance

        def __init__(self, value):
            self.value = value

    f = compile(lambda x: (Single(x), Single(x + 1), Single(None)))
    return f(torch.randn(3)), f(torch.randn(3)), Single.instance


@program()
def test_cached_property_and_partialmethod(compile):
    class Stats(Box):
        @functools.cached_property
        def total(self):
            self.value = self.value * 2
            return self.value.sum()

        def scaled(self, by):
            return self.total * by

        doubled = functools.partialmethod(scaled, 2)

    stats, f = Stats(torch.randn(3)), compile(lambda stats: stats.total + stats.doubled())
    return f(stats), f(stats), stats


@program()
def test_super_reaches_properties_and_builtin_bases(compile):
    class Base:
        @property
        def size(self):
            return 2

        @staticmethod
        def unit():
            return 1

    class Child(Base, list):
        @property
        def size(self):
            return super().size * super().__len__() + super().unit()

        def append(self, item):
            return [super().append(item), super().append(item * 2)]

    def f(child, x):
        child.append(x)
        return child.size, child

    return compile(f)(Child([0]), torch.randn(3))


@program()
def test_abstract_classes_and_protocols(compile):
    class Shape(abc.ABC):
        @abc.abstractmethod
        def area(self): ...

    @typing.runtime_checkable
    class Gettable(typing.Protocol):
        def get(self): ...

    Shape.register(Box)
    f = compile(lambda x: (x + 1, isinstance(Box(), Shape), isinstance(Box(), Gettable), isinstance(x, Gettable)))
    return f(torch.randn(3)), outcome(compile(lambda: Shape()))


@program()
def test_overrides_of_a_dict_subclass_run_only_where_cpython_calls_them(compile):
    log = []

    class Loud(dict):
        def __getitem__(self, key):
            log.append(("get", key))
            return super().__getitem__(key)

        def __setitem__(self, key, value):
            log.append(("set", key))
            super().__setitem__(key, value)

        def __missing__(self, key):
            return 7

    def f(table, x):
        table["a"] = x * table["absent"]
        table.update(b=2)
        table.setdefault("c", 3)
        return table.get("a"), {**table}, dict(table), table.copy(), table.pop("b"), Loud(z=1)

    table = Loud(start=0)
    return compile(f)(table, torch.randn(3)), table, log


@program()
def test_overrides_of_an_ordered_dict_subclass(compile):
    log = []

    class Loud(collections.OrderedDict):
        def __getitem__(self, key):
            log.append(("get", key))
            return super().__getitem__(key)

        def __setitem__(self, key, value):
            log.append(("set", key))
            super().__setitem__(key, value)

    def f(x):
        table = Loud(a=x + 1, b=2)
        return table.pop("b"), list(table.values()), dict(table), table

    return compile(f)(torch.randn(3)), log


@program()
def test_iter_override_of_a_sequence_subclass(compile):
    class Backwards(list):
        def __iter__(self):
            return reversed(self)

    class Doubled(tuple):
        def __new__(cls, *items):
            return super().__new__(cls, [item * 2 for item in items])

        def __iter__(self):
            yield "only"

    def f(row, x):
        first, _ = row
        twice = Doubled(x, 1)
        return first, [*row], tuple(row), sorted(row), [0] + row, row[0], (lambda *a: a)(*twice), twice[0], len(twice)

    return compile(f)(Backwards([1, 2]), torch.randn(3))


@program(fullgraph=False, min_ops=2)
def test_finalizer_runs_when_it_does_in_eager(compile):
    log = []

    class Resource:
        def __del__(self):
            log.append("freed")

    @compile
    def f(x):
        resource = Resource()
        x = x.sin()
        log.append("using")
        del resource
        log.append("after")
        return x.cos()

    return f(torch.randn(3)), f(torch.randn(3)), log


class Exhausted(StopIteration):
    pass


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __length_hint__(self):
        return self.n

    def __next__(self):
        if not self.n:
            raise Exhausted
        self.n -= 1
        return self.n


@traced()
def test_iterator_class(x):
    return (
        x + sum(Countdown(3)),
        list(zip(Countdown(2), Countdown(3), strict=False)),
        [*Countdown(2)],
        tuple(Countdown(1)),
        1 in Countdown(2),
        sorted(Countdown(3)),
        dict(zip(Countdown(2), "ab", strict=True)),
    )


@program()
def test_attribute_error_inside_a_property_of_a_module(compile):
    class Block(torch.nn.Module):
        @property
        def p(self):
            return self.nope

        def forward(self, x):
            try:
                return self.p
            except AttributeError as e:
                return x + 1, str(e)

    return compile(Block())(torch.ones(2))
