"""Judges the intervals of one call by ATen, since a wrong lowering would otherwise agree with itself."""

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oracle.ops import intervals
from oracle.ops.eager import Call, tensors_in

# Eager's formula and ours may each round this often, in other places.
_ROUNDINGS = 16
_DOUBLE = torch.finfo(torch.float64)
# Eager keeps a running mean, which an infinity turns into NaN unless it comes last in its vector lane.
_RUNNING_MEANS = ("var_mean", "std_mean", "native_layer_norm", "native_group_norm")
# One of eager's kernels nests the weighted sums and another multiplies them out, which decides the sign of a zero.
_INTERPOLATIONS = ("upsample_linear", "upsample_bi", "upsample_tri")
# Eager's build may fuse a product with the sum that follows, and then the product cannot overflow or underflow. For
# each such op, how many operands the product has, beside its `alpha` or `value`.
_MULTIPLY_ADDS = {"add": 1, "sub": 1, "rsub": 1, "addcmul": 2, "addr": 2, "lerp": 2, "linalg_cross": 2}


def _magnitude(tensor: Tensor) -> Tensor:
    return tensor.double().abs().nan_to_num(0, 0)


def _rounded(value: object, dtype: torch.dtype) -> object:
    if not isinstance(value, int | float) or isinstance(value, bool) or not abs(value) < 2**62:
        return value
    nearest = torch.tensor(float(value)).to(dtype).item()
    return type(value)(nearest) if math.isfinite(nearest) else value


def _spaced_out(vector: Tensor) -> Tensor:
    """Makes a pointwise kernel take its scalar path."""
    return torch.stack([vector, vector], -1)[:, :1]


def _repeated(vector: Tensor) -> Tensor:
    """Makes it take its vector path."""
    return vector[:, None].repeat(1, 64)


