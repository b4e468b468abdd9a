"""The calls and marks by which a program steers the tracer. They affect only frames that are compiled afterwards."""

import contextlib
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import torch

from cdynamo import _C
from cdynamo._disable import disable as disable  # PyTorch has these three here too.
from cdynamo._disable import run as run
from cdynamo._stance import set_stance as set_stance

_log = logging.getLogger("cdynamo")

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def graph_break(msg: str = "") -> None:
    """Ends the graph here; capture resumes afterwards. `msg` shows in the report. Does nothing in eager code."""


def skip_frame(msg: str = "") -> None:
    """Makes the calling frame run eagerly; its callees are still compiled. Does nothing in eager code."""


def is_compiling() -> bool:
    """Whether the calling code is being traced."""
    return False


class _BreakPolicy:
    def __init__(self, flag: bool) -> None:
        self._flag = flag
        self._outer_flags: list[bool] = []

    def __enter__(self) -> None:
        self._outer_flags.append(_C.directives.get_break_flag())
        _C.directives.set_break_flag(self._flag)

    def __exit__(self, *_: object) -> None:
        _C.directives.set_break_flag(self._outer_flags.pop())

    def __call__(self, fn: Callable[P, R]) -> Callable[P, R]:
        flag = self._flag

        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            with _BreakPolicy(flag):
                return fn(*args, **kwargs)

        if not is_compiling():  # Entries and their limit belong to a code object, so each wrapper gets its own.
            wrapper.__code__ = wrapper.__code__.replace()
        return functools.update_wrapper(wrapper, fn)


def error_on_graph_break(error_on_graph_break: bool) -> _BreakPolicy:
    """A context manager and decorator. While the innermost one is true, a break raises `exc.Unsupported`.

    It holds for the current thread, in eager and in traced code. `False` does not relax `fullgraph=True`.
    """
    return _BreakPolicy(bool(error_on_graph_break))


def _direct(fn: T, register: Callable[[object], None]) -> T:
    if isinstance(fn, list | tuple):
        return cast("T", [_direct(one, register) for one in fn])
    if not callable(fn):
        raise AssertionError(f"Expected a callable or a list of them, but got {type(fn).__name__}.")  # As PyTorch does.
    register(fn)
    return fn


def allow_in_graph(fn: T) -> T:
    """Makes a call of `fn`, or of each in a list, part of the graph even if its body cannot be traced.

    Such a body runs once, while tracing, on tensors that have no data. Only its tensor operations are repeated later.
    """
    return _direct(fn, _C.directives.allow)


def disallow_in_graph(fn: T) -> T:
    """Makes a call of `fn`, or of each in a list, a graph break. `allow_in_graph` undoes that."""
    return _direct(fn, _C.directives.disallow)


def _mark(attribute: str, register: Callable[[object], None], fn: object) -> None:
    """Leaves PyTorch's mark, which wrappers inherit. A builtin takes none, and is registered instead."""
    try:
        setattr(fn, attribute, True)
    except (AttributeError, TypeError):
        register(fn)


def forbid_in_graph(fn: T) -> T:
    """Makes tracing a call of `fn`, or of each in a list, raise an `AssertionError`."""
    return _direct(fn, functools.partial(_mark, "_dynamo_forbidden", _C.directives.forbid))


def assume_constant_result(fn: T) -> T:
    """Makes the tracer really call `fn`, once per trace, and keep its result as a constant with no guard."""
    return _direct(fn, functools.partial(_mark, "_dynamo_marked_constant", _C.directives.assume_constant))


