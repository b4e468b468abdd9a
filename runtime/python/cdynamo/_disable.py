"""`disable` and `run`, which keep a call from compiling."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from cdynamo._C import frames
from cdynamo._optimized_module import decorate


@dataclasses.dataclass(frozen=True)
class _Disabled:
    recursive: bool
    reason: str | None

    def wrap(self, target: Callable[..., Any]) -> Callable[..., Any]:
        def disabled(*args: Any, **kwargs: Any) -> Any:
            return target(*args, **kwargs)

        # The tracer and the frame hook look for these, as PyTorch's do.
        vars(disabled).update(
            _torchdynamo_disable=True,
            _torchdynamo_disable_recursive=self.recursive,
            _torchdynamo_disable_msg=self.reason,
            _torchdynamo_orig_callable=target,
            _torchdynamo_wrapper_id=id(disabled),
        )
        return disabled


@dataclasses.dataclass(frozen=True)
class _RunOnly:
    def wrap(self, target: Callable[..., Any]) -> Callable[..., Any]:
        return frames.wrap(target, None)


def _require_callable(function: str, target: object) -> None:
    if not callable(target):
        raise TypeError(f"{function}() needs a callable, not {type(target).__name__}")


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Makes each call of a function, a method or a module a graph break, and runs it eagerly.

    Args:
        fn: Without it, returns a decorator. A class has its `__init__` and `__call__` disabled in place.
        recursive: Whether its callees run eagerly too.
        reason: Shown with the graph break.
    """
    if fn is None:
        return functools.partial(disable, recursive=recursive, reason=reason)
    _require_callable("disable", fn)
    wrapper = _Disabled(bool(recursive), reason)
    if not isinstance(fn, type):
        return decorate(fn, wrapper)
    for name in ("__init__", "__call__"):
        if any(name in vars(base) for base in fn.__mro__[:-1]):
            setattr(fn, name, decorate(getattr(fn, name), wrapper))
    return fn


def run(fn: Callable[..., Any] | None = None) -> Any:
    """Wraps `fn` so that its frames use the entries that exist, whatever their backend, and nothing is compiled."""
    if fn is None:
        return run
    _require_callable("run", fn)
    return decorate(fn, _RunOnly())
