"""What third-party code has wrapped or marked with `torch.compiler`, inside our traces."""

import ctypes
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend

X = torch.tensor([0.5, -1.0, 2.0])


def refuse(_graph, _inputs):
    raise AssertionError("The inner wrapper compiled.")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.full((3,), 2.0))

    def forward(self, x):
        return x * self.scale

    @torch.compile(backend=refuse)
    def method(self, x):
        return self(x)


def compiled_in_place():
    net = Net()
    net.compile(backend=refuse)
    return net


WRAPPED = {
    "function": lambda: torch.compile(lambda x: x * 2, backend=refuse),
    "fullgraph": lambda: torch.compile(lambda x: x * 2, backend=refuse, fullgraph=True),
    "twice": lambda: torch.compile(cdynamo.compile(lambda x: x * 2, backend=refuse), backend=refuse),
    "method": lambda: Net().method,
    "module": lambda: torch.compile(Net(), backend=refuse),
    "library module": lambda: torch.compile(nn.Sequential(Net()), backend=refuse),
    "module.compile": compiled_in_place,
    "our module": lambda: cdynamo.compile(Net(), backend=refuse),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_the_original_of_a_wrapper_is_traced_into_our_graph(kind):
    inner, backend = WRAPPED[kind](), CountingBackend()
    f = cdynamo.compile(lambda x: inner(x.sin()) + 1, backend=backend, fullgraph=True)
    assert_close([f(X), f(X)], [X.sin() * 2 + 1] * 2)
    assert backend.op_counts == [3]


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_wrapper_that_is_compiled_itself_is_ours(kind):
    backend = CountingBackend()
    assert_close(cdynamo.compile(WRAPPED[kind](), backend=backend)(X), X * 2)
    assert backend.op_counts == [1]


def test_a_break_inside_a_wrapper_does_not_start_pytorchs_compiler():
    inner, backend = torch.compile(lambda x: (x.sin(), print(end=""))[0].cos(), backend=refuse), CountingBackend()
    assert_close(cdynamo.compile(lambda x: inner(x + 1) * 2, backend=backend)(X), (X + 1).sin().cos() * 2)
    assert backend.op_counts == [1, 1, 1, 1]


@pytest.mark.parametrize("disable", [torch.compiler.disable, cdynamo.disable])
def test_a_disabled_module_is_a_break(disable):
    inner, backend = disable(Net()), CountingBackend()
    assert_close(cdynamo.compile(lambda x: inner(x.sin()) + 1, backend=backend)(X), X.sin() * 2 + 1)
    assert backend.op_counts == [1, 1]


def test_is_compiling_while_the_backend_compiles():
    seen = []

    def backend(graph, _inputs):
        seen.append(torch.compiler.is_compiling())
        return graph

    cdynamo.compile(lambda x: x + 1, backend=backend)(X)
    assert seen == [True] and not torch.compiler.is_compiling()


def test_marks_made_before_our_import():
    program = """
import time, torch
opaque = torch.compiler.allow_in_graph(lambda x: (torch._dynamo.graph_break(), x * 2)[1])
constant = torch.compiler.assume_constant_result(lambda: int(time.time() > 0))
import cdynamo
f = cdynamo.compile(lambda x: opaque(x) + constant(), backend="eager", fullgraph=True)
assert f(torch.ones(1)).item() == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def frame_hook():
    """The address of the function that evaluates this interpreter's frames."""
    interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(
        ("_PyInterpreterState_GetEvalFrameFunc", ctypes.pythonapi)
    )
    return get(interpreter())


@pytest.fixture(autouse=True)
def _no_frame_hook_is_left():
    before = frame_hook()
    yield
    assert frame_hook() == before


@pytest.mark.parametrize("disable", [torch.compiler.disable, cdynamo.disable])
def test_a_disabled_forward_of_the_compiled_module_stays_eager(disable):
    class Disabled(Net):
        forward = disable(Net.forward)

    assert_close(cdynamo.compile(Disabled(), backend=refuse)(X), X * 2)


def test_cond_that_is_a_break_runs_under_pytorchs_compiler():
    f = cdynamo.compile(lambda x: torch.cond(x.sum() > 0, lambda: x[:1] + 1, lambda: x + 1) * 2, backend="eager")
    assert_close(f(X), (X[:1] + 1) * 2)
