"""The standard modules that model code uses."""

import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import fractions
import functools
import inspect
import itertools
import math
import numbers
import operator
import os
import re
import string
import textwrap
import types
import typing

import torch
from torch import nn

from runtime.python.tests.testing.compare import program, traced


@dataclasses.dataclass(order=True)
class Record:
    rank: int
    value: typing.Any = dataclasses.field(default=None, compare=False, repr=False)
    tags: list = dataclasses.field(default_factory=list)
    scale: dataclasses.InitVar[int] = 1

    def __post_init__(self, scale):
        self.rank *= scale


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Frozen:
    size: int = 2


class Access(enum.Flag):
    READ = enum.auto()
    WRITE = enum.auto()
    RUN = enum.auto()


class Activation(enum.StrEnum):
    SIN = "sin"
    COS = "cos"

    @classmethod
    def _missing_(cls, value):
        return cls.SIN if value == "default" else None

    def apply(self, x):
        return getattr(x, self)()


Level = enum.IntEnum("Level", "LOW HIGH")
Pair = collections.namedtuple("Pair", "first second", defaults=[0])


class Node:
    def __init__(self, value=None):
        self.value = value


def documented(a: int, b=2, *rest, key: str = "k", **more) -> int:
    """Has every kind of parameter."""
    return a * b


@traced()
def test_counter(x):
    counts = collections.Counter("abracadabra")
    counts.subtract(a=1)
    return x * counts.total(), counts.most_common(2), counts + counts, counts & collections.Counter("ab"), counts["z"]


@traced()
def test_chain_map_and_user_containers(x):
    chain = collections.ChainMap({}, {"a": x}).new_child()
    chain["b"] = chain["a"] + 1
    row, table = collections.UserList([2, 1]), collections.UserDict(chain)
    row.sort()
    return dict(chain), row + [3], table | {"c": 1}, str(collections.UserString("ab").upper())


@traced()
def test_named_tuples(x):
    pair = Pair._make([x + 1, 2])
    return pair._replace(second=3), pair._asdict(), Pair._field_defaults, repr(Pair(1)), Pair(1) == (1, 0), pair[::-1]


@traced()
def test_named_tuple_class_made_inside(x):
    return collections.namedtuple("Local", ["low", "high"])(x - 1, x + 1).high


@traced()
def test_mapping_mixins(x):
    return dict(Squares().items()), Squares().get(5, x + 1), 2 in Squares(), Squares() == {1: 1, 2: 4}, {**Squares()}


class Squares(collections.abc.Mapping):
    def __getitem__(self, key):
        return {1: 1, 2: 4}[key]

    def __iter__(self):
        return iter((1, 2))

    def __len__(self):
        return 2


@contextlib.contextmanager
def recovering(log):
    try:
        yield len(log)
    except KeyError as error:
        log.append(repr(error))
    finally:
        log.append("left")


@traced()
def test_context_manager_sees_exceptions(x):
    log = []
    with recovering(log):
        raise KeyError(1)
    with contextlib.suppress(LookupError), contextlib.nullcontext(2) as scale, recovering(log) as n:
        x = x * scale + n
        raise IndexError
    return recovering(log)(torch.sin)(x), log


@traced()
def test_exit_stack(x):
    log = []
    with contextlib.ExitStack() as stack:
        stack.callback(log.append, "callback")
        stack.enter_context(contextlib.closing(k for k in ()))
        stack.enter_context(torch.no_grad())
        x = x + stack.enter_context(recovering(log))
        raise KeyError(2)
    return x, log


@traced()
def test_shallow_copies(x):
    record = Record(1, x + 1)
    originals = [record, [record], {"a": record}, Pair(record), Frozen(), collections.OrderedDict(a=record), Level.LOW]
    return originals, [copy.copy(original) for original in originals]


@program(min_ops=0)
def test_deep_copies_keep_sharing_and_cycles(compile):
    shared = [{1, 2}]
    graph = Node({"a": shared, "b": (shared, Frozen(), collections.deque([shared]))})
    graph.itself = graph
    f = compile(copy.deepcopy)
    return graph, f(graph), f(graph)


