"""When a computed tensor agrees with ATen's."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_MARGIN = 4  # How many times ATen's own error another implementation may have.


def difference(got: object, want: Tensor, *, slack: float = 0, defined: Tensor | None = None) -> str | None:
    """Says how `got` differs by more than a few roundings and `slack`, in the elements that are `defined`."""
    if not isinstance(got, Tensor) or (got.dtype, got.shape) != (want.dtype, want.shape):
        found = f"{got.dtype} {list(got.shape)}" if isinstance(got, Tensor) else f"a {type(got).__name__}"
        return f"it is {found}, where ATen gives {want.dtype} {list(want.shape)}"
    wrong = got != want
    if want.is_floating_point() or want.is_complex():
        wide = torch.complex128 if want.is_complex() else torch.float64
        exact = want.to(wide)
        size = exact.abs().nan_to_num(0, 0, 0)
        tolerance = torch.finfo(want.dtype).eps * (_MARGIN if want.itemsize <= 2 else 256)
        allowed = tolerance * (size + size.mean()) + slack + torch.finfo(want.dtype).tiny
        wrong &= ~((got.to(wide) - exact).abs() <= allowed) & ~(got.isnan() & want.isnan())
    if defined is not None:
        wrong &= defined
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())
    count = f"{int(wrong.sum())} of {want.numel()} elements differ"
    return f"{count}; at {list(index)} it is {got[index].item()!r}, where ATen gives {want[index].item()!r}"


def _in_double(operands: Any, relative_noise: bool) -> Any:
    generator = torch.Generator().manual_seed(0)

    def widen(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.clone()
        noise = torch.randint(-1, 2, tensor.shape, generator=generator).double() * torch.finfo(tensor.dtype).eps
        return tensor.double() * (1 + noise * relative_noise)

    return tree_map_only(Tensor, widen, operands)


def _distance(a: Tensor, b: Tensor) -> float:
    return float((a.double() - b.double()).abs().nan_to_num(0, 0, 0).max()) if a.numel() else 0


def op_difference(op: Callable[..., Any], args: Any, kwargs: Any, results: list[Tensor]) -> str | None:
    """Judges one op on the operands that it really had.

    It may be as far off as ATen is from double precision, and as the last bit of an operand can make it, since a fused
    kernel need not round between ops.
    """

    def run(operands: Any) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(op(*operands[0], **operands[1])) if isinstance(leaf, Tensor)]

    try:
        wanted = run(tree_map_only(Tensor, torch.clone, (args, kwargs)))
    except (RuntimeError, IndexError) as error:
        return f"ATen raises {type(error).__name__}: {error}"
    slacks = [0.0] * len(wanted)
    with contextlib.suppress(RuntimeError, IndexError):  # Some ops have no form in double precision.
        exact, shaken = (run(_in_double((args, kwargs), noise)) for noise in (False, True))
        slacks = [_MARGIN * (_distance(w, e) + _distance(s, e)) for w, e, s in zip(wanted, exact, shaken, strict=True)]
    differences = (
        difference(got, want, slack=slack) for got, want, slack in zip(results, wanted, slacks, strict=False)
    )
    return next(filter(None, differences), None)
