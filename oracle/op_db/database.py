"""PyTorch's `op_db`, from the installed package."""

import functools
import importlib
import importlib.util
import random
import subprocess
import sys
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy
import torch

OpInfo: TypeAlias = Any
Sample: TypeAlias = Any

_INSTALLER = Path(__file__).resolve().parents[2] / "tools/toolchain/install.sh"


def _call_unseeded(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs)


@functools.cache
def ops() -> dict[str, OpInfo]:
    """The ops that run on a CPU, by name. The first call takes seconds, and installs `expecttest` if it is missing."""
    if importlib.util.find_spec("expecttest") is None:
        sys.path.append(subprocess.check_output([_INSTALLER, "pypi"], text=True).strip())
    module = importlib.import_module("torch.testing._internal.common_methods_invocations")
    # Random ops are listed inside a wrapper that seeds and restores the generator, which would hide what they draw.
    vars(module)["wrapper_set_seed"] = _call_unseeded
    found = {op.full_name: op for op in module.op_db if dtypes(op)}
    return dict(sorted(found.items()))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtypes(op: OpInfo) -> list[str]:
    """What `op` supports on a CPU. The first is the one that it is classified by."""
    names = map(dtype_name, op.supported_dtypes("cpu"))
    return sorted(names, key=lambda name: (name != "float32", name != "int64", name))


def _generate(label: str, make: Callable[[], Any]) -> list[Any]:
    seed = zlib.crc32(label.encode())
    random.seed(seed)
    numpy.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        try:
            return list(make())
        except (AssertionError, RuntimeError) as error:
            if "CUDA" in str(error) or "NVIDIA" in str(error):  # A few ask about the GPU, whatever the device.
                return []
            raise


@functools.lru_cache(maxsize=16)
def samples(name: str, dtype: str, seed: int) -> list[Sample]:
    """Callers share these, and must not write to them."""
    op = ops()[name]
    return _generate(f"{name} {dtype} {seed}", lambda: op.sample_inputs_func(op, "cpu", getattr(torch, dtype), False))


@functools.lru_cache(maxsize=1)
def error_samples(name: str, seed: int) -> list[Sample]:
    op = ops()[name]
    if op.error_inputs_func is None:
        return []
    return [error.sample_input for error in _generate(f"{name} {seed}", lambda: op.error_inputs_func(op, "cpu"))]
