from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

_Hook: TypeAlias = Callable[..., Any] | None

C = TypeVar("C")

def options(
    fullgraph: bool,
    backend: _Hook,
    backend_keywords: dict[str, Any],
    name: str,
    recompile_limit: int,
    region: int,
    guard_failed: _Hook,
    guard_export: _Hook,
    guard_filter: _Hook,
    listener: object,
    verifier: _Hook,
    dynamic: bool | None,
    cuda_graphs: bool,
    freezing: bool,
    autotune: bool,
    /,
) -> object:
    """A handle to `CompileOptions`. A negative limit stands for the setting."""

def wrap(target: Callable[..., Any], options: object, /) -> Callable[..., Any]:
    """With None for `options`, the result only uses the cache."""

def target(compiled: object, /) -> Callable[..., Any] | None:
    """What a result of `wrap` calls. None for anything else."""

def configure(name: str, value: object, /) -> None: ...
def set_stance(kind: int, /, *forced_backend: _Hook) -> None: ...
def set_guard_error_hook(hook: _Hook, /) -> None: ...
def set_overrides(scope: _Hook, /) -> None: ...
def set_profiler_hooks(start: _Hook, end: _Hook, /) -> None: ...
def set_bytecode_hooks(hooks: dict[int, Any], /) -> None: ...
def set_frame_callback(callback: C, /) -> C: ...
def acquire_lock(timeout: float, /) -> bool: ...
def release_lock() -> bool: ...
