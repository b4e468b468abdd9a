"""The compilers that benchmarks compare."""

import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import cdynamo


def inductor(function: Callable[..., Any], **settings: Any) -> Any:
    from torch._inductor import config

    # With conda-forge's PyTorch, Inductor emits scalar code unless SLEEF is already loaded.
    if sleef := next(Path(sys.prefix, "lib").glob("libsleef.so*"), None):
        ctypes.CDLL(str(sleef), mode=os.RTLD_GLOBAL)
        config.cpp.vec_isa_ok = True
    config.freezing = bool(settings.get("options", {}).get("freezing"))  # It needs to know before it traces.
    return torch.compile(function, **settings)


COMPILERS: dict[str, Callable[..., Any]] = {
    "eager": lambda function, **_: function,
    "inductor": inductor,
    "cdynamo": cdynamo.compile,
}
