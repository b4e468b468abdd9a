"""The storages of a case's inputs: their data, and the inaccessible pages beside them."""

import ctypes
import functools
import math
import mmap

import torch

from oracle.ops.eager import Undefined
from oracle.ops.intervals import COMPUTABLE

Values = str | range

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_NO_ACCESS = 0
_MOST_ELEMENTS = 1 << 23  # A case with more takes too long to judge.


def _special_values(dtype: torch.dtype) -> torch.Tensor:
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        ends = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 1]
        return torch.tensor([*ends, 0, 1, -1, limits.bits, limits.bits - 1]).to(dtype)
    info = torch.finfo(dtype)
    magnitudes = [math.inf, 0.0, 0.0, 1.0, 0.5, 2.5, 3.0, 100.0, 1e4, info.eps, info.max, info.tiny, info.tiny / 4]
    return torch.tensor([math.nan, math.nan, *magnitudes, *(-x for x in magnitudes)], dtype=dtype)


@functools.lru_cache(maxsize=32)
def _data(dtype: torch.dtype, length: int, values: Values, seed: int) -> torch.Tensor:
    if dtype not in COMPUTABLE:
        real = _data(
            torch.float32 if dtype.is_floating_point or dtype.is_complex else torch.int64, length, values, seed
        )
        return (torch.complex(real, real.flip(0)) if dtype.is_complex else real).to(dtype)
    source = torch.Generator().manual_seed(seed)

    def integers(low: int, end: int) -> torch.Tensor:
        return torch.randint(low, end, [length], generator=source)

    if isinstance(values, range):
        return integers(values.start, values.stop).to(dtype)
    if dtype == torch.bool:
        return integers(0, 2 if values != "spiked" else max(length, 2)).bool()
    is_float = dtype.is_floating_point
    if values == "small":
        return (integers(0, 9) / 4 * (2 * integers(0, 2) - 1) if is_float else integers(-4, 5)).to(dtype)
    if values == "unit":
        return (torch.rand(length, generator=source, dtype=torch.float64) if is_float else integers(1, 6)).to(dtype)
    if values == "level":
        return (integers(0, 1 + seed % 2) / 64 + [0.1, 1000.3, -7.7][seed % 3]).to(dtype)
    normal = torch.randn(length, generator=source, dtype=torch.float64) * (1 + seed % 3)
    plain = (normal if is_float else (normal * 30).long()).to(dtype)
    if values == "normal":
        return plain
    if values == "mask":
        return plain.where(integers(0, 3) > 0, -math.inf) if is_float else plain
    rarity = {"special": 2, "spiked": max(length // 2, 2)}[values]
    special = _special_values(dtype)
    return plain.where(integers(0, rarity) > 0, special[integers(0, len(special))])


def _between_guard_pages(dtype: torch.dtype, length: int, flush_with_end: bool) -> torch.Tensor:
    if length > _MOST_ELEMENTS:
        raise Undefined
    page = mmap.PAGESIZE
    size = length * dtype.itemsize
    room = -(-size // page) * page
    mapping = mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    offset = page + (room - size if flush_with_end else 0)
    tensor = torch.frombuffer(mapping, dtype=dtype, count=length, offset=offset)
    for guard in (0, page + room):
        if _mprotect(tensor.data_ptr() - offset + guard, page, _NO_ACCESS) != 0:
            raise OSError(ctypes.get_errno(), "mprotect failed")
    return tensor


class Memories:
    """The `memory` that a case's `inputs` function is given. It keeps what it has made."""

    def __init__(self, flush_with_end: bool = True) -> None:
        self.made: list[torch.Tensor] = []
        self._flush_with_end = flush_with_end

    def __call__(self, dtype: torch.dtype, length: int, values: Values, seed: int = 0) -> torch.Tensor:
        """A vector that touches an inaccessible page.

        `values` is a range of integers, or one of these:
          small    Few bits each, so that sums and products are exact and ties are common.
          normal   Normally distributed.
          unit     Positive, and for floats less than 1.
          level    All equal, or nearly so.
          special  Half are NaNs, infinities, zeros, subnormal numbers and the ends of the dtype's range.
          spiked   About two are.
          mask     A third are -inf.
        """
        data = _data(dtype, length, values, seed)
        self.made.append(
            _between_guard_pages(dtype, length, self._flush_with_end).copy_(data) if length else data.clone()
        )
        return self.made[-1]
