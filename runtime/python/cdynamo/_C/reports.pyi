from collections import Counter, defaultdict
from collections.abc import Callable
from types import CodeType
from typing import Any

counters: defaultdict[str, Counter[str]]
user_context_hooks: list[Callable[[], str]]

def metrics() -> tuple[dict[str, Any], ...]:
    """The fields of each `CompilationMetrics`, with tuples in place of sets."""

def clear_metrics() -> None: ...
def phase_times() -> tuple[tuple[str, tuple[float, ...]], ...]: ...
def recompile_reasons(code: CodeType, /) -> list[str]:
    """The compiler's own list."""

def recompiled_code() -> tuple[CodeType, ...]: ...
def observer(callback: Callable[[str, CodeType, Any, Any], object], /) -> object:
    """A listener that gives each capture's compile id, code, FX graph or None, and break or None.

    A break is its cause, its remedy and its stack of (file, line, function).
    """
