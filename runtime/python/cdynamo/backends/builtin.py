"""The backends that come with the package. Those of PyTorch's are imported when they first compile."""

from __future__ import annotations

import importlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from torch.fx import GraphModule

CompiledFn: TypeAlias = Callable[..., Any]

_log = logging.getLogger("cdynamo")


def native(gm: GraphModule, example_inputs: Sequence[Any], **settings: Any) -> CompiledFn:
    """Our code generator, for a backend that wraps it. It compiles on the first call of the result.

    Given to `compile` itself, it is never called: the graph goes to the code generator without becoming a module.
    """
    from cdynamo.eval_frame import compile  # That module imports this one.

    compiled: CompiledFn = compile(gm.forward, **settings)
    return compiled


def eager(gm: GraphModule, example_inputs: Sequence[Any], **settings: Any) -> CompiledFn:
    """Runs the captured ATen ops one by one, which tells a fault in capture from one in code generation."""
    _log_ignored("eager", settings)
    return gm.forward


def aot_eager(gm: GraphModule, example_inputs: Sequence[Any], **settings: Any) -> CompiledFn:
    """Has PyTorch's AOTAutograd make functional forward and backward graphs, and runs their ops one by one."""
    _log_ignored("aot_eager", settings)
    compiled: CompiledFn = importlib.import_module("torch._dynamo.backends.debugging").aot_eager(gm, example_inputs)
    return compiled


def inductor(
    gm: GraphModule, example_inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> CompiledFn:
    """PyTorch's code generator, which needs a C++ compiler."""
    patches = {name.replace("-", "_"): value for name, value in (options or {}).items()}
    if mode is not None:
        patches |= importlib.import_module("torch._inductor").list_mode_options(mode)
    compile_fx = importlib.import_module("torch._inductor.compile_fx").compile_fx
    compiled: CompiledFn = compile_fx(gm, example_inputs, config_patches=patches)
    return compiled


def _log_ignored(backend: str, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        _log.info("%s=%r is ignored by the %s backend.", name, value, backend)
