"""Loads the compiler, or says why this Python or this PyTorch cannot run it. Any Python 3.7 or later can read this."""

from __future__ import annotations

import importlib
import platform
import re
import sys
import sysconfig

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
OLDEST_TORCH = (2, 10)


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _check_python() -> None:
    is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    if (
        sys.implementation.name != "cpython"
        or is_free_threaded
        or not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON
    ):
        this = (
            f"{'free-threaded ' * is_free_threaded}{platform.python_implementation()} {_dotted(sys.version_info[:2])}"
        )
        raise ImportError(
            f"cdynamo needs CPython {_dotted(OLDEST_PYTHON)} to {_dotted(NEWEST_PYTHON)}, with the GIL. This is {this}."
        )


def _check_torch() -> None:
    needs = f"cdynamo needs PyTorch {_dotted(OLDEST_TORCH)} or later"
    try:
        version = str(importlib.import_module("torch").__version__)
    except ImportError as error:
        raise ImportError(f"{needs}, which cannot be imported: {error}") from error
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        raise ImportError(f"{needs}. This is {version}.")


_check_python()
_check_torch()
try:
    importlib.import_module("cdynamo._C")
except ImportError as error:
    raise ImportError(
        f"cdynamo's compiler cannot be loaded: {error}. Install the build for CPython {_dotted(sys.version_info[:2])}."
    ) from error
