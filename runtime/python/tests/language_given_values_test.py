"""Objects that the compiled code is given behave as real ones where CPython's C code inspects their type or address."""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import types
import typing

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from runtime.python.tests.testing.compare import check

Pair = collections.namedtuple("Pair", "first second")


class Axis(enum.IntEnum):
    ROW = 0
    COLUMN = 1


class Mode(str, enum.Enum):  # noqa: UP042
    MEAN = "mean"


@dataclasses.dataclass(frozen=True)
class Point:
    row: int
    column: int


class Plain:
    """Has no special methods."""

    limit = 3

    def method(self, a=1):
        return a


def given():
    """What each expression below may use, besides the matrix `x`."""
    plain, weight = Plain(), torch.randn(3)
    return types.SimpleNamespace(
        plain=plain,
        plains=[Plain(), plain],
        weight=weight,
        weights=[weight, torch.randn(3)],
        by_name={"w": weight, "v": torch.randn(3)},
        numbers=[3, 1, 2],
        floats=(0.1, 0.2, 0.3),
        nested=[[1, 2], [3]],
        words=["b", "a"],
        suffixes=("a", "z"),
        pair=Pair(3, 2),
        pairs=[(2, "b"), (1, "a")],
        points={Point(0, 1): 2},
        by_tuple={(1, "a"): 2},
        by_type={int: 2, torch.float32: 3, Axis.ROW: 4, torch.relu: 5},
        size=torch.Size([3, 2]),
        index=(slice(None), slice(0, 2)),
        kinds=(int, (float, torch.Tensor)),
        options={"dim": 1, "keepdim": True},
        layers=nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3)),
        two=2,
        half=0.5,
        name="sum",
        nothing=None,
    )


