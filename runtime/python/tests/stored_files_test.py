"""The envelope of stored files, and the samples that every later release must still read.

A new format version needs new samples, which this test makes if the environment names a directory for them:
`CDYNAMO_WRITE_SAMPLES=$PWD/runtime/python/tests/stored_samples/v3`. Never replace or remove the old ones.
"""

import errno
import os
import pickle
import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch

import cdynamo
from cdynamo._storage import container
from cdynamo.exc import PackageError, Unsupported
from cdynamo.package import CompilePackage, DiskDynamoStore
from runtime.python.tests.testing.observations import assert_same, facts_of
from runtime.python.tests.testing.source_modules import define_module

SAMPLES = Path(__file__).parent / "stored_samples"

IS_SAMPLES_PLATFORM = sys.version_info[:2] == (3, 12) and torch.__version__.startswith("2.13.")
pytestmark = pytest.mark.filterwarnings("ignore:a sample")


@pytest.fixture
def sample(monkeypatch, tmp_path):
    return define_module(monkeypatch, tmp_path, "sample", (SAMPLES / "source.txt").read_text())


def observe(sample, function):
    args = sample.arguments()
    return facts_of((function(*args), args), "result")


def save_package(sample, path):
    package = CompilePackage(sample.split)
    cdynamo.optimize("native", package=package)(sample.split)(*sample.arguments())
    DiskDynamoStore().save_package(package, path.parent)


def save_function(sample, path):
    cdynamo.compile(sample.whole, fullgraph=True).aot_compile((sample.arguments(), {})).save_compiled_function(path)


def save_sized(sample, path):
    with cdynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        compiled = cdynamo.compile(sample.sized, fullgraph=True, dynamic=True)
        compiled.aot_compile(((torch.linspace(-1, 1, 6),), {})).save_compiled_function(path)


def save_record(sample, path):
    with cdynamo.config.patch(replay_record_enabled=True, debug_dir_root="debug"), pytest.raises(Unsupported) as caught:
        cdynamo.compile(sample.split, fullgraph=True)(*sample.arguments())
    shutil.copyfile(caught.value.record_filename, path)


def use_package(sample, path):
    package, backends = DiskDynamoStore().load_package(sample.split, path.parent)
    package.install(backends)
    with cdynamo.set_stance("fail_on_recompile"):
        got = observe(sample, cdynamo.compile(sample.split))
    assert_same(got, observe(sample, sample.split))


def use_function(sample, path):
    assert_same(observe(sample, cdynamo.load_compiled_function(path)), observe(sample, sample.whole))


def use_sized(sample, path):
    x = torch.linspace(-1, 2, 11)
    assert_same(facts_of(cdynamo.load_compiled_function(path)(x), "result"), facts_of(sample.sized(x), "result"))


def use_record(_sample, path):
    with pytest.raises(Unsupported, match="the sample's break"):
        cdynamo.replay(path)


SAVERS = {"entry": save_package, "function": save_function, "record": save_record, "sized": save_sized}
USERS = {"entry": use_package, "function": use_function, "record": use_record, "sized": use_sized}
FIRST_VERSIONS = {"sized": 2}


@pytest.mark.parametrize("name", SAVERS)
def test_new_file_is_read(sample, tmp_path, name):
    directory = Path(os.environ.get("CDYNAMO_WRITE_SAMPLES", tmp_path))
    directory.mkdir(exist_ok=True)
    SAVERS[name](sample, directory / name)
    cdynamo.reset()
    USERS[name](sample, directory / name)


@pytest.mark.parametrize(
    ("name", "version"),
    [(name, version) for name in USERS for version in range(FIRST_VERSIONS.get(name, 1), container.FORMAT_VERSION + 1)],
)
@pytest.mark.skipif(not IS_SAMPLES_PLATFORM, reason="a file is for one Python and one PyTorch")
def test_sample_of_each_format_version_is_read(sample, name, version):
    USERS[name](sample, SAMPLES / f"v{version}" / name)


def fresh(sample, directory, name):
    SAVERS[name](sample, directory / name)
    cdynamo.reset()
    return (directory / name).read_bytes()


def flip(content, position):
    changed = bytearray(content)
    changed[position] ^= 1
    return bytes(changed)


def resealed(content, kind, monkeypatch, **changes):
    payload = container.unseal(kind, content)
    with monkeypatch.context() as patch:
        for name, value in changes.items():
            patch.setattr(container, name, value)
        return container.seal(kind, payload)


@pytest.mark.parametrize(
    ("name", "kind"), [("entry", "package"), ("function", "compiled function"), ("record", "replay record")]
)
def test_bad_file_is_refused_with_the_cause(sample, tmp_path, monkeypatch, name, kind):
    good = fresh(sample, tmp_path, name)
    payload = container.unseal(kind, good)
    cases = [
        *(("truncated", good[:size]) for size in (0, 5, 15, 60, len(good) // 2, len(good) - 1)),
        *(("corrupt", flip(good, position)) for position in (8, 12, 19, 30, len(good) // 2, -1)),
        ("checksum", good + b"\0"),
        ("not a cdynamo file", pickle.dumps({"kind": kind})),
        (f"not a {kind}", (SAMPLES / "v1" / ("record" if name == "entry" else "entry")).read_bytes()),
        ("format version 99", resealed(good, kind, monkeypatch, FORMAT_VERSION=99)),
        ("another Python, cpython-311", resealed(good, kind, monkeypatch, _python_identity=lambda: "cpython-311")),
        ("UnpicklingError|EOFError", container.seal(kind, payload[:-99])),
    ]
    if name != "record":
        cases.append(("PyTorch 1.0", resealed(good, kind, monkeypatch, _torch_identity=lambda: "1.0")))
    for cause, content in cases:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(PackageError, match=f"{name}: .*({cause})"):
            USERS[name](sample, tmp_path / name)
    assert cdynamo._C.graph_summaries() == ()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b"type_attribute", b"future_sources", "source `future_sources`"), (b"aten::mm", b"aten::zz", "aten::zz")],
)
def test_what_this_release_lacks_is_named(sample, tmp_path, old, new, cause):
    payload = container.unseal("package", fresh(sample, tmp_path, "entry"))
    (tmp_path / "entry").write_bytes(container.seal("package", payload.replace(old, new)))
    with pytest.raises(PackageError, match=cause):
        use_package(sample, tmp_path / "entry")
    assert cdynamo._C.graph_summaries() == ()


@pytest.mark.parametrize("name", ["entry", "function"])
def test_full_disk_leaves_the_old_file_and_no_other(sample, tmp_path, name):
    (tmp_path / "out").mkdir()
    path = tmp_path / "out" / name
    path.write_bytes(b"old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            SAVERS[name](sample, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")
