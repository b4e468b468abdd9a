"""Callbacks that run before and after each compilation, and never on a cache hit."""

import contextlib
import dataclasses
import enum
import inspect
from collections.abc import Callable, Iterator

from cdynamo import _C

type Callback = Callable[..., object]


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


class _Registration:
    """A user's callback, in the form in which the compiler calls it."""

    def __init__(self, callback: Callback) -> None:
        self.callback = callback
        self._takes_argument = _takes_argument(callback)

    def __call__(self, trigger: int, compile_id: str) -> None:
        self.run(CallbackArgs(CallbackTrigger(trigger), compile_id))

    def run(self, args: CallbackArgs | None) -> None:
        if self._takes_argument:
            self.callback(args)
        else:
            self.callback()


class CompilationCallbackHandler:
    """Runs callbacks in the order of registration. One that takes no positional argument is called with none."""

    def __init__(self, *, _of_compiler: bool = False) -> None:
        self._native = _C.CallbackHandler(_of_compiler)

    @property
    def start_callbacks(self) -> list[Callback]:
        return [registration.callback for registration in self._native.list(False)]

    @property
    def end_callbacks(self) -> list[Callback]:
        return [registration.callback for registration in self._native.list(True)]

    def register_start_callback[F: Callback](self, callback: F) -> F:
        self._native.register(False, _Registration(callback))
        return callback

    def register_end_callback[F: Callback](self, callback: F) -> F:
        self._native.register(True, _Registration(callback))
        return callback

    def remove_start_callback(self, callback: Callback) -> None:
        self._remove(False, callback)

    def remove_end_callback(self, callback: Callback) -> None:
        self._remove(True, callback)

    def run_start_callbacks(self, args: CallbackArgs | None = None) -> None:
        for registration in self._native.list(False):
            registration.run(args)

    def run_end_callbacks(self, args: CallbackArgs | None = None) -> None:
        for registration in self._native.list(True):
            registration.run(args)

    @contextlib.contextmanager
    def install_callbacks(self, trigger: CallbackTrigger, compile_id: str) -> Iterator[None]:
        """Brackets a compilation. Nested and overlapping ones, on any thread, share one start and one end."""
        try:
            self._native.bracket(False, trigger.value, compile_id)
            yield
        finally:
            self._native.bracket(True, trigger.value, compile_id)

    def clear(self) -> None:
        """Removes every callback. Raises AssertionError during a compilation."""
        self._native.clear()

    def _remove(self, at_end: bool, callback: Callback) -> None:
        for registration in self._native.list(at_end):
            if registration.callback == callback:
                self._native.remove(at_end, registration)
                return
        raise ValueError(f"{callback!r} is not a registered callback")


callback_handler = CompilationCallbackHandler(_of_compiler=True)


def on_compile_start[F: Callback](callback: F) -> F:
    """Registers `callback` to run before each compilation, and returns it."""
    return callback_handler.register_start_callback(callback)


def on_compile_end[F: Callback](callback: F) -> F:
    """Registers `callback` to run after each compilation, even one that failed, and returns it."""
    return callback_handler.register_end_callback(callback)
