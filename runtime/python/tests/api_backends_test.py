"""The backend registry, the built-in backends, and `mode=` and `options=`."""

import copy
import importlib
import logging
import os
import pickle
import sys

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from cdynamo.backends import registry

X = torch.tensor([0.5, -1.0, 2.0])


@pytest.fixture(autouse=True)
def _forget_registrations(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))


def wave(x):
    return x.sin() + 1


def doubling(module, examples):
    return lambda *inputs: [output * 2 for output in module(*inputs)]


def test_built_in_names_and_tags():
    assert {"inductor", "native"} <= set(cdynamo.list_backends())
    assert {"aot_eager", "eager"} <= set(cdynamo.list_backends(exclude_tags=())) - set(cdynamo.list_backends())


def test_each_way_to_register():
    assert cdynamo.register_backend(doubling) is doubling
    assert cdynamo.register_backend(name="hidden", tags=["experimental"])(doubling) is doubling
    cdynamo.register_backend(compiler_fn=doubling, name="by_keyword")
    for name in ("doubling", "hidden", "by_keyword", doubling):
        assert cdynamo.lookup_backend(name) is doubling
    assert "hidden" not in cdynamo.list_backends() and "hidden" in cdynamo.list_backends(exclude_tags=None)
    cdynamo.reset()
    assert_close(cdynamo.compile(wave, backend="hidden")(X), wave(X) * 2)


def test_bad_registrations_and_names():
    with pytest.raises(AssertionError, match="duplicate"):
        cdynamo.register_backend(doubling, name="eager")
    with pytest.raises(AssertionError, match="callable"):
        cdynamo.register_backend("eager")
    for name in ("no_such_backend", 3):
        with pytest.raises(cdynamo.exc.InvalidBackend):
            cdynamo.lookup_backend(name)


def test_entry_points_are_loaded_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "sample_plugin.py").write_text("def negating(gm, inputs): return lambda *a: [-y for y in gm(*a)]")
    info = tmp_path / "sample_plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: sample-plugin\nVersion: 1.0\n")
    points = "[torch_dynamo_backends]\nnegating = sample_plugin:negating\nbroken = sample_plugin:missing\n"
    (info / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    assert "negating" in cdynamo.list_backends() and "sample_plugin" not in sys.modules
    assert_close(cdynamo.compile(wave, backend="negating")(X), -wave(X))
    with pytest.raises(cdynamo.exc.InvalidBackend, match="missing"):
        cdynamo.compile(wave, backend="broken")


def test_backend_registered_with_pytorch_is_found():
    importlib.import_module("torch._dynamo").register_backend(doubling, name="from_a_library")
    assert "from_a_library" in cdynamo.list_backends()
    assert_close(cdynamo.compile(wave, backend="from_a_library")(X), wave(X) * 2)


@pytest.mark.parametrize("wrapped", [False, True])
def test_native_is_a_backend_like_any_other(wrapped):
    native = cdynamo.lookup_backend("native")
    assert_close(cdynamo.compile(wave, backend=(lambda *args: native(*args)) if wrapped else native)(X), wave(X))
    assert (1, (), "") in cdynamo._C.graph_summaries()


def test_released_pickles_find_the_eager_backend():
    assert pickle.loads(b"ccdynamo._backends\neager\n.") is cdynamo.lookup_backend("eager")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU(inplace=True))

    def forward(self, x, total):
        y = self.layers(x) * torch.tensor([1.0, 2, 3, 4])
        with torch.no_grad():
            total.add_(y.sum(0))
        return y.square().sum()


slow = pytest.mark.skipif("CDYNAMO_TEST_INDUCTOR" not in os.environ, reason="Inductor takes long to compile")


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=slow)])
def test_pytorchs_backends_train_as_eager_does(backend):
    def train(model, run):
        total, losses = torch.zeros(4), []
        for step in range(2):
            losses.append(run(torch.arange(15.0).reshape(5, 3).add(step).sin(), total))
            losses[-1].backward()
        return losses, total, [parameter.grad for parameter in model.parameters()], list(model.buffers())

    plain = Net()
    model = copy.deepcopy(plain)
    got = train(model, cdynamo.compile(model, backend=backend, fullgraph=True))
    assert "CompiledFunction" in got[0][0].grad_fn.name()
    assert_close(got, train(plain, plain), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"mode": "lite"}, "lite"),
        ({"options": {"epilogue-fusion": False}}, "epilogue-fusion"),
        ({"backend": "eager", "options": {"anything": 1}}, "anything"),
    ],
)
def test_setting_without_effect_is_logged(settings, word, caplog):
    with caplog.at_level(logging.INFO, "cdynamo"):
        assert_close(cdynamo.compile(wave, **settings)(X), wave(X))
    assert any(word in message and "ignored" in message for message in caplog.messages)


@pytest.mark.parametrize("backend", ["native", "inductor"])
@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"options": {"freezng": True}}, "nearest is 'freezing'"),
        ({"mode": "fast"}, "max-autotune"),
        ({"mode": "default", "options": {}}, "not both"),
    ],
)
def test_bad_setting_is_refused_at_once(backend, settings, text):
    with pytest.raises(RuntimeError, match=text):
        cdynamo.compile(wave, backend=backend, **settings)
