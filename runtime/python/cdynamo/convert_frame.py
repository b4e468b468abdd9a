"""Hooks into the compilation of a frame, and its capture without running."""

import collections
import math
import time
from types import CodeType

from torch.utils.hooks import RemovableHandle

from cdynamo._C import entries, frames
from cdynamo._capture import fullgraph_capture
from cdynamo.types import BytecodeHook

__all__ = [
    "compile_lock",
    "compiled_code_has_side_effects",
    "fullgraph_capture",
    "get_compiled_code_side_effects",
    "register_bytecode_hook",
]

_SIGNAL_INTERVAL = 0.05  # Seconds for which a wait for the lock ignores Ctrl-C.


class _CompileLock:
    """The re-entrant lock that every compilation and `reset()` hold, with the methods of `threading.RLock`."""

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        deadline = time.monotonic() + (0 if not blocking else math.inf if timeout < 0 else timeout)
        while not frames.acquire_lock(min(max(deadline - time.monotonic(), 0), _SIGNAL_INTERVAL)):
            if time.monotonic() >= deadline:
                return False
        return True

    def release(self) -> None:
        if not frames.release_lock():
            raise RuntimeError("This thread does not hold the compile lock.")

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


compile_lock = _CompileLock()

_bytecode_hooks: collections.OrderedDict[int, BytecodeHook] = collections.OrderedDict()
frames.set_bytecode_hooks(_bytecode_hooks)


def register_bytecode_hook(hook: BytecodeHook) -> RemovableHandle:
    """Calls `hook(code, new_code)` after each compilation, until the handle's `remove()`.

    Code that it returns runs in place of `new_code`, and must have the same arguments, free variables and cells.
    """
    if not callable(hook):
        raise TypeError(f"A bytecode hook must be callable, not {type(hook).__name__}.")
    handle = RemovableHandle(_bytecode_hooks)
    _bytecode_hooks[handle.id] = hook
    return handle


def get_compiled_code_side_effects(code: CodeType) -> tuple[str, ...] | None:
    """The existing objects that generated code changes, by name. None for any other code."""
    return entries.mutated(code)


def compiled_code_has_side_effects(code: CodeType) -> bool:
    return bool(get_compiled_code_side_effects(code))
