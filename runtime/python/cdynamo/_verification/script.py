"""Saves a mismatch as a script that reproduces it."""

import shutil
import sys
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from cdynamo import config

_TEMPLATE = '''\
"""Raises VerificationError for as long as the fault is there."""

import operator
import pathlib
import sys
import types
from math import inf, nan

import torch
from torch import device

import cdynamo

saved = torch.load(pathlib.Path(__file__).with_name("tensors.pt"))
self = types.SimpleNamespace(**saved["constants"])
{backend}


{code}


torch.set_default_dtype({dtype})
torch.set_num_threads({threads})
torch.set_rng_state(saved["random_state"])
cdynamo.compile(forward, backend=backend, verify=True)(self, *saved["inputs"])
print("The compiled graph agrees with ATen.")
'''

_REPLAYING_BACKEND = '''

def backend(graph_module, example_inputs):
    """Stands for {name}, which cannot be imported, by giving what that gave. Put the real one here to try a fix."""
    outputs = graph_module.graph.output_node().args[0]
    given = [result for result, kept in zip(saved["results"], saved["computed"]) if kept]
    return lambda *inputs: given[: len(outputs)]'''


def _backend_source(backend: Callable[..., Any] | None) -> str:
    if backend is None:
        return 'backend = "native"'
    module, name = sys.modules.get(getattr(backend, "__module__", "")), getattr(backend, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if module is None or file is None or module.__name__ == "__main__" or getattr(module, name, None) is not backend:
        return _REPLAYING_BACKEND.format(name=name or type(backend).__name__)
    root = Path(file).absolute().parents[module.__name__.count(".") + (Path(file).stem == "__init__")]
    return f"sys.path.append({str(root)!r})\nfrom {module.__name__} import {name} as backend"


def save(
    module: fx.GraphModule,
    backend: Callable[..., Any] | None,
    inputs: Sequence[Tensor],
    random_state: Tensor,
    results: Sequence[object],
) -> Path:
    """`module` has only ATen ops. `results` are what the compiled code gave for its outputs."""
    parent = Path(config.debug_dir_root, "verification")
    parent.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="mismatch_", dir=parent))
    constants = {node.target: getattr(module, node.target) for node in module.graph.find_nodes(op="get_attr")}
    computed = [node.op != "placeholder" for node in module.graph.output_node().args[0]]  # type: ignore[union-attr]
    tensors = {"inputs": list(inputs), "constants": constants, "random_state": random_state}
    text = _TEMPLATE.format(
        backend=_backend_source(backend),
        code=textwrap.dedent(module.code).strip(),
        dtype=torch.get_default_dtype(),
        threads=torch.get_num_threads(),
    )
    try:
        with open(directory / "tensors.pt", "wb") as file:
            torch.save({**tensors, "results": list(results), "computed": computed}, file)
        (directory / "reproduce.py").write_text(text)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    return directory / "reproduce.py"
