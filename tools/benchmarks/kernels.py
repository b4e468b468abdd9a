"""Chains of ops that fuse into a kernel or two, on tensors that outgrow the caches."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

BIG = (4096, 2048)


def _rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    x = x + residual
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


KERNELS: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]]]] = {
    "bias_gelu": (lambda x, bias: F.gelu(x + bias), [BIG, BIG[1:]]),
    "swiglu": (lambda x, y: F.silu(x) * y, [BIG, BIG]),
    "rms_norm": (_rms_norm, [BIG, BIG, BIG[1:]]),
    "softmax": (lambda x, bias: (x * 0.125 + bias).softmax(-1), [BIG, BIG[1:]]),
    "row_dot": (lambda x, y: (x * y).sum(-1), [BIG, BIG]),
    "column_sum": (lambda x, y: (x * y).sum(0), [BIG, BIG]),
}