@traced(fullgraph=False)
def test_deep_copy_of_tensors_that_share_storage(x):
    y = x + 1
    return y, copy.deepcopy([y, y, y[1:]])


@program()
def test_deep_copy_of_a_module(compile):
    layer = nn.Linear(3, 2)
    return compile(lambda x: copy.deepcopy(layer)(x))(torch.ones(3))


@traced()
def test_dataclass_helpers(x):
    record = dataclasses.replace(Record(2, x + 1, scale=2), tags=["t"], scale=1)
    plain = Record(1, [Frozen()])
    return record, repr(record), record < plain, dataclasses.asdict(plain), dataclasses.astuple(plain), hash(Frozen())


@traced()
def test_frozen_dataclass_refuses_writes(x):
    try:
        Frozen().size = 3
    except dataclasses.FrozenInstanceError as error:
        return x + 1, str(error), dataclasses.is_dataclass(Frozen)


@traced()
def test_dataclass_defined_inside(x):
    @dataclasses.dataclass
    class Local:
        value: torch.Tensor
        scale: int = 2

    local = Local(x)
    return local.value * local.scale


@traced()
def test_enums(x):
    try:
        Activation("tan")
    except ValueError as error:
        message = str(error)
    y = Activation("default").apply(x) * Level.HIGH + Activation["COS"].apply(x)[Level.LOW]
    return y, message, f"{Activation.SIN} {Level.LOW!r} {Level.LOW + 1}", len(Level), list(Level.__members__)


@traced()
def test_flags(x):
    both = Access.READ | Access.RUN
    return x * both.value, both, ~both, Access.READ in both, list(both), bool(both & Access.WRITE)


@functools.singledispatch
def flatten(value):
    return [value]


@flatten.register
def _(value: collections.abc.Sequence):
    return [leaf for item in value for leaf in flatten(item)]


@traced()
def test_single_dispatch(x):
    return sum(flatten([x, (x, [2])]))


@functools.total_ordering
class Version(Node):
    def __eq__(self, other):
        return self.value == other.value

    def __lt__(self, other):
        return self.value < other.value


@traced()
def test_functools_helpers(x):
    wrapper = functools.wraps(documented)(lambda *args: documented(*args))
    descending = sorted([1, 3, 2], key=functools.cmp_to_key(lambda a, b: b - a))
    nested = functools.partial(functools.partial(documented, b=3), x)
    return wrapper(x), wrapper, descending, nested(), nested.keywords, Version(1) >= Version(2)


@program()
def test_cached_function_of_plain_values(compile):
    calls = []

    @functools.cache
    def ramp(n):
        calls.append(n)
        return torch.arange(n)

    f = compile(lambda x: x + ramp(3) + ramp(3))
    return f(torch.ones(3)), ramp(3).add_(1), f(torch.ones(3)), calls


@program()
def test_cached_function_sees_and_keeps_the_order_of_effects(compile):
    state = Node(2)

    @functools.cache
    def scaled(n):
        state.log.append("computed")
        return n * state.value

    @compile
    def f(x):
        state.value = 5
        state.log.append("before")
        return x * scaled(3), len(state.log)

    state.log = []
    return f(torch.ones(2)), f(torch.ones(2)), state


@program()
def test_cached_method(compile):
    class Table(Node):
        @functools.lru_cache(maxsize=2)  # noqa: B019
        def scale(self, n):
            return self.value * n

    table, f = Table(2), compile(lambda table, x: x * table.scale(3))
    return f(table, torch.ones(2)), f(table, torch.ones(2))


@traced(fullgraph=False)
def test_cache_made_inside(x):
    @functools.cache
    def fibonacci(n):
        return x if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    return fibonacci(20)


@traced()
def test_signature(x):
    signature = inspect.signature(documented)
    bound = signature.bind(x, extra=1)
    bound.apply_defaults()
    return documented(*bound.args), bound.arguments, str(signature), [p.kind for p in signature.parameters.values()]


