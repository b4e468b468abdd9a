"""A case is one sample of one op, in one dtype, called in one way."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch import Tensor

from oracle.op_db import database
from oracle.op_db.observation import Call, observe
from oracle.op_db.tensors import is_plain, map_tensors, tensors_in

VARIANTS = (
    "function",
    "error",
    "method",
    "inplace",
    "out",
    "noncontiguous",
    "transposed",
    "autocast",
    "grad",
    "symbolic",
)


@dataclasses.dataclass(frozen=True)
class Case:
    op: str
    dtype: str  # An error input chooses its own, and is filed under the op's first.
    variant: str
    index: int
    seed: int

    def __str__(self) -> str:
        return ":".join(map(str, dataclasses.astuple(self)))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `str`. Raises ValueError if there is no such case."""
        op, dtype, variant, index, seed = text.split(":")
        known = op in database.ops() and dtype in database.dtypes(database.ops()[op]) and variant in VARIANTS
        if not known or int(index) not in _indices(op, dtype, variant, int(seed)):
            raise ValueError(f"there is no case {text}")
        return cls(op, dtype, variant, int(index), int(seed))

    @property
    def classifies(self) -> bool:
        """Whether it counts towards the op's class."""
        return self.variant == "function" and self.dtype == database.dtypes(database.ops()[self.op])[0]


@dataclasses.dataclass(frozen=True)
class Selection:
    """Which cases of an op to run. An empty filter admits everything."""

    seed: int = 0
    samples: int | None = None  # A cap on the cases that classify, and on the error inputs.
    others: int = 16  # How many to draw from the other pairs of dtype and variant.
    dtypes: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()

    def cases(self, op: str) -> list[Case]:
        rng = random.Random(f"{op} {self.seed}")
        first = database.dtypes(database.ops()[op])[0]
        chosen = []
        for variant in ("function", "error"):
            pool = self._pool(op, first, variant) if self.samples != 0 else []
            chosen += pool if self.samples is None else rng.sample(pool, min(self.samples, len(pool)))
        return chosen + list(itertools.islice(self._others(op, rng), self.others))

    def _pool(self, op: str, dtype: str, variant: str) -> list[Case]:
        if dtype not in (self.dtypes or [dtype]) or variant not in (self.variants or VARIANTS):
            return []
        return [Case(op, dtype, variant, index, self.seed) for index in _indices(op, dtype, variant, self.seed)]

    def _others(self, op: str, rng: random.Random) -> Iterator[Case]:
        """Each case once, in an order that soon reaches every dtype and every variant."""
        dtypes = database.dtypes(database.ops()[op])
        pairs = [(dtype, variant) for dtype in dtypes for variant in VARIANTS if variant != "error"][1:]
        rng.shuffle(pairs)
        uses = dict.fromkeys([*dtypes, *VARIANTS], 0)
        pools: dict[tuple[str, str], list[Case]] = {}
        while pairs:
            dtype, variant = pair = min(pairs, key=lambda pair: uses[pair[0]] + uses[pair[1]])
            if pair not in pools:
                pools[pair] = self._pool(op, dtype, variant)
            if not pools[pair]:
                pairs.remove(pair)
                continue
            uses[dtype] += 1
            uses[variant] += 1
            yield pools[pair].pop(rng.randrange(len(pools[pair])))


def _function(op: database.OpInfo, variant: str) -> Callable[..., Any] | None:
    function: Callable[..., Any] | None = {"method": op.method_variant, "inplace": op.inplace_variant}.get(
        variant, op.op
    )
    return function


def _samples(name: str, dtype: str, variant: str, seed: int) -> list[database.Sample]:
    return database.error_samples(name, seed) if variant == "error" else database.samples(name, dtype, seed)


def _indices(name: str, dtype: str, variant: str, seed: int) -> range:
    op = database.ops()[name]
    conditions = {"out": op.supports_out, "autocast": dtype in ("float32", "bfloat16"), "grad": dtype == "float32"}
    applies = conditions.get(variant, True)
    return range(len(_samples(name, dtype, variant, seed)) if applies and _function(op, variant) else 0)


def _with_gaps(tensor: Tensor) -> Tensor:
    if not is_plain(tensor):
        return tensor
    return tensor.new_ones((*tensor.shape, 2))[..., 1].copy_(tensor.detach())


def _transposed(tensor: Tensor, rng: random.Random) -> Tensor:
    """Channels-last for half of the tensors that can be, and otherwise the dimensions in any order."""
    if not is_plain(tensor):
        return tensor
    rank = tensor.dim()
    order = [0, *range(2, rank), 1] if rank in (4, 5) and rng.random() < 0.5 else rng.sample(range(rank), rank)
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor.detach())


def _with_out(call: Call, rng: random.Random) -> Call:
    """Adds tensors for the results: contiguous, with gaps, or empty so that the op resizes them."""
    result = observe(call).result
    if not tensors_in(result):
        return call
    shape = rng.choice([lambda tensor: tensor, _with_gaps, lambda tensor: tensor.new_empty(0)])
    outs = [shape(torch.ones(tensor.shape, dtype=tensor.dtype)) for tensor in tensors_in(result)]
    return dataclasses.replace(
        call, kwargs=call.kwargs | {"out": outs[0] if isinstance(result, Tensor) else tuple(outs)}
    )


def call_of(case: Case) -> Call:
    function = _function(database.ops()[case.op], case.variant)
    assert function is not None
    sample = _samples(case.op, case.dtype, case.variant, case.seed)[case.index]
    arguments = (sample.input, *sample.args), sample.kwargs
    rng = random.Random(str(case))
    if case.variant == "noncontiguous":
        arguments = map_tensors(_with_gaps, arguments)
    elif case.variant == "transposed":
        arguments = map_tensors(lambda tensor: _transposed(tensor, rng), arguments)
    elif case.variant == "grad":
        arguments = map_tensors(lambda tensor: tensor.detach().requires_grad_(tensor.is_floating_point()), arguments)
    call = Call(function, *arguments, autocast=case.variant == "autocast")
    return _with_out(call, rng) if case.variant == "out" else call
