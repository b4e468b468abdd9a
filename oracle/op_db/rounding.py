"""How far rounding can move each element of an op's results, measured by running eager again."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from oracle.op_db.observation import Call, observe
from oracle.op_db.tensors import copied, map_leaves

Values: TypeAlias = dict[str, Tensor]

_TRIALS = 12
_NEARBY = 2**-12  # Far enough for fresh rounding errors, and near enough for errors of the same size.
_MARGIN = 4


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def widened(value: Tensor) -> Tensor:
    return value.to(_like(torch.float64, value.dtype))


def _like(real: torch.dtype, dtype: Any) -> Any:
    if not isinstance(dtype, torch.dtype) or not is_inexact(dtype):
        return dtype
    return real.to_complex() if dtype.is_complex else real


def _arithmetic_epsilon(dtype: torch.dtype) -> float:
    """Narrower types are computed in float32."""
    return min(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps)


def last_places(value: Tensor) -> Tensor:
    """A few roundings in the type of the arithmetic, and one in the type that is stored."""
    info = torch.finfo(value.dtype)
    magnitude = widened(value).abs().nan_to_num(0, 0).clamp(min=info.smallest_normal)
    return magnitude * max(_MARGIN * _arithmetic_epsilon(value.dtype), info.eps)


def _converted(call: Call, convert: Callable[[Tensor], Tensor]) -> Call:
    args, kwargs = copied(
        (call.args, call.kwargs), lambda memory: convert(memory) if is_inexact(memory.dtype) else memory
    )
    return Call(call.function, args, kwargs, call.autocast)


def _contiguous(call: Call) -> Call:
    arguments = (call.args, call.kwargs)
    args, kwargs = map_leaves(lambda leaf: leaf.contiguous() if isinstance(leaf, Tensor) else leaf, arguments)
    return Call(call.function, args, kwargs, call.autocast)


def _shaken(value: Tensor, amount: float, generator: torch.Generator) -> Tensor:
    steps = torch.randint(-64, 65, value.shape, dtype=torch.float64, generator=generator) / 64
    return widened(value) * (1 + steps * amount)


class _ShakenSteps(TorchDispatchMode):
    """Adds a rounding error to the result of each pointwise ATen op, which a composite op may magnify."""

    def __init__(self, epsilon: float, generator: torch.Generator) -> None:
        super().__init__()
        self._shake = lambda value: _shaken(value, epsilon, generator).to(value.dtype)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if torch.Tag.pointwise in op.tags and isinstance(result, Tensor) and is_inexact(result.dtype):
            result.copy_(self._shake(result))
        return result


def _in_precision(real: torch.dtype, call: Call) -> Values:
    """What eager gives if every inexact argument, and the default dtype, has the precision of `real`."""
    call = _converted(call, lambda memory: memory.to(_like(real, memory.dtype)))
    args, kwargs = map_leaves(lambda leaf: _like(real, leaf), (call.args, call.kwargs))
    before = torch.get_default_dtype()
    torch.set_default_dtype(real)
    try:
        return observe(Call(call.function, args, kwargs)).values
    finally:
        torch.set_default_dtype(before)


def _greatest_distances(like: Values, pairs: Iterable[tuple[Values, Values]]) -> Values:
    """A run that failed, or that is not finite, counts for nothing."""
    greatest = {name: torch.zeros(value.shape, dtype=torch.float64) for name, value in like.items()}
    for some, others in pairs:
        for name, bound in greatest.items():
            if name in some and name in others and some[name].shape == others[name].shape == bound.shape:
                greatest[name] = bound.maximum((widened(some[name]) - widened(others[name])).abs().nan_to_num(0, 0))
    return greatest


def allowances(call: Call) -> Values:
    """For each inexact value of `call`, how far from eager's an element may be: a small multiple of the greatest of

    - eager's own error there against double precision, on these arguments, on nearby ones, and on contiguous copies,
      for which it may have a less exact kernel;
    - that error in float32, there and at the median element, scaled to the precision of the arithmetic. This speaks for
      float64, and for an element that eager happens to get exactly;
    - the change in the double-precision result when the arguments, and the steps of a composite op, move by one
      rounding error of the arithmetic. No order of summation avoids that.
    """
    eager = observe(call)
    inexact = {name: value for name, value in eager.values.items() if is_inexact(value.dtype)}
    generator = torch.Generator().manual_seed(0)

    def near(memory: Tensor) -> Tensor:
        return _shaken(memory, max(torch.finfo(memory.dtype).eps, _NEARBY), generator).to(memory.dtype)

    def rounded(memory: Tensor) -> Tensor:
        return _shaken(memory, _arithmetic_epsilon(memory.dtype), generator)

    # In another precision a random op draws other numbers.
    nearby = [] if eager.is_random else [call, _contiguous(call), *(_converted(call, near) for _ in range(_TRIALS))]
    references = [_in_precision(torch.float64, each) for each in nearby]
    own = _greatest_distances(inexact, zip((observe(each).values for each in nearby), references, strict=True))
    single = _greatest_distances(
        inexact, zip((_in_precision(torch.float32, each) for each in nearby), references, strict=True)
    )
    exact = _in_precision(torch.float64, call)
    with _ShakenSteps(max(_arithmetic_epsilon(value.dtype) for value in inexact.values()), generator):
        shaken = [_in_precision(torch.float64, _converted(call, rounded)) for _ in range(_TRIALS)]
    moved = _greatest_distances(inexact, ((exact, values) for values in shaken))

    def allowance(name: str, value: Tensor) -> Tensor:
        scaled = single[name] * (_arithmetic_epsilon(value.dtype) / torch.finfo(torch.float32).eps)
        return _MARGIN * own[name].maximum(moved[name]).maximum(scaled.maximum(scaled.median())) + last_places(value)

    return {name: allowance(name, value) for name, value in inexact.items()}