class Judge:
    def __init__(self, call: Call, before: dict[int, Tensor]) -> None:
        """`before` has the intervals of each operand, by its id, from before the call."""
        self._call = call
        self._values = {key: rows[..., 0] for key, rows in before.items()}
        out = id(call.arguments.get("out"))
        self._read = [value for key, value in self._values.items() if key != out or call.count(out) > 1]

    def check(self, position: int, rows: Tensor, eager: Tensor) -> None:
        """`position` counts the call's results and then its operands. `eager` is that tensor."""
        agrees = intervals.contains(rows, eager)
        if agrees.all() or self._depends_on_blocking():
            return
        precise = eager
        if eager.is_floating_point():
            precise = self._again(lambda operand: operand, in_double=True)[position]
            agrees |= self._is_as_close(rows, eager, precise)
        if eager.is_floating_point() and self._call.is_pointwise:
            for path, in_double in itertools.product((_spaced_out, _repeated), (True, False)):
                if not agrees.all():
                    agrees[~agrees] = self._is_on_path(path, in_double, position, rows, ~agrees)
        may_round_first = self._call.is_pointwise or self._call.arguments.get("dtype") is not None
        if not agrees.all() and eager.is_floating_point() and eager.itemsize == 2 and may_round_first:
            agrees |= self._is_as_close_from_rounded_numbers(position, rows, eager)
        if agrees.all():
            return
        at = tuple((~agrees).nonzero()[0].tolist())
        operands = [value.expand(eager.shape)[at].item() for value in self._read if self._call.is_pointwise]
        raise AssertionError(
            f"the lowering of {self._call.name} differs from ATen in {int((~agrees).sum())} elements of tensor "
            f"{position}. At {list(at)} it gives {intervals.describe(rows[at])}, eager gives {eager[at].item()!r}, "
            f"and eager in double precision {precise[at].item()!r}" + (f", for {operands}" if operands else "")
        )

    def _depends_on_blocking(self) -> bool:
        """Eager's attention skips some blocks of scores, and only its vector path carries a NaN into the maximum.

        Whether a convolution multiplies an infinite weight by the zeros of its padding depends on the algorithm.
        """
        if self._call.name == "convolution":
            return not self._values[id(self._call.arguments["weight"])].isfinite().all()
        if "attention" not in self._call.name:
            return False
        query, key, value, _, _, mask, scale = self._call.arguments.values()
        limit = torch.finfo(torch.promote_types(query.dtype, torch.float32)).max ** 0.25
        tame = all((self._values[id(tensor)].abs() < limit).all() for tensor in (query, key, value))
        return not (tame and abs(scale or 0) < limit and (mask is None or (self._values[id(mask)] < limit).all()))

    def _is_as_close(self, rows: Tensor, eager: Tensor, precise: Tensor) -> Tensor:
        """Where the intervals come as near to the double-precision result as eager does."""
        # To overflow where the precise result does not fit the dtype is no error.
        precise = precise.where(precise.to(eager.dtype).isfinite(), precise.to(eager.dtype).double())
        own_error = intervals.distance(intervals.exactly(eager), precise)
        is_close = intervals.distance(rows, precise) <= 2 * own_error + self._noise(rows, eager, precise)
        is_other_zero = intervals.is_exact(rows) & (rows[..., 1] == 0) & (eager == 0) & (precise == 0)
        agrees = intervals.contains(rows, precise) | (is_close & ~is_other_zero)
        if self._call.name.startswith(_INTERPOLATIONS):
            agrees |= is_other_zero
        may_not_be_finite = (rows[..., 3] != 0) | rows[..., 1:3].isinf().any(-1)
        if self._call.name.startswith(_RUNNING_MEANS):
            agrees |= ~eager.isfinite() & may_not_be_finite
        least, greatest = self._extreme_products()
        limits = torch.finfo(torch.promote_types(eager.dtype, torch.float32))
        if least < limits.tiny:
            agrees |= is_other_zero
        if self._call.name.startswith(_INTERPOLATIONS):  # A cubic's weights add up to more than 1 in magnitude.
            greatest = 4 * max(float(_magnitude(value).max()) for value in self._read)
        if greatest > limits.max:
            agrees |= may_not_be_finite
        return agrees

    def _extreme_products(self) -> tuple[float, float]:
        """Bounds on the magnitudes, zero aside, of the products that eager may fuse. Both are 1 if there are none."""
        factors = _MULTIPLY_ADDS.get(self._call.name.partition(".")[0].removesuffix("_"), 0)
        scale = math.prod(abs(self._call.arguments.get(name, 1)) for name in ("alpha", "value") if factors)
        if 0 in (factors, scale) or factors == scale == 1:
            return 1, 1
        operands = [magnitude[magnitude > 0] for magnitude in map(_magnitude, self._read) if magnitude.any()]
        least, greatest = (sorted(float(end(operand)) for operand in operands) for end in (torch.min, torch.max))
        return scale * math.prod(least[:factors]), scale * math.prod(greatest[-factors:])

    def _is_as_close_from_rounded_numbers(self, position: int, rows: Tensor, eager: Tensor) -> Tensor:
        """Where eager first rounds Python numbers or operands to the dtype, the precise result starts from those."""
        rounded = copy.copy(self)
        rounded._values = {
            key: value if self._call.is_pointwise and value.dim() else value.to(eager.dtype).to(value.dtype)
            for key, value in self._values.items()
        }
        rounded._call = copy.copy(self._call)
        rounded._call.arguments = {name: _rounded(value, eager.dtype) for name, value in self._call.arguments.items()}
        ours, theirs = (judge._again(lambda operand: operand, in_double=False)[position] for judge in (rounded, self))
        precise = rounded._again(lambda operand: operand, in_double=True)[position]
        finite = ours.isfinite() & theirs.isfinite()  # Rounding can take an operand out of its own dtype's range.
        # Whether a sum rounds its operands first depends on their layout.
        rounds_first = torch.equal(ours[finite], theirs[finite]) or self._call.name.startswith(("sum", "mean"))
        return self._is_as_close(rows, eager, precise) & rounds_first

    def _noise(self, rows: Tensor, eager: Tensor, precise: Tensor) -> Tensor:
        """The error that the precise result does not reveal: its own, and eager's where that is 0 by luck."""
        magnitudes = [_magnitude(precise), *map(_magnitude, self._read)]
        single = _ROUNDINGS * torch.finfo(torch.promote_types(eager.dtype, torch.float32)).eps
        if self._call.is_pointwise:
            noise = single * magnitudes[0] + _ROUNDINGS * _DOUBLE.eps * functools.reduce(torch.maximum, magnitudes)
        else:
            largest = max(float(magnitude.max()) for magnitude in magnitudes if magnitude.numel())
            noise = torch.full_like(precise, (single + max(map(Tensor.numel, magnitudes)) * _DOUBLE.eps) * largest)
            if largest > math.sqrt(_DOUBLE.max):  # The order of the steps decides what overflows.
                noise = noise.masked_fill(~intervals.is_exact(rows) | ~eager.isfinite(), math.inf)
        # Eager's `gelu` adds 1 to a number near -1, so its tail is all noise even in double precision.
        # An interpolation starts from a rounded scale, so even its exact intervals are not the precise result.
        is_noisy = eager.dtype == torch.float64 or self._call.name.startswith(("gelu", *_INTERPOLATIONS))
        return noise if is_noisy else noise.masked_fill(intervals.is_exact(rows), 0)

    def _is_on_path(
        self, path: Callable[[Tensor], Tensor], in_double: bool, position: int, rows: Tensor, chosen: Tensor
    ) -> Tensor:
        result = self._again(lambda operand: path(operand.expand(chosen.shape)[chosen]), in_double)[position]
        return intervals.contains(rows[chosen], result[:, 0])

    def _again(self, arrange: Callable[[Tensor], Tensor], in_double: bool) -> list[Tensor]:
        """The call's results and then its operands, from a run on copies. With `in_double`, every float is one."""
        copies: dict[int, Tensor] = {}

        def widen(value: Any) -> Any:
            if in_double and isinstance(value, torch.dtype) and value.is_floating_point:
                return torch.float64
            if not isinstance(value, Tensor):
                return value
            dtype = torch.float64 if in_double and value.is_floating_point() else value.dtype
            fresh = self._values[id(value)].to(dtype, copy=True, memory_format=torch.contiguous_format)
            return copies.setdefault(id(value), arrange(fresh))

        torch.set_default_dtype(torch.float64 if in_double else torch.float32)
        try:
            return [*tensors_in(self._call.run(widen)), *copies.values()]
        finally:
            torch.set_default_dtype(torch.float32)