EXPRESSIONS = """
g.plain in g.plains, g.plains.index(g.plain), g.plains.count(g.plain), g.plains == [g.plains[0], g.plain]
g.weight in g.weights[:1], g.weights.index(g.weight), any(w is g.weight for w in g.by_name.values())
g.nothing in (None, 1), [g.nothing] == [None], (g.two, g.name) == (2, 'sum'), g.name in {'sum', 'mean'}
g.points[Point(0, 1)], Point(0, 1) in g.points, g.by_tuple[g.two - 1, 'a']
g.by_type[int], g.by_type[x.dtype], g.by_type[0], g.by_type[torch.relu], g.by_type.get(type(g.half))
{g.two: 'a'}[2], {2: 'a'}[g.two], {(g.two, g.name): 1}.get((2, 'sum')), {g.two, 2, 2.0}
dict(zip(g.words, g.numbers)), dict(g.pairs), dict.fromkeys(g.words, g.plain), dict(g.options, dim=0)
sorted(g.pairs), sorted(g.by_name), min(g.pairs), max(g.nested, key=len), max(g.two, *g.numbers)
sum(g.nested, []), sum(g.numbers, g.half), sum(g.floats).hex(), math.prod(g.pair), math.fsum(g.floats).hex()
sum(g.weights), sum(w.sum() for w in g.by_name.values()), functools.reduce(torch.add, g.weights)
'a'.endswith(g.suffixes), '-'.join(g.words), '-'.join(g.by_name), g.name.replace(*g.words), g.name * g.two
'%s/%s' % g.pair, '%s' % (g.numbers,), '%(dim)d' % g.options, '%.1f %x %c' % (g.half, g.two, g.words[0])
'{0[0]} {1.limit} {dim}'.format(g.numbers, g.plain, **g.options), '{dim:03d}'.format_map(g.options)
str(g.nested), repr(g.pair), f'{g.points}', f'{g.size}', str(g.by_type[int]), f'{Mode.MEAN} {Axis.ROW}'
range(*g.numbers[1:]), list(range(g.two, 0, -1)), g.numbers[: g.two], g.name[g.two :], g.floats[-g.two]
round(g.half, g.two), int(g.words[0], 16), pow(g.two, 5, g.numbers[0]), divmod(g.half, g.two), float(g.two)
round(g.half, ndigits=g.two), list(enumerate(g.words, start=g.two)), sorted(g.numbers, reverse=g.options['keepdim'])
list(itertools.islice(g.numbers, g.nothing, g.two)), list(itertools.product(g.words, repeat=g.two))
list(itertools.accumulate(g.numbers)), list(itertools.chain(*g.nested)), next(itertools.count(g.two))
list(itertools.islice(itertools.count(*g.floats[:2]), 2)), list(itertools.starmap(operator.mul, g.pairs))
list(map(operator.itemgetter(g.two - 1), g.pairs)), list(filter(Plain.method, g.plains)), list(zip(*g.pairs))
list(filter(g.nothing, g.numbers)), sorted(g.numbers, key=g.nothing), collections.deque(g.numbers, maxlen=g.two)
collections.defaultdict(g.nothing), collections.defaultdict(list, g.options), collections.Counter(g.words * 2)
g.by_name.keys() & {'w'}, g.options.items() >= {('dim', 1)}, ('dim', 1) in g.options.items(), g.options == {**g.options}
g.by_name.keys() == {'w', 'v'}, set(g.words) - g.by_name.keys(), list(reversed(g.options.items()))
isinstance(x, g.kinds), isinstance(g.pair, typing.Sequence), issubclass(bool, g.kinds), type(g.pair)(*g.pair)
type(g.numbers)(g.pair), type(g.options)(), type(g.two)('7'), g.plain.__class__.limit, type(g.nothing)()
Plain.__doc__, Plain.__module__, [c.__name__ for c in Plain.__mro__], 'limit' in vars(Plain), repr(Plain)
g.plain.method.__func__ is Plain.method, g.plain.method.__defaults__, torch.relu.__name__, F.relu.__module__
x.view(g.size), x.view(g.pair), x.reshape(*g.pair), x.new_zeros(g.numbers), x.permute(Axis.COLUMN, Axis.ROW)
x[g.index], x[:, g.numbers[1:]], x[g.nothing, ..., : g.two], x[range(2)], x[[[0], [1]], [0, 2]]
getattr(x, g.name)(**g.options), x.sum(Axis.ROW), F.mse_loss(x, -x, reduction=Mode.MEAN), x.split(g.nested[0], 1)
torch.stack(g.weights), torch.cat(tuple(g.by_name.values())), torch.cat(Pair(x, x)), torch.tensor(g.floats)
g.size + (g.two,), (g.two,) + g.size, g.size == g.pair, g.size.numel(), torch.Size(g.numbers), g.size[::-1] == x.shape
x.shape + g.pair, x.shape[:1] + tuple(g.numbers), [*x.shape] == g.numbers, x.size(-g.two), x.shape.index(g.two)
x.max(1).indices, x.sort().values, [*x.topk(g.two)], x.max(0)[0], len(x.min(0))
x.dtype in g.by_type, x.device == g.weight.device, x.device.type, x.dtype.is_floating_point, torch.finfo(x.dtype).eps
g.layers[:2](x), g.layers[-1](x), len(g.layers), [name for name, _ in g.layers.named_parameters()], repr(g.layers)
next(g.layers.parameters()).dtype, sum(p.numel() for p in g.layers.parameters()), list(g.layers.state_dict())
g.layers[0] in g.layers, list(g.layers).index(g.layers[1]), {m: 1 for m in g.layers.modules()}[g.layers[2]]
type(x), isinstance(x, nn.Parameter), torch.is_tensor(g.plain), x.__class__.__name__, x.T.stride()
math.isclose(g.half, 0.5, rel_tol=g.floats[0]), math.floor(g.half), math.trunc(Axis.COLUMN), math.gcd(*g.numbers)
g.two.bit_length(), g.half.is_integer(), g.half.as_integer_ratio(), g.name.zfill(g.numbers[0] + 2), chr(97 + g.two)
Axis(g.two - 1), Mode('mean') == 'mean', Mode.MEAN.upper(), {'mean': 1}[Mode.MEAN], g.numbers[Axis.COLUMN], -Axis.COLUMN
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda expression: expression[:40])
def test_expression(expression):
    modules = (collections, functools, itertools, math, operator, typing)
    scope = globals() | {module.__name__: module for module in modules} | {"F": F}

    def run(compile):
        f = compile(eval(f"lambda x, g: (x + 1, {expression})", scope))
        return [f(torch.randn(2, 3), given()) for _ in range(2)]

    check(run)
