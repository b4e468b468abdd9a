"""The guards of a cache entry, given a handle of it."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

def check(handle: object, f_locals: dict[str, object], /) -> bool: ...
def code_parts(handle: object, /) -> tuple[str, ...]: ...
def verbose_code_parts(handle: object, /) -> tuple[str, ...]: ...
def names(handle: object, /) -> tuple[str, ...]:
    """Those of the values that the frame has where the entry starts."""

def scope(handle: object, /) -> tuple[FunctionType | None, dict[str, Any] | None]:
    """The function that was compiled, and its globals. Each is None once it is gone."""

def failure_hook(handle: object, /) -> Callable[..., object] | None: ...
