"""The types of what hooks and frame callbacks are given, and of what they return."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeAlias

from cdynamo._C import entries
from cdynamo._compile_id import CompileId
from cdynamo.guards import GuardFilterEntry, GuardFn

__all__ = [
    "BytecodeHook",
    "CacheEntry",
    "CompileId",
    "DynamoCallback",
    "DynamoCallbackFn",
    "DynamoFrameType",
    "DynamoGuardHook",
    "ExtraState",
    "FrameState",
    "GuardFail",
    "GuardFilterEntry",
    "GuardFn",
    "GuardedCode",
    "ProfilerEndHook",
    "ProfilerStartHook",
]

FrameState = dict[Any, Any]
_Guard: TypeAlias = GuardFn | Callable[[dict[str, Any]], object]


class GuardFail(NamedTuple):
    reason: str
    orig_code: CodeType


@dataclasses.dataclass(init=False)
class GuardedCode:
    """Code that runs in a frame's place while its guard passes. `check_fn` is the older name of `guard_manager`."""

    code: CodeType
    guard_manager: _Guard
    compile_id: CompileId | None
    trace_annotation: str

    def __init__(
        self,
        code: CodeType,
        guard_manager: _Guard | None = None,
        compile_id: CompileId | None = None,
        trace_annotation: str = "Unknown",
        *,
        check_fn: _Guard | None = None,
    ) -> None:
        guard = check_fn if guard_manager is None else guard_manager
        if guard is None:
            raise TypeError("GuardedCode needs a guard_manager.")
        self.code, self.guard_manager, self.compile_id, self.trace_annotation = (
            code,
            guard,
            compile_id,
            trace_annotation,
        )

    @property
    def check_fn(self) -> _Guard:
        return self.guard_manager


class CacheEntry:
    """One compilation of a code object, with the fields of `GuardedCode`. It stays readable once the cache drops it."""

    code: CodeType
    compile_id: CompileId | None
    trace_annotation: str

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._original, self.code, frame_id, count, self.trace_annotation, self._given = entries.describe(handle)
        self.compile_id = CompileId(frame_id, count)
        if self._given is not None:
            self.compile_id = getattr(self._given, "compile_id", None)
            self.trace_annotation = getattr(self._given, "trace_annotation", self.trace_annotation)

    @functools.cached_property
    def guard_manager(self) -> Any:
        """A `GuardFn`, or the guard that a frame callback gave."""
        if self._given is not None:
            return self._given.guard_manager
        return GuardFn(self._handle, cache_entry=self, extra_state=ExtraState(self._original))

    @property
    def check_fn(self) -> Any:
        return self.guard_manager

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CacheEntry) and self.code is other.code and self._given is other._given

    def __hash__(self) -> int:
        return id(self.code)

    def __repr__(self) -> str:
        return f"<CacheEntry {self.compile_id} of {self._original.co_qualname}>"


class ExtraState:
    """A view of what outlives one compilation of a code object. All of that is freed with the code object."""

    def __init__(self, code: CodeType) -> None:
        self._code = code

    @property
    def frame_id(self) -> int | None:
        """None until the code is compiled."""
        return entries.state(self._code)[0]

    @property
    def frame_state(self) -> FrameState:
        """What frame callbacks are given to keep their notes in."""
        return entries.state(self._code)[1]

    @property
    def skipped(self) -> bool:
        """Whether the code is never compiled as a callee."""
        return entries.state(self._code)[2]

    @property
    def cache_entries(self) -> list[CacheEntry]:
        """The most recently used first."""
        return [CacheEntry(handle) for handle in entries.of(self._code)]


@dataclasses.dataclass(frozen=True)
class DynamoFrameType:
    """A frame that is about to start. `f_locals` has its arguments and free variables."""

    f_code: CodeType
    f_locals: Mapping[str, Any]
    f_globals: dict[str, Any]
    f_builtins: dict[str, Any]


class DynamoCallbackFn(Protocol):
    def __call__(
        self, frame: DynamoFrameType, cache_entry: CacheEntry | None, frame_state: FrameState, /
    ) -> GuardedCode | None: ...


DynamoCallback = DynamoCallbackFn | bool | None


class DynamoGuardHook(Protocol):
    def __call__(self, guard: Any, code: CodeType, f_locals: dict[str, Any], index: int, last: bool, /) -> None: ...


class ProfilerStartHook(Protocol):
    def __call__(self, name: str, /) -> Any: ...


class ProfilerEndHook(Protocol):
    def __call__(self, token: Any, /) -> None: ...


class BytecodeHook(Protocol):
    def __call__(self, code: CodeType, new_code: CodeType, /) -> CodeType | None: ...


def _ask_frame_callback(
    callback: DynamoCallbackFn, function: FunctionType, code: CodeType, values: dict[str, Any], entry: object
) -> GuardedCode | None:
    """The frame hook calls this on a miss."""
    builtins = getattr(function, "__builtins__")  # noqa: B009  mypy forgets this name when it reads its cache.
    frame = DynamoFrameType(code, MappingProxyType(values), function.__globals__, builtins)
    return callback(frame, None if entry is None else CacheEntry(entry), ExtraState(code).frame_state)
