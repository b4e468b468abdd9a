"""What a correct compiled graph may give, worked out beside a run in eager.

Every storage has a shadow of intervals, which views address through eager's own strides. Each call is lowered alone and
interpreted on the intervals of its operands, so the shadow owes nothing to how a whole program is lowered or fused.
Eager's result then judges those intervals.
"""

import dataclasses
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oracle.ops import _ops, intervals, lowering
from oracle.ops.eager import Call, tensors_in


class Operand(NamedTuple):
    dtype: torch.dtype
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    rows: bytes


@dataclasses.dataclass(frozen=True)
class _Position:
    index: int


def _storage_key(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _unpack(rows: bytearray, like: Tensor) -> Tensor:
    if not rows:
        return intervals.exactly(like)
    return torch.frombuffer(rows, dtype=intervals.wide_dtype(like.dtype)).view(*like.shape, 4)


class Reference:
    """`call` is the hook for the run."""

    def __init__(self) -> None:
        self.may_diverge = False  # Whether rounding, or uninitialised memory, may decide if a call raises.
        self._shadows: dict[int, tuple[Tensor, Tensor]] = {}  # With a tensor that keeps the storage alive.

    def read(self, tensor: Tensor) -> Tensor:
        shadow, positions = self._locate(tensor)
        return shadow[positions].view(*tensor.shape, 4)

    def _write(self, tensor: Tensor, rows: Tensor) -> None:
        shadow, positions = self._locate(tensor)
        shadow[positions] = rows.reshape(-1, 4)

    def _locate(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        key = _storage_key(tensor)
        length = tensor.untyped_storage().nbytes() // tensor.itemsize
        if key not in self._shadows or len(self._shadows[key][0]) != length:
            self._shadows[key] = intervals.exactly(tensor.as_strided([length], [1], 0)), tensor
        positions = torch.arange(length).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return self._shadows[key][0], positions.flatten()

    def call(self, call: Call) -> Any:
        if call.op.is_view or torch.Tag.inplace_view in call.op.tags:
            return call.run()
        operands = {id(tensor): tensor for tensor in tensors_in([*call.arguments.values()])}
        before = {key: self.read(tensor) for key, tensor in operands.items()}
        exact = all(intervals.is_exact(rows).all() for rows in before.values())
        bounds = self._bound(call, operands, before)
        self.may_diverge |= not exact and (bounds is None or bounds[1])
        returned = call.run()

        results = list(tensors_in(returned))
        old = {_storage_key(tensor) for tensor in operands.values()}
        written = {id(tensor) for tensor in call.written()}
        tensors = [*results, *operands.values()]
        changed = [_storage_key(result) not in old for result in results] + [key in written for key in operands]
        judge = lowering.Judge(call, before)
        for k, tensor in enumerate(tensors):
            if not changed[k]:
                continue
            if "empty" in call.name or (bounds is None and not exact):
                rows = intervals.anything(tensor)
            elif bounds is None:
                rows = intervals.exactly(tensor)
            else:
                assert bounds[0], f"the lowering of {call.name} fails a check that eager passes"
                rows = _unpack(bounds[2][k], tensor)
                judge.check(k, rows, tensor)
            self._write(tensor, intervals.including(rows, tensor))
        return returned

    @staticmethod
    def _bound(
        call: Call, operands: dict[int, Tensor], before: dict[int, Tensor]
    ) -> tuple[bool, bool, tuple[bytearray, ...]] | None:
        def encode(value: object) -> object:
            if isinstance(value, list):
                return [*map(encode, value)]
            return _Position([*operands].index(id(value))) if isinstance(value, Tensor) else value

        packed = [Operand(t.dtype, t.shape, t.stride(), before[key].numpy().tobytes()) for key, t in operands.items()]
        return _ops.bound(call.name, [*map(encode, call.arguments.values())], packed)
