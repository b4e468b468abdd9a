"""A compiler for PyTorch programs that does exactly what eager does.

Use `cdynamo.compile` where `torch.compile` stood, and `cdynamo` where `torch._dynamo` did.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cdynamo import _support  # noqa: F401

# isort: split
from cdynamo import _C, _logging, backends, callback, config, decorators, eval_frame, exc, types, utils
from cdynamo._disable import disable, run
from cdynamo._explain import explain
from cdynamo._install import install, uninstall
from cdynamo._stance import set_stance
from cdynamo.backends.registry import list_backends, lookup_backend, register_backend
from cdynamo.callback import callback_handler, on_compile_end, on_compile_start
from cdynamo.decorators import (
    allow_in_graph,
    assume_constant_result,
    disallow_in_graph,
    error_on_graph_break,
    forbid_in_graph,
    graph_break,
    is_compiling,
    mark_dynamic,
    mark_static,
    mark_static_address,
    maybe_mark_dynamic,
    skip_frame,
    substitute_in_graph,
)
from cdynamo.eval_frame import OptimizedModule, cache_entries, compile, optimize, optimize_assert, reset, reset_code
from cdynamo.utils import guard_failures, register_hook_for_recompile_user_context

if TYPE_CHECKING:
    from cdynamo import aot_compile, convert_frame, package
    from cdynamo._export import export
    from cdynamo.aot_compile import load_compiled_function
    from cdynamo.replay_record import replay

__all__ = [
    "OptimizedModule",
    "allow_in_graph",
    "aot_compile",
    "assume_constant_result",
    "backends",
    "cache_entries",
    "callback",
    "callback_handler",
    "compile",
    "config",
    "convert_frame",
    "decorators",
    "disable",
    "disallow_in_graph",
    "error_on_graph_break",
    "eval_frame",
    "exc",
    "explain",
    "export",
    "forbid_in_graph",
    "graph_break",
    "guard_failures",
    "install",
    "is_compiling",
    "list_backends",
    "load_compiled_function",
    "lookup_backend",
    "mark_dynamic",
    "mark_static",
    "mark_static_address",
    "maybe_mark_dynamic",
    "on_compile_end",
    "on_compile_start",
    "optimize",
    "optimize_assert",
    "package",
    "register_backend",
    "register_hook_for_recompile_user_context",
    "replay",
    "reset",
    "reset_code",
    "run",
    "set_stance",
    "skip_frame",
    "substitute_in_graph",
    "types",
    "uninstall",
    "utils",
]
__version__ = _C.version

# What a program that only compiles never needs is imported on first use. Each name maps to its module.
_ON_DEMAND = {
    "aot_compile": "aot_compile",
    "convert_frame": "convert_frame",
    "export": "_export",
    "load_compiled_function": "aot_compile",
    "package": "package",
    "replay": "replay_record",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'cdynamo' has no attribute {name!r}")
    module = importlib.import_module(f"cdynamo.{_ON_DEMAND[name]}")
    return module if name == _ON_DEMAND[name] else getattr(module, name)


def __dir__() -> list[str]:
    return __all__


_logging.enable_requested_topics()
config._apply_environment()
