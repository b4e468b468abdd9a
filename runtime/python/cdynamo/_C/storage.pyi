from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import torch

_Data: TypeAlias = dict[str, Any]

def new_listener(callback: Callable[[_Data, _Data | None], object], /) -> object:
    """A handle for `_Settings.listener` that passes on each new entry and its graph as plain data."""

def load_entry(entry: _Data, graph: _Data | None, options: object, examples: Sequence[torch.Tensor], /) -> object:
    """A handle of an entry that is in no cache yet. With `None` for `options`, it serves every backend."""

def install(entries: Sequence[object], /) -> None: ...
def uninstall(entries: Sequence[object], /) -> None: ...
def compile_call(options: object, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> object:
    """Compiles the whole call without running it. Returns a handle as `load_entry` does."""

def run_entry(entry: object, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any: ...
def describe_guards(guards: _Data, /) -> tuple[list[str], list[str]]:
    """The name of each source, and what each check requires."""

def graph_module(graph: _Data, /) -> torch.fx.GraphModule: ...
def reproduce_failure(frame: _Data, backend: Callable[..., Any], /) -> None: ...
def function_name(function: object, /) -> str | None:
    """The stored name of one of the compiler's own C functions."""

def find_function(name: str, state: object, /) -> object: ...
def field_offset(descriptor: object, /) -> int | None:
    """Where guards read the field in an instance, if they read it directly."""
