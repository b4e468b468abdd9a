"""`compile` and its relatives, and the hooks around each frame."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

import torch

import cdynamo
from cdynamo import _C, _backends, _options, config, guards
from cdynamo._C import entries, frames
from cdynamo._optimized_module import OptimizedModule, decorate, unwrap
from cdynamo.types import (
    CacheEntry,
    DynamoCallback,
    DynamoGuardHook,
    ExtraState,
    GuardFail,
    GuardFilterEntry,
    ProfilerEndHook,
    ProfilerStartHook,
)

if TYPE_CHECKING:
    from cdynamo.package import CompilePackage

__all__ = [
    "OptimizedModule",
    "cache_entries",
    "compile",
    "optimize",
    "optimize_assert",
    "reset",
    "reset_code",
    "set_frame_callback",
    "set_guard_error_hook",
    "set_profiler_hooks",
]

_GuardFilter: TypeAlias = Callable[[Sequence[GuardFilterEntry]], Sequence[bool]]

_log = logging.getLogger("cdynamo")
_regions = itertools.count(1)
_observe: Callable[[_Settings], _Settings] | None = None  # Set while a whole program is being explained.

F = TypeVar("F", bound=Callable[..., Any])


def _fail_adapter(function: Callable[[GuardFail], object]) -> Callable[[str, CodeType], object]:
    return functools.wraps(function, assigned=(), updated=())(lambda reason, code: function(GuardFail(reason, code)))


@dataclasses.dataclass(frozen=True)
class _Settings:
    """The compiler's `CompileOptions`. Pickles of an `OptimizedModule` hold one, so a new field needs a default."""

    fullgraph: bool = False
    backend: _backends.Backend | None = None
    backend_keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    name: str | None = None
    recompile_limit: int | None = None
    region: int = 0
    guard_fail_fn: Callable[[GuardFail], object] | None = None
    guard_export_fn: Callable[[Any], object] | None = None
    guard_filter_fn: _GuardFilter | None = None
    listener: object = None
    verify: bool | None = None
    dynamic: bool | None = None
    cuda_graphs: bool = False
    freezing: bool = False
    autotune: bool = False

    def native(self) -> object:
        return frames.options(
            self.fullgraph,
            self.backend,
            self.backend_keywords,
            self.name or "",
            -1 if self.recompile_limit is None else self.recompile_limit,
            self.region,
            None if self.guard_fail_fn is None else _fail_adapter(self.guard_fail_fn),
            None if self.guard_export_fn is None else guards.export_adapter(self.guard_export_fn),
            None if self.guard_filter_fn is None else guards.filter_adapter(self.guard_filter_fn),
            self.listener,
            self._verifier(),
            self.dynamic,
            self.cuda_graphs,
            self.freezing,
            self.autotune,
        )

    def _verifier(self) -> Callable[..., object] | None:
        if not (os.environ.get("CDYNAMO_VERIFY") == "1" if self.verify is None else self.verify):
            return None
        from cdynamo._verification.check import Check  # It imports this module.

        return functools.partial(Check, self.backend, self.backend_keywords)

    def wrap(self, target: Callable[..., Any]) -> Callable[..., Any]:
        compiled = frames.wrap(target, (_observe(self) if _observe else self).native())
        vars(compiled)["aot_compile"] = functools.partial(self._aot_compile, target)
        return compiled

    def _aot_compile(self, target: Callable[..., Any], example_inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        return cdynamo.aot_compile.aot_compile(target, self, example_inputs)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "listener": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy of an isolated module is isolated from the original too.
        vars(self).update(state, region=state.get("region", 0) and next(_regions))


@dataclasses.dataclass(frozen=True)
class _Decorator:
    settings: _Settings
    disabled: bool
    isolated: bool
    package: CompilePackage | None = None

    def __call__(self, target: Any) -> Any:
        if self.disabled or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
            return target
        settings = dataclasses.replace(self.settings, region=next(_regions)) if self.isolated else self.settings
        if self.package is not None or config.caching_precompile:
            settings = cdynamo.package.attach(unwrap(target), settings, self.package)
        return decorate(target, settings)


def _make_settings(
    backend: str | _backends.Backend | None,
    dynamic: bool | None,
    recompile_limit: int | None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    **others: Any,
) -> _Settings:
    resolved = _backends.resolve("native" if backend is None else backend)
    if options is not None and "guard_filter_fn" in options:
        options = dict(options)
        others["guard_filter_fn"] = options.pop("guard_filter_fn")
    for name, hook in others.items():
        if name.endswith("_fn") and hook is not None and not callable(hook):
            raise TypeError(f"{name} must be callable, not {type(hook).__name__}.")
    if recompile_limit is not None and recompile_limit < 0:
        raise ValueError(f"recompile_limit must not be negative, but is {recompile_limit}.")
    if _backends.needs_constant_sizes(resolved):
        if dynamic:
            _log.info("dynamic=True is ignored: PyTorch's backends compile for the sizes of their examples.")
        dynamic = False
    others["dynamic"] = None if dynamic is None else bool(dynamic)
    limit = None if recompile_limit is None else int(min(recompile_limit, 2**31 - 1))
    keywords = _options.backend_keywords(resolved, mode, options)
    if resolved is None:
        others |= _options.native_switches(mode, options)
    return _Settings(backend=resolved, backend_keywords=keywords, recompile_limit=limit, **others)


class _CompileArguments(TypedDict, total=False):
    fullgraph: bool
    dynamic: bool | None
    backend: str | _backends.Backend | None
    mode: str | None
    options: Mapping[str, Any] | None
    name: str | None
    disable: bool
    recompile_limit: int | None
    isolate_recompiles: bool
    verify: bool | None


@overload
def compile(model: F, **arguments: Unpack[_CompileArguments]) -> F: ...
@overload
def compile(model: None = None, **arguments: Unpack[_CompileArguments]) -> Callable[[F], F]: ...
def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | _backends.Backend | None = "native",
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    verify: bool | None = None,
) -> Any:
    """Wraps a function or a module, which is compiled on its first call. Without `model`, returns a decorator.

    Args:
        model: Any callable. A module gives an `OptimizedModule`.
        fullgraph: Raise `exc.Unsupported` at a graph break, instead of letting CPython run that instruction.
        dynamic: Whether sizes are symbolic from the start, or never. By default, one that has changed becomes symbolic.
        backend: A registered name, or a callable `backend(graph_module, example_inputs)` that returns a callable.
        mode: Passed to the backend. The native one takes "reduce-overhead" and "max-autotune".
        options: Likewise, but for `"guard_filter_fn"`, which is as in `optimize`.
        name: Shown in logs.
        disable: Return `model` as it is.
        recompile_limit: Used in place of `config.recompile_limit`.
        isolate_recompiles: Share neither cache entries nor the recompile limit with other wrappers of the same code.
        verify: Check each graph's first run against ATen, and raise `exc.VerificationError` at a mismatch. By default,
            whether `CDYNAMO_VERIFY` is 1.
    """
    settings = _make_settings(
        backend, dynamic, recompile_limit, mode, options, fullgraph=fullgraph, name=name, verify=verify
    )
    decorator = _Decorator(settings, disable, isolate_recompiles)
    return decorator if model is None else decorator(model)


