"""Measures, beside eager, the peak memory of a forward and backward pass and the time of an AdamW step."""

import argparse
import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import cdynamo
from tools.benchmarks.models import MODELS, Model, first_output
from tools.benchmarks.timing import medians

LIBC = ctypes.CDLL(None)
M_MMAP_THRESHOLD = -3


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def release_memory(model: Model) -> None:
    model.module.zero_grad()
    gc.collect()
    LIBC.malloc_trim(0)


def peak_megabytes(model: Model, forward: Callable[..., Any], step: int) -> float:
    """Above the process's size once all compiled code is gone, so arenas, graphs and kernels count too."""
    inputs = model.inputs(step)
    for _ in range(2):
        release_memory(model)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        first_output(forward(**inputs)).sin().mean().backward()
    peak = megabytes("VmHWM")
    cdynamo.reset()
    release_memory(model)
    return peak - megabytes("VmRSS")


def optimizer_seconds(model: Model) -> list[float]:
    for parameter in model.module.parameters():
        parameter.grad = torch.randn_like(parameter)
    eager, ours = (torch.optim.AdamW(model.module.parameters()).step for _ in range(2))
    return medians([eager, cdynamo.compile(ours)], rounds=11)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="run only this model")
    parser.add_argument("--larger", type=int, choices=range(4), default=0, help="add this much to each batch")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    names = [arguments.model] if arguments.model else MODELS

    print(f"{'AdamW, ms':14}{'eager':>10}{'cdynamo':>10}")
    for name in names:
        cdynamo.reset()
        print(f"{name:14}" + "".join(f"{time * 1e3:10.1f}" for time in optimizer_seconds(MODELS[name]())), flush=True)

    LIBC.mallopt(M_MMAP_THRESHOLD, 64 << 10)  # From here on, the process shrinks when it frees a tensor.
    print(f"\n{'peak, MB':14}{'eager':>10}{'cdynamo':>10}")
    for name in names:
        cdynamo.reset()
        model = MODELS[name]()
        contenders = (model.module, cdynamo.compile(model.module, fullgraph=True))
        peaks = [peak_megabytes(model, forward, arguments.larger) for forward in contenders]
        print(f"{name:14}" + "".join(f"{peak:10.0f}" for peak in peaks), flush=True)


if __name__ == "__main__":
    main()
