"""A change to anything that the trace read recompiles. Each test calls, changes one thing, and calls again."""

import abc
import builtins
import collections
import dataclasses
import enum
import functools
import sys
import types

import pytest
import torch
from torch import nn

from runtime.python.tests.testing.compare import check, outcome, program

SPECIALISED = 100  # Runs after which CPython has specialised an instruction.
RATE = 2


def after_each(function, *changes):
    """The outcomes of calling `function` on a tensor, at first and after each change."""
    x = torch.arange(1.0, 4.0)
    outcomes = [outcome(function, x)]
    for change in changes:
        change()
        outcomes.append(outcome(function, x))
    return outcomes


class Settings:
    def __init__(self, **attributes):
        vars(self).update(attributes)


Pair = collections.namedtuple("Pair", "first second")
Level = enum.IntEnum("Level", "LOW HIGH")
NAN = float("nan")

LOOKALIKES = {
    "ones": lambda: [1, True, 1.0, 1 + 0j, Level.LOW],
    "zeros": lambda: [0.0, -0.0, 0, False, 0j, -0j],
    "nans": lambda: [NAN, float("nan"), float("inf")],
    "big": lambda: [2**64, 2**64 + 1, -1, -2],
    "texts": lambda: ["a", b"a", type("Name", (str,), {})("a"), "b"],
    "sequences": lambda: [(1, 2), [1, 2], Pair(1, 2), torch.Size([1, 2]), (True, 2.0), (1, 2, 3)],
    "ranges": lambda: [range(0), range(2, 2), range(0, 3, 2), range(0, 4, 2)],
    "slices": lambda: [slice(1), slice(1, None), slice(True), slice(1, None, 2)],
    "keys": lambda: [{1: 0}, {True: 0}, {1.0: 0}, {(1,): 0}, {(1.0,): 0}, {0.0: 0}, {-0.0: 0}],
    "orders": lambda: [{"a": 1, "b": 2}, {"b": 2, "a": 1}, collections.OrderedDict(a=1, b=2), {"a": 1}],
    "sets": lambda: [{1}, {True}, frozenset([1]), {0, 8}, {8, 0}, set()],
    "deques": lambda: [collections.deque([1]), collections.deque([1], 1), collections.deque([1.0], 1)],
    "factories": lambda: [collections.defaultdict(list), collections.defaultdict(int), collections.defaultdict()],
    "dtypes": lambda: [torch.float32, torch.float64, torch.device("cpu"), torch.device("cpu", 0), torch.finfo()],
}


@pytest.mark.parametrize("values", LOOKALIKES.values(), ids=LOOKALIKES)
def test_values_that_look_alike(values):
    def run(compile):
        f = compile(lambda x, value: (x + 1, repr(value), type(value).__name__))
        return [f(torch.ones(2), value) for value in values() * 2]

    check(run)


def aliased_pairs(make):
    one, other = make(), make()
    return [(one, other), (one, one), (other, one), (other, other)]


def append_then_measure(a, b):
    a.append(1)
    return len(b)


def store_then_find(a, b):
    a["n"] = len(a)
    return b.get("n")


def set_then_get(a, b):
    a.n = getattr(a, "n", 0) + 1
    return getattr(b, "n", None)


def add_then_list(a, b):
    a.add(len(a))
    return sorted(b)


ALIASING = {
    "lists": (list, append_then_measure),
    "deques": (collections.deque, append_then_measure),
    "dicts": (dict, store_then_find),
    "sets": (set, add_then_list),
    "objects": (Settings, set_then_get),
    "functions": (lambda: lambda: 0, set_then_get),
    "iterators": (lambda: iter(range(20)), lambda a, b: (next(a), next(b))),
    "identity": (object, lambda a, b: a is b),
    "equality": (Settings, lambda a, b: a == b),
    "membership": (Settings, lambda a, b: a in [b]),
    "keys": (Settings, lambda a, b: len({a, b})),
    "tensor_keys": (lambda: torch.ones(1), lambda a, b: len({a: 0, b: 1})),
    "ids": (list, lambda a, b: len({id(a), id(b)})),
    "tuples": (lambda: tuple([1, 2]), lambda a, b: a is b),  # noqa: C409
    "strings": (lambda: "".join("ab"), lambda a, b: a is b),
    "nans": (lambda: float("nan"), lambda a, b: [a] == [b]),
}