def optimize(
    backend: str | _backends.Backend | None = "native",
    *,
    nopython: bool = False,
    dynamic: bool | None = None,
    disable: bool = False,
    guard_fail_fn: Callable[[GuardFail], object] | None = None,
    guard_export_fn: Callable[[Any], object] | None = None,
    guard_filter_fn: _GuardFilter | None = None,
    package: CompilePackage | None = None,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
) -> Callable[[Any], Any]:
    """The older form of `compile`: returns a decorator. `nopython` is its `fullgraph`.

    Args:
        guard_fail_fn: Gets a `GuardFail` for each entry that failed ahead of a recompilation.
        guard_export_fn: Gets the guards of each graph that is not empty.
        guard_filter_fn: Gets a `GuardFilterEntry` for each guard, and returns a bool for each. False drops the guard,
            so the result goes stale if what it watched changes.
        package: Collects what is compiled.
    """
    settings = _make_settings(
        backend,
        dynamic,
        recompile_limit,
        fullgraph=nopython,
        guard_fail_fn=guard_fail_fn,
        guard_export_fn=guard_export_fn,
        guard_filter_fn=guard_filter_fn,
    )
    return _Decorator(settings, disable, isolate_recompiles, package)


def optimize_assert(backend: str | _backends.Backend | None = "native", **arguments: Any) -> Callable[[Any], Any]:
    """`optimize` with `nopython=True`."""
    return optimize(backend, nopython=True, **arguments)


def _code_of(target: Any) -> CodeType:
    if isinstance(target, CodeType):
        return target
    if isinstance(target, OptimizedModule):
        target = target._orig_mod
    if isinstance(target, torch.nn.Module):
        target = target.forward
    function = getattr(target, "__func__", target)
    function = frames.target(function) or function
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType):
        raise TypeError(f"Expected a function, a module or a code object, not {type(target).__name__}.")
    return code


def cache_entries(fn_or_code: Callable[..., Any] | CodeType) -> list[CacheEntry]:
    """The entries for the start of a code object, or of a function's or a module's, the most recently used first."""
    return ExtraState(_code_of(fn_or_code)).cache_entries


_debug_get_cache_entry_list = cache_entries


def reset_code(code: Callable[..., Any] | CodeType) -> None:
    """Forgets the entries of one code object, those after its graph breaks included."""
    entries.reset(_code_of(code))


def reset() -> None:
    """Forgets compiled code, skip marks, the numbers seen, compile ids, recorded reasons and compile callbacks."""
    _C.reset()


def set_frame_callback(callback: DynamoCallback) -> DynamoCallback:
    """Decides how this thread's frames run from now on, and returns the previous value.

    None is off, and False uses the cache without compiling. Otherwise a miss calls `callback(frame, cache_entry,
    frame_state)` for a `GuardedCode`, or for None to skip that code until `reset()`.
    """
    return frames.set_frame_callback(callback)


def _require_hooks(*hooks: object) -> None:
    if not (all(map(callable, hooks)) or all(hook is None for hook in hooks)):
        raise TypeError(f"Hooks must all be callable, or all be None: got {', '.join(map(repr, hooks))}.")


def set_guard_error_hook(hook: DynamoGuardHook | None) -> None:
    """Calls `hook(guard, code, f_locals, index, last)` when a frame callback's guard raises, before that propagates."""
    _require_hooks(hook)
    frames.set_guard_error_hook(hook)


def set_profiler_hooks(start: ProfilerStartHook | None, end: ProfilerEndHook | None) -> None:
    """Calls `token = start(name)` before each run of compiled code and `end(token)` after it, even if that raises."""
    _require_hooks(start, end)
    frames.set_profiler_hooks(start, end)
