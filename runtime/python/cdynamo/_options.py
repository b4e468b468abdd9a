"""What `mode=` and `options=` mean for a backend."""

import difflib
import importlib
import logging
from collections.abc import Mapping
from typing import Any

from cdynamo.backends import builtin
from cdynamo.backends.registry import Backend

_log = logging.getLogger("cdynamo")

# The switches of the native backend that each mode and each option turns on.
_MODES: dict[str, tuple[str, ...]] = {
    "default": (),
    "lite": (),
    "reduce-overhead": ("cuda_graphs",),
    "max-autotune": ("autotune", "cuda_graphs"),
    "max-autotune-no-cudagraphs": ("autotune",),
}
_OWN_OPTIONS = {"freezing": "freezing", "max_autotune": "autotune", "triton.cudagraphs": "cuda_graphs"}


def backend_keywords(backend: Backend | None, mode: str | None, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The keywords to call `backend` with. None, the native backend, takes none, and logs those that it ignores.

    Raises RuntimeError if both are given, or if the native backend or Inductor does not know one.
    """
    if mode is not None and options is not None:
        raise RuntimeError("Give either `mode` or `options`, not both.")
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"`options` is a dict, not {type(options).__name__}.")
    keywords: dict[str, Any] = {"mode": mode} if mode not in (None, "default") else {}
    if options:
        keywords["options"] = dict(options)
    if backend is None or backend is builtin.inductor:
        _check_mode(mode)
        for name in options or ():
            _check_option(name)
    if backend is not None:
        return keywords
    if "mode" in keywords and not native_switches(mode, None):
        _log.info("mode=%r is ignored by the native backend.", mode)
    for name in options or ():
        if _spelled(name) not in _OWN_OPTIONS:
            _log.info("The option %r is ignored by the native backend.", name)
    return {}


def native_switches(mode: str | None, options: Mapping[str, Any] | None) -> dict[str, bool]:
    """For a mode or options that `backend_keywords` has accepted."""
    chosen = {_spelled(name): value for name, value in (options or {}).items()}
    switches = {switch: bool(chosen[name]) for name, switch in _OWN_OPTIONS.items() if name in chosen}
    return switches | dict.fromkeys(_MODES[mode or "default"], True)


def _spelled(name: object) -> str:
    return str(name).replace("-", "_")


def _check_mode(mode: str | None) -> None:
    if mode is not None and mode not in _MODES:
        raise RuntimeError(f"There is no mode {mode!r}. The modes are {', '.join(_MODES)}.")


def _check_option(name: object) -> None:
    spelled = _spelled(name)
    if spelled in _OWN_OPTIONS:
        return
    # The names change with each release of PyTorch, and this import is slow.
    known = _OWN_OPTIONS.keys() | set(importlib.import_module("torch._inductor.config").get_config_copy())
    if spelled not in known:
        (nearest,) = difflib.get_close_matches(spelled, known, n=1, cutoff=0)
        raise RuntimeError(f"There is no option {name!r}. The nearest is {nearest!r}.")