@program()
def test_inspect_predicates(compile):
    layer = nn.Linear(2, 2)

    def f(x):
        kinds = inspect.isfunction(documented), inspect.ismethod(layer.forward), inspect.isclass(Node)
        names = list(inspect.signature(layer.forward).parameters), inspect.getfullargspec(documented).args
        return x + 1, kinds, names, inspect.isgeneratorfunction(documented), inspect.unwrap(recovering).__name__

    return compile(f)(torch.ones(2))


@traced()
def test_itertools(x):
    rows = [x * k for k in range(4)]
    left, right = itertools.tee(iter(rows))
    return (
        [(key, list(group)) for key, group in itertools.groupby(enumerate(rows), key=lambda pair: pair[0] // 2)],
        list(itertools.starmap(torch.add, zip(left, itertools.chain.from_iterable([right]), strict=True))),
        list(getattr(itertools, "batched", itertools.islice)(itertools.compress(rows, [1, 0, 1, 1]), 2)),
        list(itertools.takewhile(lambda n: n < 9, itertools.accumulate(itertools.repeat(2), initial=1))),
        list(itertools.permutations(itertools.filterfalse(None, [0, 1, ""]))),
    )


@traced()
def test_math(x):
    exact = math.fsum([0.1] * 10).hex(), sum([0.1] * 10).hex(), math.prod(x.shape), math.comb(5, 2), math.floor(-2.5)
    try:
        math.sqrt(-1)
    except ValueError as error:
        return x / math.sqrt(x.shape[0]) * math.log(8, 2), math.prod([x, x]), exact, str(error)


@traced()
def test_fractions_and_number_classes(x):
    third = fractions.Fraction(1, 3) + 1
    return x * float(third), math.ceil(third), isinstance(2, numbers.Integral), isinstance(x, numbers.Number)


@traced()
def test_operator(x):
    node, row = Node(Node(x)), [1]
    operator.iadd(row, [2])
    operator.setitem(row, 0, operator.neg(x))
    getters = operator.attrgetter("value.value.shape", "value.value")(node), operator.itemgetter(1, 0)(row)
    return getters, operator.lt(x, 0), operator.matmul(x, x), operator.index(True)


@traced()
def test_bisect_and_text_modules(x):
    template = string.Template("$a-$b").substitute(a=1, b="z")
    return x * bisect.bisect([1, 4, 9], 5), template, textwrap.dedent("  a\n  b"), os.path.join("a", "b")


LAYER_NAME = re.compile(r"(?P<kind>\w+)\.(\d+)")


@traced()
def test_regular_expressions(x):
    found = LAYER_NAME.search("the block.12")
    return (
        x * int(found[2]),
        (found.groupdict(), found.span(), re.fullmatch("a", "A", re.IGNORECASE) is None),
        (re.split(r"\W", "a.b"), [m.group() for m in re.finditer(r"\d", "1a2")], re.escape("a.b")),
        (re.sub(r"(\d)", r"<\1>", "a1"), re.sub(r"\d", lambda m: str(int(m[0]) + 1), "a1")),
    )


T = typing.TypeVar("T")


class Holder(typing.Generic[T]):
    def __init__(self, value: T):
        self.value = value


class Batch(typing.TypedDict):
    x: torch.Tensor


Identifier = typing.NewType("Identifier", int)


@traced()
def test_typing(x):
    def annotated(a: typing.Optional[torch.Tensor], b: list[int] | None = None) -> typing.Callable[[int], int]:  # noqa: UP045
        return typing.cast(torch.Tensor, a) * Identifier(2)

    origin = typing.get_origin(list[int]), typing.get_args(typing.Literal["a", "b"])
    return annotated(x), Holder[int](x).value, Batch(x=x), origin, typing.TYPE_CHECKING, isinstance(x, int | None)


@program()
def test_type_hints(compile):
    return compile(lambda x: (x + 1, typing.get_type_hints(documented)))(torch.ones(2))


@traced()
def test_simple_namespace(x):
    space = types.SimpleNamespace(a=1)
    return x + 1, repr(space), space == types.SimpleNamespace(a=1)
