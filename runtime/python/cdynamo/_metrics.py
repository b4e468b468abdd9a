"""What the compiler has counted and measured. All of it outlives `reset()`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, overload

from cdynamo import _C

counters = _C.reports.counters


@dataclasses.dataclass(kw_only=True)
class CompilationMetrics:
    """One compilation. The four counts are None unless it `has_guarded_code`, and the `fail_` fields if it has."""

    compile_id: str
    compile_region_name: str | None
    co_name: str
    co_filename: str
    co_firstlineno: int
    cache_size: int
    accumulated_cache_size: int
    guard_count: int | None
    graph_op_count: int | None
    graph_node_count: int | None
    graph_input_count: int | None
    recompile_reason: str | None
    recompile_user_contexts: set[str] | None
    restart_reasons: set[str]
    fail_type: str | None
    fail_reason: str | None
    fail_user_frame_filename: str | None
    fail_user_frame_lineno: int | None
    has_guarded_code: bool
    entire_frame_compile_time_s: float
    backend_compile_time_s: float | None


def _from_fields(fields: dict[str, Any]) -> CompilationMetrics:
    sets: dict[str, Any] = {name: set(value) for name, value in fields.items() if isinstance(value, tuple)}
    return CompilationMetrics(**(fields | sets))


def get_compilation_metrics() -> list[CompilationMetrics]:
    """The last 64 compilations, failures included, oldest first."""
    return [_from_fields(fields) for fields in _C.reports.metrics()]


def clear_compilation_metrics() -> None:
    _C.reports.clear_metrics()


def register_hook_for_recompile_user_context(hook: Callable[[], str]) -> None:
    """Adds `hook()`, cut to 256 characters, to the `recompile_user_contexts` of each compilation from now on."""
    if not callable(hook):
        raise TypeError(f"A hook must be callable, which {hook!r} is not.")
    _C.reports.user_context_hooks.append(hook)


def reset_recompile_user_contexts() -> None:
    """Removes those hooks."""
    _C.reports.user_context_hooks.clear()


def phase_times() -> dict[str, Sequence[float]]:
    """The seconds that each phase took, each time that it ran."""
    return dict(_C.reports.phase_times())


def format_times(phases: Mapping[str, Sequence[float]], aggregate: bool = False) -> str:
    lines = [f"{'Phase':<22}{'Runs':>5}{'Total (s)':>11}{'' if aggregate else '  Each (s)'}"]
    for name, times in phases.items():
        each = "" if aggregate else "  " + ", ".join(f"{seconds:.4f}" for seconds in times)
        lines.append(f"{name:<22}{len(times):>5}{sum(times):>11.4f}{each}")
    return "\n".join(lines)


@overload
def compile_times(repr: Literal["str"] = ..., aggregate: bool = ...) -> str: ...
@overload
def compile_times(repr: Literal["csv"], aggregate: bool = ...) -> tuple[list[str], list[str]]: ...
def compile_times(repr: str = "str", aggregate: bool = False) -> str | tuple[list[str], list[str]]:
    """A table of the time that the process has spent in each phase of compiling.

    Args:
        repr: `"csv"` gives a list of the phases and a list of their times instead.
        aggregate: Give only each phase's total.
    """
    phases = phase_times()
    if repr == "str":
        return format_times(phases, aggregate)
    if repr != "csv":
        raise ValueError(f"`repr` is 'str' or 'csv', not {repr!r}.")
    rows = [[sum(times)] if aggregate else times for times in phases.values()]
    return list(phases), [", ".join(f"{seconds:.6f}" for seconds in row) for row in rows]
