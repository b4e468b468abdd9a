"""`fullgraph_capture`: one graph for a call, which is neither run nor cached."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch

from cdynamo import _C, _forward
from cdynamo.guards import GuardFn

_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def _call(self: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The frame that is captured for a callable that has none of its own."""
    return self(*args, **kwargs)


def _only_runs_forward(module: torch.nn.Module) -> bool:
    hooked = any(
        getattr(module, table) or getattr(torch.nn.modules.module, f"_global{table}") for table in _HOOK_TABLES
    )
    return not hooked and type(module).__call__ is torch.nn.Module.__call__


def resolve(target: Callable[..., Any]) -> tuple[FunctionType, tuple[object, ...]]:
    """The function whose frame stands for a call of `target`, and the arguments that are bound to it."""
    if not callable(target):
        raise TypeError(f"A {type(target).__name__} is not callable.")
    entry = target.forward if isinstance(target, torch.nn.Module) and _only_runs_forward(target) else target
    if isinstance(entry, MethodType) and isinstance(entry.__func__, FunctionType):
        return entry.__func__, (entry.__self__,)
    if entry is target and isinstance(target, FunctionType):
        return target, ()
    assert isinstance(_call, FunctionType)
    return _call, (target,)


def new_fake_mode() -> Any:
    return torch._subclasses.FakeTensorMode()


@dataclasses.dataclass(frozen=True)
class BackendInput:
    """What a backend would be given. The nodes' `meta["example_value"]` are tensors of `fake_mode`."""

    graph_module: torch.fx.GraphModule
    example_inputs: list[torch.Tensor]
    fake_mode: Any


@dataclasses.dataclass(frozen=True)
class BuiltGuards:
    guard_manager: GuardFn


@dataclasses.dataclass(frozen=True)
class GraphCaptureOutput:
    """The rest of a capture."""

    _handle: object
    _function: FunctionType

    @property
    def traced_code(self) -> list[CodeType]:
        """Each code object that the trace entered. The frame's own is first."""
        return list(_C.capture.traced_code(self._handle))

    def build_guards(self, code: CodeType) -> BuiltGuards:
        """The guards under which the capture is valid, over the parameters of the captured function."""
        if not isinstance(code, CodeType):
            raise TypeError(f"build_guards() needs a code object, not a {type(code).__name__}.")
        return BuiltGuards(GuardFn(_C.capture.guard_handle(self._handle)))


@dataclasses.dataclass(frozen=True)
class CaptureOutput:
    """The result of `fullgraph_capture`. `backend_input` is None if the call has no tensor op."""

    graph_capture_output: GraphCaptureOutput
    backend_input: BackendInput | None
    _implied: tuple[object, ...]
    _under_autocast: bool

    def forward_callable(
        self,
        compiled_fn: Callable[..., Any] | None = None,
        extra_globals: Mapping[str, Any] | None = None,
        *,
        use_python_codegen: bool = False,
    ) -> Callable[..., Any]:
        """A function with the original's signature, results and side effects, which checks no guards.

        Args:
            compiled_fn: Runs in place of the graph module.
            extra_globals: Values that it reads in place of the function's globals of the same names.
            use_python_codegen: Keep its source, for `inspect.getsource` and for tracebacks.
        """
        if compiled_fn is None and self.backend_input is not None:
            compiled_fn = self.backend_input.graph_module
        if compiled_fn is not None and self._under_autocast:
            compiled_fn = _without_autocast(compiled_fn)
        captured = self.graph_capture_output
        forward = _forward.build_forward(
            captured._handle, captured._function, compiled_fn, dict(extra_globals or {}), keep_source=use_python_codegen
        )
        return _with_optional_self(forward, *self._implied) if self._implied else forward


def _without_autocast(graph: Callable[..., Any]) -> Callable[..., Any]:
    def run(*inputs: object) -> Any:
        with torch.autocast("cpu", enabled=False):  # The graph has the casts.
            return graph(*inputs)

    return run


def _with_optional_self(forward: FunctionType, owner: object) -> Callable[..., Any]:
    @functools.wraps(forward)
    def call(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs) if args and type(args[0]) is type(owner) else forward(owner, *args, **kwargs)

    return call


def fullgraph_capture(
    mod: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object] | None = None
) -> CaptureOutput:
    """Captures `mod(*args, **kwargs)` as one graph, without running or caching it.

    For a method or a module, the captured function has the object as its first parameter. The function from
    `forward_callable` takes it there, and supplies the captured one if it is left out.

    Raises:
        exc.Unsupported: At a graph break, or if the call would raise.
        exc.TorchRuntimeError: If an op rejects its inputs.
    """
    function, bound = resolve(mod)
    handle = _C.capture.trace(function, (*bound, *args), dict(kwargs or {}))
    fake_mode = new_fake_mode()
    module = _C.capture.graph_module(handle, fake_mode)
    backend_input = None if module is None else BackendInput(module, list(_C.capture.example_inputs(handle)), fake_mode)
    is_ambiguous = bool(bound and args) and type(args[0]) is type(bound[0])
    return CaptureOutput(
        GraphCaptureOutput(handle, function),
        backend_input,
        _implied=() if is_ambiguous else bound,
        _under_autocast=torch.is_autocast_enabled("cpu"),
    )
