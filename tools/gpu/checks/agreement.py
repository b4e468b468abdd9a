"""Compares compiled code with eager on the device under test."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

import cdynamo

DEVICE = os.environ.get("DEVICE", "cuda")
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def tensors_in(value: object) -> list[Tensor]:
    return [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def _form(tensor: Tensor) -> object:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.device, tensor.dtype, tensor.shape, tensor.requires_grad, strides if tensor.numel() else []


def assert_agree(got: object, want: object, tolerance: float = 0) -> None:
    """Forms are equal, and so are values, but for an error whose norm is within the tolerance of their dtype."""
    for ours, theirs in zip(tensors_in(got), tensors_in(want), strict=True):
        assert _form(ours) == _form(theirs)
        if theirs.dtype not in TOLERANCES:
            torch.testing.assert_close(ours.cpu(), theirs.cpu(), equal_nan=True)
            continue
        a, b, finite = ours.detach().cpu().double(), theirs.detach().cpu().double(), theirs.detach().cpu().isfinite()
        torch.testing.assert_close(a[~finite], b[~finite], equal_nan=True)
        assert (a - b)[finite].norm() <= max(tolerance, TOLERANCES[theirs.dtype]) * b[finite].norm().clamp_min(1e-2)


def generated_kernels() -> int:
    """Fails if a graph was refused."""
    summaries = cdynamo._C.graph_summaries()
    assert [reason for _, _, reason in summaries if reason] == []
    return sum(kernels for kernels, _, _ in summaries)


def with_gradients(function: Callable[..., Any], leaves: Sequence[Tensor], *args: Any, **kwargs: Any) -> list[Tensor]:
    """The first result, and the gradients of `leaves` as one vector, since some are zero but for rounding."""
    torch.manual_seed(1)
    result = tensors_in(function(*args, **kwargs))[0]
    tangent = torch.randn(result.shape, generator=torch.Generator().manual_seed(2)).to(result)
    gradients = torch.autograd.grad(result, leaves, tangent, allow_unused=True)
    return [result, torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])]
