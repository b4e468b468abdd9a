"""Packages serve compilations without tracing, behind the guards that they had."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from cdynamo.exc import PackageError
from cdynamo.package import CompilePackage, DiskDynamoStore
from runtime.python.tests.testing import stored_programs
from runtime.python.tests.testing.source_modules import define_module

X = torch.tensor([0.5, -1.0, 2.0])

SOURCE = """
    import torch, cdynamo

    SCALE = 2
    activation = torch.sin

    class Options:
        __slots__ = ("shift",)

    def helper(x):
        return activation(x) * SCALE  # Scaled.

    def f(x, options):
        y = helper(x)
        cdynamo.graph_break()
        return y + options.shift

    def arguments():
        options = Options()
        options.shift = 1
        return torch.ones(3), options
"""


def save(target, path, *args, backend="native", **options):
    package = CompilePackage(target)
    cdynamo.optimize(backend, package=package, **options)(target)(*args)
    DiskDynamoStore().save_package(package, path)
    cdynamo.reset()


def install(target, path):
    package, backends = DiskDynamoStore().load_package(target, path)
    package.install(backends)
    return package


def serve(target, *args):
    with cdynamo.set_stance("fail_on_recompile"):
        return cdynamo.compile(target)(*args)


@pytest.fixture
def define(monkeypatch, tmp_path):
    """Saves the package of SOURCE, and gives a function that defines that module anew."""
    module = define_module(monkeypatch, tmp_path, "packaged", SOURCE)
    save(module.f, tmp_path, *module.arguments())
    return lambda source=SOURCE, name="packaged": define_module(monkeypatch, tmp_path, name, source)


@pytest.fixture(scope="module")
def fresh_process_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("packages")
    for name in stored_programs.PROGRAMS:
        stored_programs.save(name, directory)
    script = f"import {stored_programs.__name__} as programs; programs.load_all({str(directory)!r})"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(line.split(" ", 1) for line in done.stdout.splitlines())


@pytest.mark.parametrize("name", stored_programs.PROGRAMS)
def test_fresh_process_does_what_eager_does_without_tracing(name, fresh_process_report):
    assert fresh_process_report[name] == "compiled 0 frames"


def test_loaded_graphs_run_as_generated_code(define, tmp_path):
    module = define()
    install(module.f, tmp_path)
    assert_close(serve(module.f, *module.arguments()), module.f(*module.arguments()))
    assert cdynamo._C.graph_summaries() == ((1, (), ""), (1, (), ""))


def test_module_may_have_another_name_and_more_code(define, tmp_path):
    module = define(SOURCE + "\n    def unrelated(): pass\n", name="renamed")
    install(module.f, tmp_path)
    assert_close(serve(module.f, *module.arguments()), module.f(*module.arguments()))


@pytest.mark.parametrize(
    "change",
    [
        lambda module, x, options: (x.double(), options),
        lambda module, x, options: (torch.ones(6)[::2], options),
        lambda module, x, options: setattr(options, "shift", 2),
        lambda module, x, options: setattr(module, "SCALE", 3),
        lambda module, x, options: setattr(module, "activation", torch.cos),
        lambda module, x, options: setattr(module, "helper", lambda x: x),
        lambda module, x, options: torch.set_grad_enabled(False) and None,
    ],
)
@torch.enable_grad()
def test_loaded_guards_notice_changes(define, tmp_path, change):
    module = define()
    install(module.f, tmp_path)
    args = module.arguments()
    serve(module.f, *args)
    args = change(module, *args) or args
    with pytest.raises(RuntimeError, match="fail_on_recompile"):
        serve(module.f, *args)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("y + options", "y - options", "source code of f has changed"),
        ("* SCALE", "/ SCALE", "source code of helper .* has changed"),
        ("# Scaled.", "", "source code of helper .* has changed"),
        ('("shift",)', '("extra", "shift")', "source has changed: `Options`"),
        ("class Options:", "class Renamed:", "`Options` of packaged is missing"),
    ],
)
def test_changed_source_is_refused(define, tmp_path, old, new, cause):
    module = define(SOURCE.replace(old, new))
    with pytest.raises(PackageError, match=cause):
        install(module.f, tmp_path)
    assert not cdynamo.cache_entries(module.f)


def test_replaced_library_function_is_refused(define, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "sin", torch.cos)
    with pytest.raises(PackageError, match="`sin` was"):
        install(define().f, tmp_path)


def test_package_of_another_function_is_refused(define, tmp_path):
    module = define()
    with pytest.raises(PackageError, match="source of f, not of helper"):
        install(module.helper, tmp_path)
    with pytest.raises(PackageError, match="another function"):
        cdynamo.optimize("eager", package=CompilePackage(module.f))(module.helper)


def test_nothing_is_installed_if_a_graph_is_missing(define, tmp_path):
    module = define()
    package, backends = DiskDynamoStore().load_package(module.f, tmp_path)
    missing, _ = backends.popitem()
    with pytest.raises(PackageError, match=missing):
        package.install(backends)
    assert cdynamo._C.graph_summaries() == ()


def test_uninstall_removes_only_the_package(define, tmp_path):
    module = define()
    package = install(module.f, tmp_path)
    package.install(package.cached_backends)
    x, options = module.arguments()
    cdynamo.compile(module.f)(x.double(), options)
    assert len(cdynamo.cache_entries(module.f)) == 2
    package.uninstall()
    serve(module.f, x.double(), options)
    with pytest.raises(RuntimeError):
        serve(module.f, x, options)


def test_fullgraph_is_not_served_a_break(define, tmp_path):
    module = define()
    install(module.f, tmp_path)
    with pytest.raises(cdynamo.exc.Unsupported):
        cdynamo.compile(module.f, fullgraph=True)(*module.arguments())


def test_loaded_package_grows_and_is_saved_again(define, tmp_path):
    module = define()
    package = install(module.f, tmp_path)
    x, options = module.arguments()
    cdynamo.optimize("eager", package=package)(module.f)(x.double(), options)
    DiskDynamoStore().save_package(package, tmp_path)
    module = define()
    install(module.f, tmp_path)
    x, options = module.arguments()
    for value in (x, x.double()):
        assert_close(serve(module.f, value, options), module.f(value, options))


def scaled(x, options):
    return x * options.scale


def test_unsavable_guard_is_named(tmp_path):
    class Local:
        scale = 2

    with pytest.raises(PackageError, match=r"guard `type\(options\) is Local`.*cannot be imported"):
        save(scaled, tmp_path, X, Local())
    assert not list(tmp_path.iterdir())


def test_cached_backends_are_graphs_that_run():
    def f(x):
        return x.sin() + 1

    package = CompilePackage(None)
    cdynamo.optimize("eager", package=package)(f)(X)
    ((name, graph),) = package.cached_backends.items()
    assert_close(graph(X), (f(X),))
    with pytest.raises(TypeError, match="cached_backends"):
        DiskDynamoStore().record_eager_backend(name, f)


def test_graph_of_another_entry_is_refused(define, tmp_path):
    def f(x, y):
        return x + y

    other = CompilePackage(f)
    cdynamo.optimize("eager", package=other)(f)(X, X + 1)
    package, backends = DiskDynamoStore().load_package(define().f, tmp_path)
    with pytest.raises(PackageError, match="not the one"):
        package.install(dict.fromkeys(backends, *other.cached_backends.values()))


def test_filtered_guards_stay_dropped_and_the_rest_stay(define, tmp_path):
    module = define()
    save(module.helper, tmp_path, X, guard_filter_fn=lambda guards: [g.name not in ("x", "SCALE") for g in guards])
    install(module.helper, tmp_path)
    module.SCALE = 5
    assert_close(serve(module.helper, X), X.sin() * 2)
    assert_close(serve(module.helper, torch.ones(7)), module.helper(torch.ones(7)))
    module.activation = torch.cos
    with pytest.raises(RuntimeError, match="activation"):
        serve(module.helper, X)
