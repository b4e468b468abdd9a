"""The kernels of the benchmark models, forward and backward, compile with the real NVRTC and spill no registers."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import torch

import cdynamo
from tools.benchmarks.models import MODELS, first_output


def compile_for_gpus(directory):
    environment = os.environ | {"CDYNAMO_CUDA_LIBRARIES": str(Path("../nvrtc/lib").absolute())}
    command = ["codegen/cuda/compile_graphs", *directory.iterdir()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    graphs, kernels, spills = map(int, re.findall(r"\d+", done.stdout))
    assert spills == 0
    return graphs, kernels


@pytest.fixture(autouse=True)
def dump_graphs(tmp_path, monkeypatch):
    """A graph of primitives is the same for any device, so those of runs on the CPU serve."""
    monkeypatch.setenv("CDYNAMO_DUMP_GRAPHS", str(tmp_path))
    yield
    cdynamo.reset()


@pytest.mark.parametrize("name", MODELS)
def test_inference_and_training(name, tmp_path):
    model = MODELS[name]()
    compiled = cdynamo.compile(model.module, fullgraph=True)
    with torch.no_grad():
        compiled(**model.inputs(0))
    first_output(compiled(**model.inputs(0))).sum().backward()
    graphs, kernels = compile_for_gpus(tmp_path)
    assert graphs >= 3 and kernels >= 10


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_with_symbolic_sizes(dtype, tmp_path):
    model = MODELS["llama"]()
    compiled = cdynamo.compile(model.module.to(dtype), fullgraph=True, dynamic=True)
    first_output(compiled(**model.inputs(0))).sum().backward()
    graphs, kernels = compile_for_gpus(tmp_path)
    assert graphs >= 2 and kernels >= 10
