"""Tensors of intervals, as `oracle/element.h` defines them.

Such a tensor, of float64 or int64, has a last dimension of four: eager's value, the low and the high end, and whether
NaN is allowed. -0 is less than +0, and an interval without numbers runs from inf down to -inf.
"""

import math

import torch
from torch import Tensor

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
COMPUTABLE = (torch.bool, *_INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """Of a complex number, only the real part is followed."""
    return torch.float64 if dtype.is_floating_point or dtype.is_complex else torch.int64


def _rank(numbers: Tensor) -> Tensor:
    """Integers in the order of the numbers."""
    if not numbers.is_floating_point():
        return numbers
    bits = numbers.view(torch.int64)
    return bits.where(bits >= 0, bits ^ torch.iinfo(torch.int64).max)


def exactly(tensor: Tensor) -> Tensor:
    value = tensor.to(wide_dtype(tensor.dtype))
    if not value.is_floating_point():
        return torch.stack([value, value, value, torch.zeros_like(value)], -1)
    nan = value.isnan()
    return torch.stack([value, value.masked_fill(nan, math.inf), value.masked_fill(nan, -math.inf), nan.double()], -1)


def anything(tensor: Tensor) -> Tensor:
    rows = exactly(tensor)
    if rows.is_floating_point():
        rows[..., 1:] = torch.tensor([-math.inf, math.inf, 1])
    elif tensor.dtype == torch.bool:
        rows[..., 1:3] = torch.tensor([0, 1])
    else:
        limits = torch.iinfo(tensor.dtype if tensor.dtype in _INTEGERS else torch.int64)
        rows[..., 1:3] = torch.tensor([limits.min, limits.max])
    return rows


def is_exact(rows: Tensor) -> Tensor:
    _, low, high, nan = rows.unbind(-1)
    return torch.where(nan != 0, low > high, _rank(low) == _rank(high))


def contains(rows: Tensor, tensor: Tensor) -> Tensor:
    _, low, high, nan = rows.unbind(-1)
    value = tensor.to(rows.dtype)
    return torch.where(value.isnan(), nan != 0, (_rank(low) <= _rank(value)) & (_rank(value) <= _rank(high)))


def including(rows: Tensor, tensor: Tensor) -> Tensor:
    """Widened to hold `tensor`, which becomes their value."""
    _, low, high, nan = rows.unbind(-1)
    value, new_low, new_high, new_nan = exactly(tensor).unbind(-1)
    low = low.where(_rank(low) <= _rank(new_low), new_low)
    high = high.where(_rank(high) >= _rank(new_high), new_high)
    return torch.stack([value, low, high, nan.maximum(new_nan)], -1)


def distance(rows: Tensor, value: Tensor) -> Tensor:
    """From float intervals to float64 values. It is infinite between a number and what is not one."""
    _, low, high, _ = rows.unbind(-1)
    gap = torch.maximum(low - value, value - high).clamp_min(0).nan_to_num(math.inf, math.inf)
    return gap.masked_fill(contains(rows, value), 0)


def describe(row: Tensor) -> str:
    _, low, high, nan = row.tolist()
    if low > high:
        return "nan"
    return (repr(low) if repr(low) == repr(high) else f"[{low!r}, {high!r}]") + (" or nan" if nan else "")
