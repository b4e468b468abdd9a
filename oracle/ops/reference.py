"""What a correct compiled graph may give, worked out beside a run in eager.

Every storage has a shadow of intervals, which views address through eager's own strides. Each call is lowered alone and
interpreted on the intervals of its operands, so the shadow owes nothing to how a whole program is lowered or fused.
Eager's result then judges those intervals.
"""

import dataclasses
import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oracle.ops import _ops, intervals, lowering
from oracle.ops.eager import Call, Undefined, tensors_in


class Packed(NamedTuple):
    """A tensor of intervals on its way to or from the interpreter, in row-major order."""

    dtype: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    rows: bytes | bytearray


class _Bounds(NamedTuple):
    may_pass: bool
    may_fail: bool
    tensors: list[Packed]


@dataclasses.dataclass(frozen=True)
class _Position:
    index: int


def _storage_key(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _bound(call: Call, operands: dict[int, Tensor], before: dict[int, Tensor]) -> _Bounds | None:
    def encode(value: object) -> object:
        if isinstance(value, list):
            return [*map(encode, value)]
        return _Position([*operands].index(id(value))) if isinstance(value, Tensor) else value

    if not all(tensor.dtype in intervals.COMPUTABLE for tensor in operands.values()):
        return None
    packed = [Packed(str(t.dtype), t.shape, t.stride(), before[key].numpy().tobytes()) for key, t in operands.items()]
    bounds = _ops.bound(call.name, [*map(encode, call.arguments.values())], packed)
    return bounds and _Bounds(bounds[0], bounds[1], [Packed(*tensor) for tensor in bounds[2]])


def _unpack(call: Call, packed: Packed, eager: Tensor) -> Tensor:
    layout = str(eager.dtype), tuple(eager.shape), eager.stride()
    assert packed[:3] == layout, f"the rule of {call.name} gives {packed[:3]}, but eager gives {layout}"
    if not packed.rows:
        return intervals.exactly(eager)
    return torch.frombuffer(packed.rows, dtype=intervals.wide_dtype(eager.dtype)).view(*eager.shape, 4)


class Reference:
    """`call` is the hook for the run."""

    def __init__(self) -> None:
        self.may_diverge = False  # Whether rounding, or uninitialised memory, may decide if a call raises.
        self.kept_offset = False  # Whether a new tensor took over an input's storage offset: a known difference.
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
            self._shadows[key] = intervals.exactly(tensor.detach().as_strided([length], [1], 0)), tensor
        positions = torch.arange(length).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return self._shadows[key][0], positions.flatten()

    def call(self, call: Call) -> Any:
        if call.op.is_view or torch.Tag.inplace_view in call.op.tags:
            return call.run()
        operands = {id(tensor): tensor for tensor in tensors_in([*call.arguments.values()])}
        before = {key: self.read(tensor) for key, tensor in operands.items()}
        exact = all(intervals.is_exact(rows).all() for rows in before.values())
        reads_own_writes = self._reads_own_writes(call, operands)
        if reads_own_writes and (torch.get_num_threads() > 1 or "mm" in call.name or "mv" in call.name):
            raise Undefined  # Threads race, and BLAS cuts its blocks by their addresses.
        bounds = None if reads_own_writes else _bound(call, operands, before)
        self.may_diverge |= not exact and (bounds is None or bounds.may_fail)
        try:
            returned = call.run()
        except Exception as error:
            if "not resizable" in str(error):
                raise Undefined from None  # The tensor is left with sizes that its storage does not have.
            may_be_autograd = any(tensor.requires_grad for tensor in operands.values())
            assert bounds is None or bounds.may_fail or may_be_autograd, (
                f"the lowering of {call.name} passes, but eager raises {error!r}"
            )
            for tensor in map(Tensor.detach, call.written()):  # Eager may have written a part.
                self._write(tensor, intervals.exactly(tensor) if exact else intervals.anything(tensor))
            raise
        assert bounds is None or bounds.may_pass, f"the lowering of {call.name} fails a check that eager passes"

        results = list(tensors_in(returned))
        old = {_storage_key(tensor) for tensor in operands.values()}
        written = {id(tensor) for tensor in call.written()}
        changed = [_storage_key(result) not in old for result in results] + [key in written for key in operands]
        self.kept_offset |= call.name.endswith("_scatter") and returned.storage_offset() != 0
        judge = lowering.Judge(call, before)
        for k, tensor in itertools.compress(enumerate(map(Tensor.detach, [*results, *operands.values()])), changed):
            if "empty" in call.name or (bounds is None and not exact):
                rows = intervals.anything(tensor)
            elif bounds is None:
                rows = intervals.exactly(tensor)
            else:
                rows = _unpack(call, bounds.tensors[k], tensor)
                judge.check(k, rows, tensor)
            self._write(tensor, intervals.including(rows, tensor))
        return returned

    def _reads_own_writes(self, call: Call, operands: dict[int, Tensor]) -> bool:
        """Such a call is never generated, since its result depends on the order of eager's kernel."""
        for target, other in itertools.product(call.written(), operands.values()):
            if other is not target and _storage_key(other) == _storage_key(target):
                written, read = self._locate(target)[1], self._locate(other)[1]
                if torch.isin(written, read).any() and not (call.is_pointwise and torch.equal(written, read)):
                    return True
        return False
