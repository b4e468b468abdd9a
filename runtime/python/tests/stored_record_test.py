"""A compilation that fails leaves a record from which the failure can be reproduced."""

import sys
import threading
from pathlib import Path

import pytest
import torch

import cdynamo
from cdynamo.exc import BackendCompilerFailed, Unsupported
from runtime.python.tests.testing.source_modules import define_module

X = torch.tensor([0.5, -1.0, 2.0])

SOURCE = """
    import torch, cdynamo

    LIMIT = 2

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 3)

        def forward(self, x):
            if len(x) > LIMIT:
                cdynamo.graph_break(msg=f"{len(x)} is too long")
            return self.layer(x)

    def f(block, x, log, unread=None):
        log.append(1)
        return block(x.sin())
"""


@pytest.fixture(autouse=True)
def _record(tmp_path):
    with cdynamo.config.patch(replay_record_enabled=True, debug_dir_root=str(tmp_path / "debug")):
        yield


@pytest.fixture
def module(monkeypatch, tmp_path):
    return define_module(monkeypatch, tmp_path, "failing", SOURCE)


def failure(kind, target, *args, **options):
    with pytest.raises(kind) as caught:
        cdynamo.compile(target, **options)(*args)
    return caught.value


def test_replay_needs_nothing_but_the_record(module, monkeypatch, tmp_path):
    error = failure(Unsupported, module.f, module.Block(), X, [], threading.Lock(), fullgraph=True)
    monkeypatch.delitem(sys.modules, "failing")
    (tmp_path / "failing.py").unlink()
    with pytest.raises(Unsupported, match="3 is too long"):
        cdynamo.replay(error.record_filename)
    assert list((tmp_path / "debug").glob("*/*")) == [Path(error.record_filename)]


def test_failure_after_a_break_is_replayed_from_there():
    def f(x):
        y = x.sin()
        cdynamo.graph_break(msg="allowed")
        with cdynamo.error_on_graph_break(True):
            cdynamo.graph_break(msg="forbidden")
        return y

    with pytest.raises(Unsupported, match="forbidden"):
        cdynamo.replay(failure(Unsupported, f, X).record_filename)


def test_fault_of_a_backend_does_not_recur_with_the_eager_one(module):
    module.LIMIT = 5
    error = failure(BackendCompilerFailed, module.f, module.Block(), X, [], backend=lambda *_: 1 / 0)
    assert cdynamo.replay(error.record_filename) is None


def test_nothing_is_recorded_unless_asked(module, tmp_path):
    with cdynamo.config.patch(replay_record_enabled=False):
        error = failure(Unsupported, module.f, module.Block(), X, [], fullgraph=True)
    assert not hasattr(error, "record_filename") and not (tmp_path / "debug").exists()


def test_failure_to_record_does_not_hide_the_error(module, tmp_path, caplog):
    (tmp_path / "debug").write_text("not a directory")
    error = failure(Unsupported, module.f, module.Block(), X, [], fullgraph=True)
    assert not hasattr(error, "record_filename") and "cannot be recorded" in caplog.text


@pytest.mark.parametrize("wrap", [cdynamo.compile, cdynamo.export])
def test_op_that_rejects_its_inputs_is_recorded(wrap):
    def f(x, y):
        return x.sin() + y

    with pytest.raises(RuntimeError) as caught:
        wrap(f)(X, torch.ones(2))
    with pytest.raises(cdynamo.exc.TorchRuntimeError):
        cdynamo.replay(caught.value.record_filename)
