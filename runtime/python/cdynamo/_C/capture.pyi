"""A call that is captured without running. The other functions take the handle that `trace` returns."""

from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch

def trace(function: FunctionType, args: tuple[object, ...], kwargs: dict[str, object], /) -> object: ...
def graph_module(handle: object, fake_mode: object, /) -> torch.fx.GraphModule | None: ...
def example_inputs(handle: object, /) -> tuple[torch.Tensor, ...]: ...
def traced_code(handle: object, /) -> tuple[CodeType, ...]: ...
def paths(handle: object, /) -> tuple[tuple[str, tuple[object, ...], bool], ...]:
    """For each existing value that the call uses: its name, the objects from it back to a variable of the frame, and
    whether a call computes it."""

def guard_descriptions(handle: object, /) -> list[dict[str, Any]]: ...
def guard_handle(handle: object, /) -> object: ...
def forward_source(handle: object, helpers: dict[str, Callable[..., Any]], namespace: dict[str, Any], /) -> str:
    """Source that defines `forward`. The objects that it names are added to `namespace`."""

def result(handle: object, outputs: tuple[torch.Tensor, ...], /) -> tuple[Any, bool]:
    """The call's result around these outputs of its graph, and whether the call has effects that are left out."""
