"""Runs the source of a program, and observes each call of its history."""

import builtins
import contextlib
import contextvars
import gc
import importlib
import inspect
import io
import random
import sys
import traceback
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint

import cdynamo
from oracle.programs.snapshots import FILENAME, MODULE_NAME, Fact, Observer

Function = Callable[..., Any]
Scope = Callable[[], contextlib.AbstractContextManager[Any]]

_COMPILER_ERRORS = (cdynamo.exc.TorchDynamoException, cdynamo.exc.FailOnRecompileLimitHit)
_MODULES = """bisect collections contextlib contextvars copy dataclasses enum functools heapq inspect itertools math
operator random re sys threading types weakref"""


def set_cell(function: Any, name: str, value: Any) -> None:
    """Assigns a variable of the function's closure, if it has one of that name."""
    function = inspect.unwrap(getattr(function, "forward", function))
    for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if variable == name:
            cell.cell_contents = value


_PREDEFINED = {
    **{name: importlib.import_module(name) for name in _MODULES.split()},
    "__name__": MODULE_NAME,
    "warnings": warnings,
    "cdynamo": cdynamo,
    "torch": torch,
    "nn": torch.nn,
    "F": torch.nn.functional,
    "set_cell": set_cell,
}


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """Starts from known random states and modes, and finalizes the program's garbage before the next one runs."""
    random.seed(0)
    torch.default_generator.manual_seed(0)
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(torch.enable_grad())
        cleanup.callback(torch.set_default_dtype, torch.get_default_dtype())
        cleanup.callback(torch.set_autocast_enabled, "cpu", torch.is_autocast_enabled("cpu"))
        cleanup.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = lambda _: None
        if gc.isenabled():
            cleanup.callback(gc.enable)
        gc.disable()
        cleanup.callback(gc.collect, 0)
        yield


class History:
    """One run of a program, whose source finds `compile`, `call`, `backward` and common modules defined."""

    def __init__(self, compile: Function, around: Scope = contextlib.nullcontext, observe: bool = True) -> None:
        """`around` gives the context of each call."""
        self._around = around
        self.calls = 0
        self.raised = 0
        self.cut_short = False
        self._compile = compile
        self._observer = Observer() if observe else None
        self._globals: dict[str, Any] = {}
        self._predefined: set[str] = set()
        self._printed = io.StringIO()
        self._warnings: list[warnings.WarningMessage] = []

    @property
    def facts(self) -> list[Fact]:
        return self._observer.facts if self._observer else []

    def run(self, code: types.CodeType) -> None:
        own: dict[str, Function] = {"compile": self._compile, "call": self._call, "backward": self._backward}
        self._globals = {**_PREDEFINED, **own, "__builtins__": dict(vars(builtins))}
        self._predefined = {*self._globals, "compiled", "inlined", "hook", "__warningregistry__"}
        with contextlib.redirect_stdout(self._printed), warnings.catch_warnings(record=True) as caught, _isolated():
            warnings.simplefilter("always")
            self._warnings = caught
            try:
                contextvars.Context().run(exec, code, self._globals)
            except _COMPILER_ERRORS:
                raise
            except Exception as error:  # An earlier call has left what a change cannot work with.
                self.cut_short = True
                self._snapshot("when the history failed", error=repr(error))
            finally:
                self._globals.clear()
                if self._observer:
                    self._observer.forget()

    def _snapshot(self, moment: str, **roots: Any) -> None:
        if self._observer is None:
            return
        state = {name: value for name, value in self._globals.items() if name not in self._predefined}
        roots["the printed text"] = self._printed.getvalue()
        roots["the warnings"] = "; ".join(f"{w.message} at line {w.lineno}" for w in self._warnings)
        roots["the modes"] = f"grad {torch.is_grad_enabled()}, autocast {torch.is_autocast_enabled('cpu')}"
        roots["the handled exception"] = repr(sys.exception())
        roots["Python's random state"] = hash(random.getstate()[1])
        roots["PyTorch's random state"] = hash(torch.default_generator.get_state().numpy().tobytes())
        self._observer.snapshot(moment, state | roots)

    def _call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        self.calls += 1
        if self.calls == 1:
            self._snapshot("at the start")
        result, lines = None, []
        try:
            with self._around():
                result = function(*args, **kwargs)
                if isinstance(result, types.GeneratorType):
                    result = list(result)
        except _COMPILER_ERRORS:
            raise
        except Exception as error:
            self.raised += 1
            frames = traceback.walk_tb(error.__traceback__)
            result, lines = error, [line for frame, line in frames if frame.f_code.co_filename == FILENAME]
        self._snapshot(f"after call {self.calls}", result=result, traceback=str(lines))
        return result

    def _backward(self, result: Any) -> None:
        sums = [tensor.sum() for tensor in _tensors(result) if tensor.requires_grad]
        failed = False
        try:
            torch.autograd.backward(sums, retain_graph=True)
        except RuntimeError:
            failed = True
        self._snapshot(f"after the backward of call {self.calls}", failed=failed)


def code_of(source: str) -> types.CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        return compile(source, FILENAME, "exec")
