"""Corners of the protocols behind operators, builtins and class creation, where a model could silently differ."""

import abc
import collections
import copy
import enum
import functools
import math
import operator
import re
import sys
import weakref

import torch

from runtime.python.tests.testing.compare import outcome, program, traced

breaking = functools.partial(traced, fullgraph=False)


class Modest:
    def __eq__(self, other):
        return NotImplemented


@traced()
def test_inequality_when_equality_is_not_implemented(x):
    return x + 1, Modest() != 3, Modest() != Modest(), 3 != Modest(), Modest() == 3


class Named(enum.IntEnum):
    FIRST = 1

    def __str__(self):
        return self.name


class Shouting(str):
    def __str__(self):
        return self.upper()


@traced()
def test_format_of_a_builtin_subclass_uses_its_str(x):
    return x + 1, f"{Named.FIRST} {Named.FIRST:d} {Shouting('a')} {Shouting('a'):>2}", format(Named.FIRST)


class Rounding(float):
    def __floor__(self):
        return "floor"

    def __ceil__(self):
        return "ceil"

    def __trunc__(self):
        return "trunc"


class Odd(int):
    def __index__(self):
        return 0

    def __hash__(self):
        return self


@breaking()
def test_math_calls_the_overrides_of_a_float_subclass(x):
    return x + 1, math.floor(Rounding(1.5)), math.ceil(Rounding(1.5)), math.trunc(Rounding(1.5))


@traced()
def test_int_subclass_is_its_own_index(x):
    return x + 1, operator.index(Odd(2)), "abc"[Odd(2)], [1, 2, 3][Odd(2)]


@traced()
def test_hash_that_returns_an_int_subclass(x):
    return x * hash(Odd(2))


class Countdown:
    def __init__(self):
        self.left = [1, 2]

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()


@breaking()
def test_zip_over_a_new_iterator_object_crosses_a_break(x):
    for a, b in zip("ab", Countdown(), strict=True):
        print(a)
        x = x * b
    return x


@program(fullgraph=False)
def test_iter_method_runs_once_for_a_loop_that_breaks(compile):
    log = []

    class Epoch(Countdown):
        def __iter__(self):
            log.append(len(self.left))
            return self

    @compile
    def f(x, given):
        for k, item in enumerate(given or Epoch()):
            x = x * item
            print(k, item)
        return x

    return f(torch.ones(2), Epoch()), f(torch.ones(2), None), log


PATTERN = re.compile("a")


@traced()
def test_bound_method_of_a_pattern_is_returned(x):
    return x + 1, PATTERN.match


@breaking()
def test_pattern_method_on_the_stack_at_a_break(x):
    return x + 1, PATTERN.sub(print("split") or "b", "aa")


@breaking()
def test_abstract_class_defined_inside(x):
    y = x + 1

    class Shape(abc.ABC):
        @classmethod
        @abc.abstractmethod
        def make(cls): ...

    return y, outcome(Shape), Shape.__abstractmethods__


@breaking()
def test_wrapped_class_method_has_the_functions_attributes(x):
    def documented(cls, a: int):
        """Text."""

    y, method = x + 1, classmethod(documented)
    return y, method.__doc__, method.__name__, method.__annotations__


@breaking()
def test_class_hook_refuses_a_real_subclass(x):
    return x + 1, issubclass(Exclusive, Exclusive), isinstance(Exclusive(), Exclusive)


class Exclusive(abc.ABC):  # noqa: B024
    @classmethod
    def __subclasshook__(cls, other):
        return False


@program(fullgraph=False)
def test_class_defined_inside_leaves_no_stray_subclass(compile):
    class Base:
        pass

    @compile
    def f(x):
        y = x + 1

        class Child(Base):
            pass

        return y, Child

    return f(torch.ones(2)), Base.__subclasses__()


@breaking()
def test_copy_of_a_frozenset_subclass_is_another_object(x):
    y, members = x + 1, Members([1])
    return y, members.copy() is members, id(members.copy()) == id(members)


class Members(frozenset):
    pass


class Target:
    pass


@program(fullgraph=False)
def test_finalizer_is_called_once(compile):
    @compile
    def f(x, target):
        y, finish = x + 1, weakref.finalize(target, abs, -1)
        return y, finish(), finish(), finish.alive

    return f(torch.ones(2), Target())


@program(fullgraph=False)
def test_statistics_of_a_cache(compile):
    square = functools.cache(lambda n: n * n)
    f = compile(lambda x: x * square(2) + square(2))
    return f(torch.ones(2)), f(torch.ones(2)), square.cache_info()


@program(fullgraph=False)
def test_cache_of_size_zero_runs_its_function_once_per_call(compile):
    calls = []
    note = functools.lru_cache(maxsize=0)(lambda n: calls.append(n) or n)
    f = compile(lambda x: (x + 1) * note(2))
    return f(torch.ones(2)), f(torch.ones(2)), calls


class NotAwaitable:
    def __await__(self):
        return None


@breaking()
def test_await_of_something_that_gives_no_iterator(x):
    async def wait():
        await NotAwaitable()

    return x + 1, outcome(wait().send, None)


@breaking()
def test_bad_exception_groups(x):
    x = x + 1
    errors = [outcome(ExceptionGroup, "g", items) for items in ([KeyboardInterrupt()], {ValueError()}, [], [1])]
    try:
        try:
            raise ValueError
        except* (ValueError, ExceptionGroup):
            pass
    except TypeError as error:
        errors.append(str(error))
    return x, errors


@breaking()
def test_traceback_must_be_a_traceback(x):
    return x + 1, outcome(ValueError().with_traceback, 1), sys.exception()


@breaking()
def test_ordered_dict_copy_keeps_its_attributes(x):
    y, table = x + 1, collections.OrderedDict(a=1)
    table.note = "kept"
    return y, copy.copy(table)


@breaking()
def test_class_defined_inside_shadows_attributes_of_type(x):
    y = x + 1

    class Proxy:
        __name__ = property(lambda self: "name")
        __class__ = property(lambda self: int)
        __dict__ = property(lambda self: {})

    print("split")
    return y, Proxy().__name__, isinstance(Proxy(), int)


@breaking()
def test_class_defined_inside_is_listed_by_its_local_base(x):
    y = x + 1

    class Base:
        pass

    before = Base.__subclasses__()

    class Child(Base):
        pass

    return y, before, Base.__subclasses__() == [Child]


@program(fullgraph=False)
def test_cache_that_evicts_runs_its_function_as_often_as_in_eager(compile):
    calls = []
    note = functools.lru_cache(maxsize=1)(lambda n: calls.append(n) or n)
    f = compile(lambda x: (x + 1) * note(2) * note(3))
    return f(torch.ones(2)), f(torch.ones(2)), calls
