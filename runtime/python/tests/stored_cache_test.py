"""`config.caching_precompile` saves and loads by itself, and a cache that fails is only a miss."""

import functools
import gc
import stat
import weakref

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend

X = torch.tensor([0.5, -1.0, 2.0])


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CDYNAMO_CACHE_DIR", str(tmp_path / "cache"))
    with cdynamo.config.patch(caching_precompile=True):
        yield tmp_path / "cache"


def f(x, options=None):
    y = x.sin()
    cdynamo.graph_break()
    return y * (2 if options is None else options.scale)


def compilations_after_reset(target, *args, **options):
    cdynamo.reset()
    started = []
    cdynamo.on_compile_start(started.append)
    assert_close(cdynamo.compile(target, **options)(*args), target(*args))
    return len(started)


def test_each_compilation_is_kept():
    assert [compilations_after_reset(f, x) for x in (X, X, X.double(), X, X.double())] == [2, 0, 2, 0, 0]


def test_wrapping_again_installs_nothing_twice():
    compilations_after_reset(f, X)
    for _ in range(2):
        cdynamo.compile(f)(X)
    assert len(cdynamo.cache_entries(f)) == 1


def test_backend_compiles_the_loaded_graphs():
    compilations_after_reset(f, X, backend=CountingBackend())
    backend = CountingBackend()
    assert compilations_after_reset(f, X, backend=backend) == 0
    assert (backend.graphs, backend.runs) == (2, 2)


def test_module_is_cached_and_not_kept_alive():
    assert compilations_after_reset(torch.nn.Linear(3, 2), X) == 1
    model = torch.nn.Linear(3, 2)
    assert compilations_after_reset(model, X) == 0
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_cache_is_private_and_defaults_to_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("CDYNAMO_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compilations_after_reset(f, X)
    (file,) = (tmp_path / "cdynamo" / "packages").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, *file.parents[:2])] == [0o600, 0o700, 0o700]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda file: file.write_bytes(file.read_bytes()[:-9]), "truncated"), (lambda file: file.chmod(0o666), "write")],
)
def test_bad_file_is_a_logged_miss_and_is_replaced(cache, caplog, spoil, cause):
    compilations_after_reset(f, X)
    spoil(*(cache / "packages").iterdir())
    assert [compilations_after_reset(f, X) for _ in range(2)] == [2, 0]
    assert cause in caplog.text


def test_unsavable_entry_is_left_out(caplog):
    class Local:
        scale = 3

    compilations_after_reset(f, X)
    assert compilations_after_reset(f, X, Local()) == 1
    assert "type(options)" in caplog.text
    assert compilations_after_reset(f, X) == 0


def test_unwritable_cache_is_logged(cache, caplog):
    cache.write_text("not a directory")
    assert compilations_after_reset(f, X) == 2
    assert "cannot be written" in caplog.text


SCALE = 2


def scaled(x):
    return x.sin() * SCALE


def ignoring(name):
    return lambda guards: [guard.name != name for guard in guards]


def keep(name, guards):
    return [guard.name != name for guard in guards]


def filtered(guard_filter_fn):
    cdynamo.reset()
    return cdynamo.optimize("native", guard_filter_fn=guard_filter_fn)(scaled)


def test_filtered_entry_is_loaded_and_stays_safe(monkeypatch):
    def only_the_rest(guards):
        return [guard.name not in ("x", "SCALE") for guard in guards]

    filtered(only_the_rest)(X)
    monkeypatch.setitem(globals(), "SCALE", 5)
    compiled = filtered(only_the_rest)
    with cdynamo.set_stance("fail_on_recompile"):
        assert_close(compiled(X), X.sin() * 2)
        for other in (torch.ones(7), X.double(), torch.ones(1).expand(3)):
            assert_close(compiled(other), scaled(other))
        with pytest.raises(AttributeError, match="sin"):
            compiled("no tensor")
    assert_close(cdynamo.compile(scaled)(X), X.sin() * 5)


@pytest.mark.parametrize(
    ("drops", "keeps"),
    [
        (lambda guards: [guard.name != "SCALE" for guard in guards], None),
        (lambda guards: [guard.name != "SCALE" for guard in guards], lambda guards: [True for _ in guards]),
        (ignoring("SCALE"), ignoring("other")),
        (functools.partial(keep, "SCALE"), functools.partial(keep, "other")),
    ],
    ids=["no filter", "lambdas", "closures", "partials"],
)
def test_filtered_entry_serves_no_other_filter(monkeypatch, drops, keeps):
    filtered(drops)(X)
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert_close(filtered(keeps)(X), X.sin() * 5)
