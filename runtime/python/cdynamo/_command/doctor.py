"""`cdynamo doctor`."""

import os
import platform

import torch

import cdynamo
from cdynamo import _C
from cdynamo._storage.disk_cache import cache_directory


def _cuda() -> str:
    if torch.version.cuda is None:
        return "this PyTorch is built without it"
    if not torch.cuda.is_available():
        return f"PyTorch is built for {torch.version.cuda}, and finds no GPU"
    names = (torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count()))
    return f"{torch.version.cuda}, on {', '.join(names)}"


def _fault() -> str | None:
    """What goes wrong with a small compilation, if anything."""

    def layer(x: torch.Tensor) -> torch.Tensor:
        return (x @ x).softmax(-1)

    x = torch.linspace(-1, 1, 64).view(8, 8)
    try:
        torch.testing.assert_close(cdynamo.compile(layer, fullgraph=True)(x), layer(x))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    summaries = _C.graph_summaries()
    if any(kernels for kernels, _, _ in summaries):
        return None
    return "no code was generated. " + " ".join(reason for _, _, reason in summaries)


def examine() -> int:
    fault = _fault()
    facts = {
        "cdynamo": cdynamo.__version__,
        "Python": platform.python_version(),
        "PyTorch": torch.__version__,
        "Threads": f"{torch.get_num_threads()}, on {len(os.sched_getaffinity(0))} processors",
        "Cache": cache_directory(),
        "CUDA": _cuda(),
        **_C.machine(torch.cuda.is_available()),
        "Compiling": "works" if fault is None else f"FAILS: {fault}",
    }
    for name, fact in facts.items():
        print(f"{name + ':':<13}{fact}")
    return int(fault is not None)
