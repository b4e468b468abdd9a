"""Counts ATen calls, as they arrive below autograd, in an eager run and in the graphs of a compiled one."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

Function = Callable[..., Any]

# Two multiples of 1/4 up to this limit have an exact product, and a few such products an exact sum.
_LIMITS = {torch.float64: 512, torch.float32: 512, torch.bfloat16: 32}


def _is_coarse(tensor: torch.Tensor) -> bool:
    limit = _LIMITS.get(tensor.dtype)
    return limit is None or all(abs(value) <= limit and value % 0.25 == 0 for value in tensor.flatten().tolist())


class EagerCount(TorchDispatchMode):
    """Counts the ops of each call.

    Attributes:
        exact: Whether no op has rounded, so that fusing or reordering them gives the same numbers. Kept if asked for.
    """

    def __init__(self, watch_rounding: bool) -> None:
        super().__init__()
        self.per_call: list[int] = []
        self.exact = watch_rounding

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or PyTorch would import its own.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.per_call[-1] += 1
        result = func(*args, **(kwargs or {}))
        if self.exact and isinstance(result, torch.Tensor) and not _is_coarse(result):
            self.exact = torch.Tag.nondeterministic_seeded in func.tags or "empty" in func.__name__
        return result

    def next_call(self) -> "EagerCount":
        self.per_call.append(0)
        return self


class GraphCount:
    """An FX backend that runs each graph as it is. Its ops count when it returns: after a failure, eager runs them."""

    def __init__(self) -> None:
        self.per_call: list[int] = []

    def __call__(self, module: torch.fx.GraphModule, _example_inputs: Any) -> Function:
        ops = sum(isinstance(node.target, torch._ops.OpOverload) for node in module.graph.nodes)

        def run(*inputs: Any) -> Any:
            outputs = module.forward(*inputs)
            self.per_call[-1] += ops
            return outputs

        return run

    def next_call(self) -> contextlib.nullcontext[None]:
        self.per_call.append(0)
        return contextlib.nullcontext()