@pytest.mark.parametrize("order", [1, -1], ids=["distinct_first", "same_first"])
@pytest.mark.parametrize(("make", "use"), ALIASING.values(), ids=ALIASING)
def test_arguments_that_come_to_be_one_object(make, use, order):
    def run(compile):
        f = compile(lambda x, a, b: (x + 1, use(a, b)))
        return [f(torch.ones(2), a, b) for a, b in aliased_pairs(make)[::order]]

    check(run)


@program()
def test_argument_comes_to_be_an_instance_dict_or_the_globals(compile):
    global RATE
    RATE, settings = 2, Settings(RATE=3)

    @compile
    def f(x, table):
        table["RATE"] = 7
        return x * settings.RATE + RATE

    return [f(torch.ones(2), table) for table in ({}, vars(settings), globals())]


@program()
def test_argument_comes_to_be_the_dict_of_a_bare_instance(compile):
    @compile
    def f(x, target, table):
        target.n = 1
        return x * len(table)

    bare = Settings.__new__(Settings)
    return f(torch.ones(2), Settings.__new__(Settings), {}), f(torch.ones(2), bare, vars(bare))


@program()
def test_closures_come_to_share_a_cell(compile):
    def make():
        count = 0

        def bump():
            nonlocal count
            count += 1
            return count

        return bump, lambda: count

    f = compile(lambda x, bump, read: x * bump() + read())
    return f(torch.ones(2), make()[0], make()[1]), f(torch.ones(2), *make())


@program()
def test_argument_comes_to_be_a_parameter_of_the_module(compile):
    layer = nn.Linear(2, 2).requires_grad_(False)
    f = compile(lambda t: layer(t.add_(1)))
    return f(nn.Parameter(torch.ones(2, 2), requires_grad=False)), f(layer.weight)


@program()
def test_global_deleted_and_builtin_patched(compile):
    global RATE
    RATE, original = 2, builtins.oct
    f = compile(lambda x: x * RATE + len(oct(8)))
    try:
        return after_each(f, lambda: setattr(builtins, "oct", str), lambda: globals().pop("RATE"))
    finally:
        RATE, builtins.oct = 2, original


@program()
def test_one_code_object_with_other_globals(compile):
    code = (lambda x: x * RATE).__code__
    return [compile(types.FunctionType(code, {"RATE": rate}))(torch.ones(2)) for rate in (2, 3)]


@program()
def test_module_attribute_and_imported_module_replaced(compile):
    def install(**attributes):
        sys.modules["guarded_module"] = module = types.ModuleType("guarded_module")
        vars(module).update(attributes)

    @compile
    def f(x):
        from guarded_module import rate

        return x * rate

    install(rate=2)
    try:
        return after_each(
            f,
            lambda: setattr(sys.modules["guarded_module"], "rate", 3),
            lambda: install(rate=4),
            lambda: install(__getattr__=lambda name: 5 if name == "rate" else getattr(None, name)),
        )
    finally:
        del sys.modules["guarded_module"]


@program()
def test_torch_function_and_tensor_method_patched(compile):
    f, original = compile(lambda x: torch.nn.functional.silu(x).neg() + x), torch.nn.functional.silu
    try:
        return after_each(
            f,
            lambda: setattr(torch.nn.functional, "silu", torch.cos),
            lambda: setattr(torch.Tensor, "neg", lambda self: self * 5),
            lambda: setattr(torch.Tensor, "__add__", lambda self, other: self - other),
        )
    finally:
        torch.nn.functional.silu = original
        del torch.Tensor.neg, torch.Tensor.__add__


@program()
def test_class_gains_special_methods_and_descriptors(compile):
    class Base:
        pass

    class Thing(Base):
        pass

    thing = Thing()
    thing.scale = 2
    return after_each(
        compile(lambda x: x * thing.scale + getattr(thing, "shift", 0) + bool(thing) + callable(thing)),
        lambda: setattr(Base, "__len__", lambda self: 0),
        lambda: setattr(Base, "__getattr__", lambda self, name: 10),
        lambda: setattr(Base, "scale", property(lambda self: 3)),
        lambda: setattr(Base, "__call__", lambda self: 0),
        lambda: setattr(Thing, "__getattribute__", lambda self, name: 4),
    )


