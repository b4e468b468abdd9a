"""Callbacks that run before and after each compilation, and never on a cache hit."""

import contextlib
import dataclasses
import enum
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, TypeVar

from cdynamo import _C

Callback: TypeAlias = Callable[..., object]

F = TypeVar("F", bound=Callback)


class CallbackTrigger(enum.Enum):
    """What is being compiled. All but `DYNAMO`, the compilation of a frame, are for backends."""

    DYNAMO = 1
    LAZY_BACKWARD = 2
    TRITON_AUTOTUNING = 3
    CUDAGRAPH_RECORDING = 4


@dataclasses.dataclass
class CallbackArgs:
    callback_trigger: CallbackTrigger
    compile_id: str


def _takes_argument(callback: Callback) -> bool:
    try:
        parameters = inspect.signature(callback).parameters.values()
    except ValueError:  # A C function that does not say.
        return True
    return any(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL) for p in parameters)


def _run(callbacks: list[Callback], args: CallbackArgs | None) -> None:
    if args is None:
        args = CallbackArgs(CallbackTrigger.DYNAMO, "")
    for callback in callbacks.copy():
        if _takes_argument(callback):
            callback(args)
        else:
            callback()


def _run_for_compiler(callbacks: list[Callback], trigger: int, compile_id: str) -> None:
    _run(callbacks, CallbackArgs(CallbackTrigger(trigger), compile_id))


def _register(callbacks: list[Callback], callback: F) -> F:
    if not callable(callback):
        raise TypeError(f"A callback must be callable, which {callback!r} is not.")
    callbacks.append(callback)
    return callback


def _remove(callbacks: list[Callback], callback: Callback) -> None:
    if callback not in callbacks:
        raise ValueError(f"{callback!r} is not a registered callback")
    callbacks.remove(callback)


class CompilationCallbackHandler:
    """Runs the callbacks of its two lists in order. One that takes no positional argument is called with none.

    The lists may be changed or assigned to. A change that a callback makes applies from the next run.
    """

    def __init__(
        self,
        start_callbacks: Iterable[Callback] = (),
        end_callbacks: Iterable[Callback] = (),
        *,
        _of_compiler: bool = False,
    ) -> None:
        self._start = list(start_callbacks)
        self._end = list(end_callbacks)
        self._native = _C.CallbackHandler(_of_compiler, self._start, self._end, _run_for_compiler)

    @property
    def start_callbacks(self) -> list[Callback]:
        return self._start

    @start_callbacks.setter
    def start_callbacks(self, callbacks: Iterable[Callback]) -> None:
        self._start[:] = callbacks

    @property
    def end_callbacks(self) -> list[Callback]:
        return self._end

    @end_callbacks.setter
    def end_callbacks(self, callbacks: Iterable[Callback]) -> None:
        self._end[:] = callbacks

    def register_start_callback(self, callback: F) -> F:
        return _register(self._start, callback)

    def register_end_callback(self, callback: F) -> F:
        return _register(self._end, callback)

    def remove_start_callback(self, callback: Callback) -> None:
        _remove(self._start, callback)

    def remove_end_callback(self, callback: Callback) -> None:
        _remove(self._end, callback)

    def run_start_callbacks(self, args: CallbackArgs | None = None) -> None:
        """Without `args`, a callback that takes them gets the trigger `DYNAMO` and an empty compile id."""
        _run(self._start, args)

    def run_end_callbacks(self, args: CallbackArgs | None = None) -> None:
        _run(self._end, args)

    @contextlib.contextmanager
    def install_callbacks(self, trigger: CallbackTrigger, compile_id: str) -> Iterator[None]:
        """Brackets a compilation. Nested and overlapping ones, on any thread, share one start and one end."""
        names = CallbackTrigger(trigger).value, str(compile_id)
        try:
            self._native.bracket(False, *names)
            yield
        finally:
            self._native.bracket(True, *names)

    def clear(self) -> None:
        """Removes every callback. Raises AssertionError during a compilation."""
        self._native.clear()


callback_handler = CompilationCallbackHandler(_of_compiler=True)


def on_compile_start(callback: F) -> F:
    """Registers `callback` to run before each compilation, and returns it."""
    return callback_handler.register_start_callback(callback)


def on_compile_end(callback: F) -> F:
    """Registers `callback` to run after each compilation, even one that failed, and returns it."""
    return callback_handler.register_end_callback(callback)
