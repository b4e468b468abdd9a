"""What `mode=` and `options=` mean for a backend."""

import difflib
import importlib
import logging
from collections.abc import Mapping
from typing import Any

from cdynamo.backends import builtin
from cdynamo.backends.registry import Backend

_log = logging.getLogger("cdynamo")

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_OWN_OPTIONS = frozenset({"freezing"})
_CUDA_GRAPHS = "triton.cudagraphs"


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
    if "mode" in keywords and not wants_cuda_graphs(mode, None):
        _log.info("mode=%r is ignored by the native backend.", mode)
    for name in options or ():
        if name != _CUDA_GRAPHS:
            _log.info("The option %r is ignored by the native backend.", name)
    return {}


def wants_cuda_graphs(mode: str | None, options: Mapping[str, Any] | None) -> bool:
    return mode in ("reduce-overhead", "max-autotune") or bool(options and options.get(_CUDA_GRAPHS))


def _check_mode(mode: str | None) -> None:
    if mode is not None and mode not in _MODES:
        raise RuntimeError(f"There is no mode {mode!r}. The modes are {', '.join(_MODES)}.")


def _check_option(name: object) -> None:
    spelled = str(name).replace("-", "_")
    if spelled in _OWN_OPTIONS:
        return
    # The names change with each release of PyTorch, and this import is slow.
    known = _OWN_OPTIONS | set(importlib.import_module("torch._inductor.config").get_config_copy())
    if spelled not in known:
        (nearest,) = difflib.get_close_matches(spelled, known, n=1, cutoff=0)
        raise RuntimeError(f"There is no option {name!r}. The nearest is {nearest!r}.")