def _named_parameters(fn: Callable[..., Any]) -> tuple[list[str], set[str], dict[str, Any]]:
    """The positional names, the keyword-only names and the defaults."""
    named = [p for p in inspect.signature(fn).parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    positional = [p.name for p in named if p.kind != p.KEYWORD_ONLY]
    return positional, {p.name for p in named} - set(positional), {p.name: p.default for p in named}


def _signatures_differ(original: Callable[..., Any], stand_in: Callable[..., Any]) -> bool:
    with contextlib.suppress(ValueError):  # A builtin may have no signature.
        first, second = _named_parameters(original), _named_parameters(stand_in)
        return any(first) and any(second) and first != second
    return False


def substitute_in_graph(
    original_fn: Callable[P, R],
    *,
    can_constant_fold_through: bool = False,
    skip_signature_check: bool = False,
    is_embedded_type: bool = False,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Returns a decorator for a Python function to trace in place of `original_fn`. Eager code keeps the original.

    Args:
        original_fn: Usually a C function.
        can_constant_fold_through: Logged as ignored: the stand-in is traced for constant arguments too.
        skip_signature_check: Accept a stand-in whose parameters differ from the original's.
        is_embedded_type: `original_fn` is a class.

    Raises:
        TypeError: One of the two is no function, or their signatures differ.
        ValueError: `original_fn` has a stand-in already.
    """
    if not callable(original_fn) or inspect.isclass(original_fn) != is_embedded_type:
        raise TypeError(f"Expected a {'class' if is_embedded_type else 'function'}, but got {original_fn!r}.")
    if can_constant_fold_through:
        _log.info("can_constant_fold_through is ignored: the stand-in is always traced.")

    def register(stand_in: Callable[P, R]) -> Callable[P, R]:
        if not inspect.isfunction(stand_in):
            raise TypeError(f"A stand-in must be a Python function, but got {stand_in!r}.")
        if not skip_signature_check and _signatures_differ(original_fn, stand_in):
            signatures = f"{inspect.signature(original_fn)} and {inspect.signature(stand_in)}"
            raise TypeError(f"Signature mismatch between {original_fn!r} and its stand-in: {signatures}.")
        if _C.directives.is_substituted(original_fn):
            raise ValueError(f"{original_fn!r} has a stand-in already.")

        @functools.wraps(stand_in)
        def eager(*args: P.args, **kwargs: P.kwargs) -> R:
            return original_fn(*args, **kwargs)

        _C.directives.substitute(original_fn, stand_in)
        return eager

    return register


@dataclasses.dataclass(frozen=True)
class _DimRange:
    dim: int
    min: int | None
    max: int | None


def _require_tensor(t: object) -> None:
    if not isinstance(t, torch.Tensor):
        raise TypeError(f"Only a tensor can be marked, but got {type(t).__name__}.")


def _add_dims(t: torch.Tensor, attribute: str, index: int | Sequence[int] | None) -> list[int]:
    _require_tensor(t)
    dims = list(index) if isinstance(index, list | tuple) else [index]
    if not all(isinstance(dim, int) for dim in dims):
        raise TypeError(f"Expected a dimension or a list of them, but got {index!r}.")
    vars(t).setdefault(attribute, set()).update(dims)
    vars(t)["_has_dynamo_dim_marking"] = True
    return cast("list[int]", dims)


def _one_of(index: int | Sequence[int] | None, dim: int | Sequence[int] | None) -> int | Sequence[int] | None:
    if index is not None and dim is not None:
        raise TypeError("Give either `dim` or `index`, not both.")
    return index if dim is None else dim


def mark_dynamic(
    t: torch.Tensor,
    dim: int | Sequence[int] | None = None,
    *,
    min: int | None = None,
    max: int | None = None,
    hint_override: int | None = None,
    specialize_on: list[Any] | None = None,
    index: int | Sequence[int] | None = None,
) -> None:
    """Marks a dimension, or a list of them, as varying between `min` and `max`. `index` is PyTorch's name for `dim`.

    It is symbolic from the first compilation on. Code that fixes its size raises `exc.ConstraintViolationError`.
    """
    if min is not None and max is not None and min > max:
        raise ValueError(f"The range from {min} to {max} is empty.")
    for one in _add_dims(t, "_dynamo_dynamic_indices", _one_of(index, dim)):
        vars(t).setdefault("_dynamo_dynamic_range", set()).add(_DimRange(one, min, max))
        vars(t).setdefault("_specialize_on", {})[one] = specialize_on or []
        vars(t).setdefault("_dynamo_hint_overrides", {}).update({one: hint_override} if hint_override else {})


def maybe_mark_dynamic(
    t: torch.Tensor, dim: int | Sequence[int] | None = None, *, index: int | Sequence[int] | None = None
) -> None:
    """Like `mark_dynamic`, for a dimension that the code may fix."""
    _add_dims(t, "_dynamo_weak_dynamic_indices", _one_of(index, dim))


def mark_static(t: Any, dim: int | Sequence[int] | None = None, *, index: int | Sequence[int] | None = None) -> Any:
    """Keeps a dimension static, or a list of them, or all. As a decorator of a module class, returns the class."""
    if isinstance(t, type) and issubclass(t, torch.nn.Module):
        cast("Any", t)._dynamo_marked_static = True
        return t
    _require_tensor(t)
    dims = _one_of(index, dim)
    _add_dims(t, "_dynamo_static_indices", list(range(t.dim())) if dims is None else dims)
    return None


def mark_static_address(t: torch.Tensor, guard: bool = False) -> None:
    """Tells a backend, which finds the mark on its example input, that the tensor's address will not change."""
    _require_tensor(t)
    vars(t)["_dynamo_static_input_type"] = "guarded" if guard else "unguarded"