@program()
def test_construction_changes(compile):
    class Thing:
        scale = 2

    return after_each(
        compile(lambda x: x * Thing().scale),
        lambda: setattr(Thing, "__init__", lambda self: setattr(self, "scale", 3)),
        lambda: setattr(Thing, "__setattr__", lambda self, name, value: object.__setattr__(self, name, -value)),
        lambda: setattr(Thing, "__new__", lambda cls: Settings(scale=5)),
    )


@program()
def test_class_bases_name_and_dict_replaced(compile):
    class Two:
        scale = 2

    class Three:
        scale = 3

    class Thing(Two):
        pass

    thing = Thing()
    return after_each(
        compile(lambda x: (x * thing.scale, isinstance(thing, Two), type(thing).__name__)),
        lambda: setattr(Thing, "__bases__", (Three,)),
        lambda: setattr(Thing, "__name__", "Renamed"),
        lambda: setattr(thing, "__class__", Two),
        lambda: setattr(thing, "__dict__", {"scale": 4}),
    )


@program()
def test_method_reached_through_super_is_patched(compile):
    class Root:
        def apply(self, x):
            return x + 1

    class Middle(Root):
        pass

    class Leaf(Middle):
        def apply(self, x):
            return super().apply(x) * 2

    return after_each(
        compile(Leaf().apply),
        lambda: setattr(Root, "apply", lambda self, x: x + 2),
        lambda: setattr(Middle, "apply", staticmethod(torch.sin)),
    )


@program()
def test_virtual_subclass_registered(compile):
    class Marker(abc.ABC):  # noqa: B024
        pass

    settings = Settings()
    return after_each(compile(lambda x: x + isinstance(settings, Marker)), lambda: Marker.register(Settings))


@program()
def test_slot_set_and_deleted(compile):
    holder = type("Holder", (), {"__slots__": ("scale",)})()
    return after_each(
        compile(lambda x: x * getattr(holder, "scale", 2)),
        lambda: setattr(holder, "scale", 3),
        lambda: setattr(holder, "scale", torch.ones(3)),
        lambda: delattr(holder, "scale"),
    )


@program()
def test_defaults_of_the_compiled_function_itself(compile):
    def f(x, scale=2, *, shifts=[1]):  # noqa: B006
        return x * scale + sum(shifts)

    return after_each(
        compile(f), lambda: setattr(f, "__defaults__", (3,)), lambda: f.__kwdefaults__["shifts"].append(2)
    )


@program()
def test_code_of_the_compiled_function_replaced(compile):
    def f(x):
        return x + 1

    return after_each(compile(f), lambda: setattr(f, "__code__", (lambda x: x * 5).__code__))


@program()
def test_partial_and_bound_method_replaced(compile):
    settings = Settings(op=functools.partial(torch.add, other=1))
    return after_each(
        compile(lambda x: settings.op(x)),
        lambda: settings.op.keywords.update(other=2),
        lambda: setattr(settings, "op", functools.partial(torch.mul, other=2)),
        lambda: setattr(settings, "op", torch.ones(3).sub),
        lambda: setattr(settings, "op", torch.ones(3).div),
        lambda: setattr(settings, "op", torch.zeros(3).div),
    )


@program()
def test_nested_containers_change_in_place(compile):
    @dataclasses.dataclass(frozen=True)
    class Config:
        stages: tuple

    config = Config(([{"skip": {"a"}}],))
    return after_each(
        compile(lambda x: x * sum(len(stage["skip"] - {"b"}) for stage in config.stages[0])),
        lambda: config.stages[0][0]["skip"].add("c"),
        lambda: config.stages[0].append({"skip": {"d"}}),
        lambda: object.__setattr__(config, "stages", ([],)),
    )


@program()
def test_list_read_from_its_end(compile):
    row = [1, 2]
    return after_each(
        compile(lambda x: x * row[-1] if row else x + 1),
        *(lambda k=k: row.append(k) for k in range(3, 15)),
        row.reverse,
        row.clear,
    )


