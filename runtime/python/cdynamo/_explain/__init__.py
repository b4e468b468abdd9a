"""`explain` and its report."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from cdynamo import eval_frame
from cdynamo._explain.collector import Collector
from cdynamo._explain.report import ExplainOutput, GraphCompileReason
from cdynamo._optimized_module import unwrap
from cdynamo.callback import callback_handler

__all__ = ["ExplainOutput", "GraphCompileReason", "explain"]


@contextlib.contextmanager
def _clean_state() -> Iterator[None]:
    start, end = callback_handler.start_callbacks.copy(), callback_handler.end_callbacks.copy()
    eval_frame.reset()
    try:
        yield
    finally:
        eval_frame.reset()
        callback_handler.start_callbacks, callback_handler.end_callbacks = start, end


def explain(f: Callable[..., Any], *extra_args: Any, **extra_kwargs: Any) -> Any:
    """Returns a function that calls `f`, a function or a module, and returns an `ExplainOutput` in place of its result.

    That function calls `reset()` before and after, but keeps the compile callbacks, which do not hear of it. Arguments
    after `f` are PyTorch's deprecated form, which makes the call at once.
    """
    if not callable(f):
        raise TypeError(f"explain() needs a callable, not {type(f).__name__}")

    def run(*args: Any, **kwargs: Any) -> ExplainOutput:
        target = unwrap(f)
        with _clean_state(), Collector() as collector:
            collector.observe(eval_frame._Settings()).wrap(target)(*args, **kwargs)
            return collector.report(getattr(target, "__qualname__", type(target).__qualname__))

    if not extra_args and not extra_kwargs:
        return run
    warnings.warn("explain(f, *args) is deprecated: write explain(f)(*args).", FutureWarning, stacklevel=2)
    return run(*extra_args, **extra_kwargs)
