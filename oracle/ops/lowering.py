"""Judges the intervals of one call by ATen, since a wrong lowering would otherwise agree with itself."""

import functools
from typing import Any

import torch
from torch import Tensor

from oracle.ops import intervals
from oracle.ops.eager import Call, tensors_in

# The double-precision reference has an error of its own: this many roundings of the largest number involved.
_REFERENCE_ROUNDINGS = 16


def _magnitude(tensor: Tensor) -> Tensor:
    return tensor.double().abs().nan_to_num(0, 0)


class Judge:
    def __init__(self, call: Call, before: dict[int, Tensor]) -> None:
        """`before` has the intervals of each operand, by its id, from before the call."""
        self._call = call
        self._before = before

    def check(self, position: int, rows: Tensor, eager: Tensor) -> None:
        """`position` counts the call's results and then its operands. `eager` is that tensor."""
        agrees = intervals.contains(rows, eager)
        if agrees.all():
            return
        precise = self._in_double[position] if eager.is_floating_point() else eager
        if eager.is_floating_point():
            agrees |= self._is_as_close(rows, eager, precise)
        if agrees.all():
            return
        at = tuple((~agrees).nonzero()[0].tolist())
        operands = [rows[..., 0].expand(eager.shape)[at].item() for rows in self._before.values() if self._is_pointwise]
        raise AssertionError(
            f"the lowering of {self._call.name} differs from ATen in {int((~agrees).sum())} elements of tensor {position}. "
            f"At {list(at)} it gives {intervals.describe(rows[at])}, eager gives {eager[at].item()!r}, "
            f"and eager in double precision {precise[at].item()!r}" + (f", for {operands}" if operands else "")
        )

    def _is_as_close(self, rows: Tensor, eager: Tensor, precise: Tensor) -> Tensor:
        """Where the intervals come as near to the double-precision result as eager does."""
        # To overflow where the precise result does not fit the dtype is no error.
        precise = precise.where(precise.to(eager.dtype).isfinite(), precise.to(eager.dtype).double())
        own_error = intervals.distance(intervals.exactly(eager), precise)
        noise = _REFERENCE_ROUNDINGS * torch.finfo(torch.float64).eps * self._scale(precise)
        is_close = intervals.distance(rows, precise) <= 2 * own_error + noise.masked_fill(intervals.is_exact(rows), 0)
        is_other_zero = intervals.is_exact(rows) & (rows[..., 1] == 0) & (eager == 0) & (precise == 0)
        return intervals.contains(rows, precise) | (is_close & ~is_other_zero)

    @property
    def _is_pointwise(self) -> bool:
        return torch.Tag.pointwise in self._call.op.tags

    def _scale(self, precise: Tensor) -> Tensor:
        magnitudes = [_magnitude(precise), *(_magnitude(rows[..., 0]) for rows in self._before.values())]
        if self._is_pointwise:
            return functools.reduce(torch.maximum, magnitudes)
        return torch.full_like(precise, max(float(m.max()) for m in magnitudes if m.numel()))

    @functools.cached_property
    def _in_double(self) -> list[Tensor]:
        """The call's results and then its operands, had every float been a double."""
        copies: dict[int, Tensor] = {}

        def widen(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value.is_floating_point:
                return torch.float64
            if not isinstance(value, Tensor):
                return value
            dtype = torch.float64 if value.is_floating_point() else value.dtype
            return copies.setdefault(id(value), self._before[id(value)][..., 0].to(dtype, copy=True).contiguous())

        torch.set_default_dtype(torch.float64)
        try:
            return [*tensors_in(self._call.run(widen)), *copies.values()]
        finally:
            torch.set_default_dtype(torch.float32)
