"""Functions compiled ahead of time run behind their guards, and load without their source."""

import io
import sys

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from cdynamo.exc import PackageError
from runtime.python.tests.testing.compare import CountingBackend
from runtime.python.tests.testing.source_modules import define_module

X = torch.tensor([0.5, -1.0, 2.0])

SOURCE = """
    import torch

    BIAS = torch.ones(3)
    LOG = []

    def helper(x):
        return torch.sin(x) + BIAS

    @torch.no_grad()
    def f(x, *, scale=2):
        LOG.append(scale)
        return helper(x) * scale
"""


def ahead(target, *args, **kwargs):
    return cdynamo.compile(target, fullgraph=True).aot_compile((args, kwargs))


def reloaded(compiled, directory, f_globals=None):
    compiled.save_compiled_function(directory / "function")
    cdynamo.reset()
    with open(directory / "function", "rb") as file:
        return cdynamo.load_compiled_function(file, f_globals=f_globals)


@pytest.fixture
def module(monkeypatch, tmp_path):
    return define_module(monkeypatch, tmp_path, "ahead", SOURCE)


def test_compiling_runs_nothing_and_caches_nothing(module):
    backend = CountingBackend()
    compiled = cdynamo.compile(module.f, fullgraph=True, backend=backend).aot_compile(((X,), {"scale": 3}))
    assert (module.LOG, backend.graphs, backend.runs, cdynamo.cache_entries(module.f)) == ([], 1, 0, [])
    assert_close(compiled(X * 2, scale=3), (torch.sin(X * 2) + 1) * 3)
    assert (module.LOG, backend.runs) == ([3], 1)


def test_failed_guard_raises_with_the_reason(module, tmp_path):
    compiled = ahead(module.helper, X)
    for function in (compiled, reloaded(compiled, tmp_path)):
        with pytest.raises(RuntimeError, match="x: dtype is float64"):
            function(X.double())
        with pytest.raises(TypeError):
            function(X, X)


def test_loaded_function_uses_the_live_globals_of_its_module(module, tmp_path):
    loaded = reloaded(ahead(module.f, X), tmp_path)
    module.BIAS = torch.zeros(3)
    assert_close(loaded(X), X.sin() * 2)
    assert module.LOG == [2]


def test_without_its_module_it_needs_only_the_state(module, tmp_path, monkeypatch):
    ahead(module.f, X).save_compiled_function(tmp_path / "function")
    monkeypatch.delitem(sys.modules, "ahead")
    (tmp_path / "ahead.py").unlink()
    with pytest.raises(RuntimeError, match="globals are missing: BIAS, LOG"):
        cdynamo.load_compiled_function(tmp_path / "function")
    given = {"BIAS": X, "LOG": []}
    loaded = cdynamo.load_compiled_function(tmp_path / "function", given)
    for function in (loaded, reloaded(loaded, tmp_path, given)):
        assert_close(function(X), (X.sin() + X) * 2)
    assert given == {"BIAS": X, "LOG": [2, 2]}


def test_copy_of_the_globals_reaches_helpers_too(module, tmp_path):
    loaded = reloaded(ahead(module.f, X), tmp_path, {**vars(module), "BIAS": X})
    assert_close(loaded(X), (X.sin() + X) * 2)


def test_changed_source_is_refused(module, tmp_path, monkeypatch):
    ahead(module.f, X).save_compiled_function(tmp_path / "function")
    define_module(monkeypatch, tmp_path, "ahead", SOURCE.replace("sin", "cos"))
    with pytest.raises(PackageError, match="source code of helper"):
        cdynamo.load_compiled_function(tmp_path / "function")


def test_closure_is_saved_with_the_function(tmp_path):
    layer, offset = torch.nn.Linear(3, 3), torch.randn(3)

    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    def f(x, n=3):
        return power(layer(x), n) + offset

    assert_close(reloaded(ahead(f, X), tmp_path)(X), f(X))


@pytest.mark.parametrize("part", [lambda model: model, lambda model: model.forward], ids=["module", "method"])
def test_instance_is_the_first_argument(tmp_path, part):
    model, other = (torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()) for _ in range(2))
    compiled = ahead(part(model), X)
    assert_close((compiled(X), compiled(other, X)), (model(X), other(X)))
    loaded = reloaded(compiled, tmp_path)
    assert_close(loaded(other, X), other(X))
    other[0].register_forward_hook(lambda *_: None)
    with pytest.raises(RuntimeError, match="_forward_hooks"):
        loaded(other, X)


def test_bad_requests_are_explained(module):
    with pytest.raises(RuntimeError, match="fullgraph=True"):
        cdynamo.compile(module.f).aot_compile(((X,), {}))
    with pytest.raises(TypeError, match=r"\(args, kwargs\)"):
        cdynamo.compile(module.f, fullgraph=True).aot_compile((X,))
    with pytest.raises(cdynamo.exc.Unsupported):
        ahead(lambda x: print(x.item()), X[0])
    with pytest.raises(cdynamo.exc.Unsupported, match="raises an exception"):
        ahead(module.helper, torch.ones(2))
    with pytest.raises(TypeError, match="binary"):
        cdynamo.load_compiled_function(io.StringIO(""))