@program()
def test_ordered_dict_reordered(compile):
    table = collections.OrderedDict(a=2, b=3)
    f = compile(lambda x: x * next(iter(table.values())))
    return after_each(f, lambda: table.move_to_end("a"), lambda: table.move_to_end("a", last=False))


@program()
def test_dict_keyed_by_objects(compile):
    first, second = Settings(), Settings()
    table, wanted = {first: 2, second: 3}, [first]
    return after_each(
        compile(lambda x: x * table.get(wanted[0], 9)),
        lambda: wanted.insert(0, second),
        lambda: table.update({second: 4}),
        lambda: wanted.insert(0, Settings()),
    )


@program()
def test_enum_member_with_mutable_state(compile):
    class Mode(enum.Enum):
        FAST = [2]

    return after_each(compile(lambda x: x * Mode.FAST.value[0]), lambda: Mode.FAST.value.insert(0, 3))


@program()
def test_freed_object_is_not_mistaken_for_its_successor(compile):
    f = compile(lambda x, op, cls: op(x) * cls.scale)
    return [f(torch.ones(2), eval(f"lambda x: x + {k}"), type("C", (), {"scale": k})) for k in range(6)]


@program()
def test_attribute_of_a_tensor(compile):
    weight = torch.ones(3)
    return after_each(
        compile(lambda x: x * weight * getattr(weight, "gain", 1) + (0 if weight.grad is None else weight.grad)),
        lambda: setattr(weight, "gain", 2),
        lambda: setattr(weight, "grad", torch.full((3,), 5.0)),
        lambda: weight.grad.add_(1),
    )


@program()
def test_tensor_metadata(compile):
    f, base = compile(lambda x: (x.flatten() * 2, x.is_contiguous(), x.storage_offset())), torch.arange(8.0)
    square = base[:4].view(2, 2)
    return [f(x) for x in (square, square.T, base[4:].view(2, 2), base[:2].expand(2, 2), square.long(), base[:0])]


@program(fullgraph=False)
def test_lazily_negated_or_conjugated_tensor(compile):
    f, z = compile(lambda x: x + 1), torch.randn(3, dtype=torch.cfloat)
    return [f(x) for x in (z, z.conj(), z.imag, z.conj().imag)]


@program()
def test_module_structure_changes(compile):
    model = nn.ModuleDict({"a": nn.Linear(3, 3), "b": nn.Tanh()})
    return after_each(
        compile(lambda x: functools.reduce(lambda t, m: m(t), model.values(), x) + sum(model.buffers())),
        lambda: model.update({"a": model.pop("a")}),
        lambda: model.register_buffer("shift", torch.ones(3)),
        lambda: model["a"].register_forward_pre_hook(lambda module, args: args[0] * 2),
        lambda: model.requires_grad_(False),
        lambda: model.double(),
    )


def test_specialised_stores():
    def run(compile):
        global RATE
        RATE, cell, bare = 1, 1, type("Bare", (), {})()
        slotted, hinted = type("Slotted", (), {"__slots__": ("scale",)})(), Settings()

        def store(values):
            global RATE
            nonlocal cell
            RATE, cell, bare.scale, slotted.scale, hinted.scale = values

        f, results = compile(lambda x: x + int(f"{RATE}{cell}{bare.scale}{slotted.scale}{hinted.scale}")), []
        for changed in range(6):
            for _ in range(SPECIALISED):
                store([1 + (k < changed) for k in range(5)])
                y = f(torch.zeros(1))
            results.append(y)
        return results

    check(run)


@program(fullgraph=False)
def test_cached_function_is_cleared(compile):
    settings = Settings(scale=2)
    read = functools.lru_cache(lambda: settings.scale)
    return after_each(compile(lambda x: x * read()), lambda: setattr(settings, "scale", 3), read.cache_clear)


@program()
def test_dict_subclass_gains_iter(compile):
    class Table(dict):
        def keys(self):
            return ["b"]

    table = Table(a=1, b=2)
    return after_each(compile(lambda x: (x + 1, {**table})), lambda: setattr(Table, "__iter__", Table.keys))


@program()
def test_set_with_a_history_keeps_its_order(compile):
    members = set(range(100))
    members.difference_update(set(range(100)) - {3, 9, 40, 65})
    return after_each(compile(lambda x: (x + 1, [k for k in members if k], sorted(members))), members.pop)
