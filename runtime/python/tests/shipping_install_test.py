"""`install()`, and our code generator under PyTorch's own compiler."""

import copy
import importlib
import pickle

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from runtime.python.tests.testing.generated import left_to_aten
from runtime.python.tests.testing.samples import X, compiled_names, wave


@pytest.fixture
def installed():
    cdynamo.install()
    yield
    cdynamo.uninstall()


def layers():
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.GELU())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: torch.compile(f),
        lambda f: torch.compile(backend="inductor", mode="default", dynamic=False)(f),
        lambda f: torch.compiler.compile(f, fullgraph=True, options={"epilogue_fusion": True}),
    ],
)
def test_torch_compile_generates_our_kernels(installed, wrap):
    assert_close(wrap(wave)(X), wave(X))
    assert left_to_aten() == []
    torch.compiler.reset()
    assert not cdynamo.cache_entries(wave)


def test_a_module_compiles_itself(installed):
    model = layers()
    want = model(X)
    model.compile()
    assert_close(model(X), want)
    assert left_to_aten() == []


def test_other_backends_and_stances_keep_their_meaning(installed, counting):
    f = torch.compile(wave, backend=counting)
    with torch.compiler.set_stance("force_eager"):
        f(X)
    assert counting.graphs == 0
    assert_close(f(X), wave(X))
    assert counting.graphs == 1


def test_pytorchs_own_ops_keep_their_compiler(installed):
    assert_close(torch.cond(X.sum() > 0, torch.sin, torch.cos, (X,)), X.sin())
    assert compiled_names() == []


def test_compiled_modules_pass_for_pytorchs_only_while_installed(installed):
    theirs = importlib.import_module("torch._dynamo").OptimizedModule
    model = torch.compile(layers())
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert isinstance(each, theirs) and type(each) is cdynamo.OptimizedModule
        assert_close(each(X), model._orig_mod(X))
    cdynamo.uninstall()
    assert not isinstance(model, theirs)
    assert_close(model(X), model._orig_mod(X))


def test_uninstall_restores_every_name_however_often_either_is_called():
    def names():
        return torch.compile, torch.compiler.reset, torch.compiler.set_stance

    before = names()
    for step in (cdynamo.uninstall, cdynamo.install, cdynamo.install):
        step()
    assert all(ours is not theirs for ours, theirs in zip(names(), before, strict=True))
    cdynamo.uninstall()
    assert names() == before


@pytest.mark.parametrize("dynamic", [False, True])
def test_backend_under_pytorchs_capture_trains_on_our_kernels(dynamic):
    model = layers()
    compiled = torch.compile(model, backend="cdynamo", dynamic=dynamic)
    for rows in (2, 5):
        x = torch.randn(rows, 3)
        got, want = (torch.autograd.grad(f(x).square().sum(), list(model.parameters())) for f in (compiled, model))
        assert_close(got, want)
    assert left_to_aten() == []
    torch.compiler.reset()


def test_checkpoint_of_a_compiled_model_loads_into_a_plain_one():
    compiled, plain = cdynamo.compile(layers()), layers()
    state = compiled.state_dict()
    torch.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "_orig_mod.")
    assert state.keys() == compiled._orig_mod.state_dict().keys()
    plain.load_state_dict(state)
    assert_close(plain(X), compiled(X))
