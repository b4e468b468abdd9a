"""Counters and metrics, under the names that `torch._dynamo.utils` gives them."""

from cdynamo._guard_failures import guard_failures
from cdynamo._metrics import (
    CompilationMetrics,
    clear_compilation_metrics,
    compile_times,
    counters,
    get_compilation_metrics,
    register_hook_for_recompile_user_context,
    reset_recompile_user_contexts,
)

__all__ = [
    "CompilationMetrics",
    "clear_compilation_metrics",
    "compile_times",
    "counters",
    "get_compilation_metrics",
    "guard_failures",
    "register_hook_for_recompile_user_context",
    "reset_recompile_user_contexts",
]
