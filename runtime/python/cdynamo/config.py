"""The compiler's settings, as attributes of this module. They apply to all threads, from the next compilation on.

Any other name of `torch._dynamo.config` may be read and set too. Setting one is logged as ignored.
"""

from __future__ import annotations  # From 3.14 on, only this keeps `__annotations__` up to date.

import contextlib
import difflib
import importlib
import logging
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from cdynamo import _overrides
from cdynamo._C import frames

F = TypeVar("F", bound=Callable[..., Any])


def _is_on(*variables: str) -> bool:
    return any(os.environ.get(variable) == "1" for variable in variables)


recompile_limit: int = 8
accumulated_recompile_limit: int = 256
fail_on_recompile_limit_hit: bool = False
error_on_recompile: bool = False
suppress_errors: bool = _is_on("TORCHDYNAMO_SUPPRESS_ERRORS")
disable: bool = _is_on("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")
verbose: bool = _is_on("TORCHDYNAMO_VERBOSE")
cprofile: bool = _is_on("TORCH_COMPILE_CPROFILE")
replay_record_enabled: bool = _is_on("TORCH_COMPILE_REPLAY_RECORD")
specialize_int: bool = False
specialize_float: bool = False
allow_unspec_int_on_nn_module: bool = True
trace_numpy: bool = True
assume_static_by_default: bool = True
automatic_dynamic_shapes: bool = True
force_parameter_static_shapes: bool = True
capture_scalar_outputs: bool = _is_on("TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS")
capture_dynamic_output_shape_ops: bool = False
optimize_ddp: bool | str = True
verify_cuda: bool = True
_NATIVE = frozenset(__annotations__)

caching_precompile: bool = _is_on("TORCH_CACHING_PRECOMPILE")
debug_dir_root: str = os.path.abspath(
    os.path.join(os.environ.get("TORCH_COMPILE_DEBUG_DIR", ""), "torch_compile_debug")
)
debug_backend_override: str = os.environ.get("TORCH_COMPILE_OVERRIDE_BACKENDS", "")
debug_dynamo_config_override: str = os.environ.get("TORCH_COMPILE_OVERRIDE_DYNAMO_CONFIGS", "")

_DEFAULTS = {name: globals()[name] for name in __annotations__}
_ALIASES = {
    "cache_size_limit": "recompile_limit",
    "accumulated_cache_size_limit": "accumulated_recompile_limit",
    "fail_on_cache_limit_hit": "fail_on_recompile_limit_hit",
}
_log = logging.getLogger("cdynamo")


def _default(name: str) -> Any:
    if name in _DEFAULTS:
        return _DEFAULTS[name]
    # Importing PyTorch's compiler takes seconds, which a probe for `__wrapped__` or the like must not cost.
    theirs = {} if name.startswith("__") else importlib.import_module("torch._dynamo.config")._config
    if name not in theirs:
        near = difflib.get_close_matches(name, [*_DEFAULTS, *theirs], n=1)
        raise AttributeError(f"There is no setting {name!r}." + "".join(f" Did you mean {other!r}?" for other in near))
    return getattr(sys.modules["torch._dynamo.config"], name)


def _store(name: str, value: Any) -> None:
    if name in _NATIVE:
        frames.configure(name, value)
    globals()[name] = value
    if name.startswith("debug_"):
        frames.set_overrides(_overrides.applied if debug_backend_override or debug_dynamo_config_override else None)


class _Config(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        return globals()[_ALIASES[name]] if name in _ALIASES else _default(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            return super().__setattr__(name, value)
        name = _ALIASES.get(name, name)
        if _default(name) != value and name not in _DEFAULTS:
            _log.info("config.%s = %r is ignored.", name, value)
        _store(name, value)

    def __delattr__(self, name: str) -> None:
        name = _ALIASES.get(name, name)
        _store(name, _default(name))

    def __dir__(self) -> list[str]:
        return sorted([*_DEFAULTS, *_ALIASES, "patch"])


@contextlib.contextmanager
def _patched(changes: Mapping[str, Any]) -> Iterator[None]:
    config = sys.modules[__name__]
    with contextlib.ExitStack() as undo:
        for name, value in changes.items():
            undo.callback(_store, _ALIASES.get(name, name), getattr(config, name))
            setattr(config, name, value)
        yield


class patch:
    """Changes settings for a block, a function, or the tests of a `unittest.TestCase`.

    It takes keywords, a dict, or a name and a value.
    """

    def __init__(self, *changes: Any, **keywords: Any) -> None:
        if len(changes) == 2 and isinstance(changes[0], str):
            changes = ({changes[0]: changes[1]},)
        if len(changes) > 1 or not all(isinstance(given, Mapping) for given in changes):
            raise TypeError("patch() takes keywords, a dict, or a name and a value.")
        self._changes = dict(*changes, **keywords)
        self._entered: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        scope = _patched(self._changes)
        scope.__enter__()
        self._entered.append(scope)

    def __exit__(self, *_: object) -> None:
        self._entered.pop().__exit__(None, None, None)

    def __call__(self, target: F) -> F:
        if not isinstance(target, type):
            return _patched(self._changes)(target)
        target.run = _patched(self._changes)(target.run)  # type: ignore[attr-defined]
        return target


def _apply_environment() -> None:
    for name, value in _DEFAULTS.items():
        _store(name, value)
    frames.configure("debug_function", os.environ.get("TORCHDYNAMO_DEBUG_FUNCTION"))


sys.modules[__name__].__class__ = _Config
