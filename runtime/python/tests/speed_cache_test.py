"""Machine code, and the winners of autotuning, are kept on disk."""

import pytest
import torch
from torch.testing import assert_close

import cdynamo

X = torch.randn(48, 64)


def layer(x):
    return (x @ x.T).softmax(-1)


@pytest.fixture
def files_after_compiling(tmp_path, monkeypatch):
    """A file that has been written again has another inode."""
    monkeypatch.setenv("CDYNAMO_CACHE_DIR", str(tmp_path))

    def compile_afresh(**settings):
        assert_close(cdynamo.compile(layer, **settings)(X), layer(X))
        cdynamo.reset()
        return {file: file.stat().st_ino for file in tmp_path.glob("code/*/*")}

    return compile_afresh


def test_a_warm_start_generates_nothing(files_after_compiling):
    cold = files_after_compiling()
    assert len(cold) == 2
    assert files_after_compiling() == cold


def test_damaged_code_is_generated_again(files_after_compiling):
    contents = {file: file.read_bytes() for file in files_after_compiling()}
    for file, content in contents.items():
        file.write_bytes(content[:-200] + bytes(200))
    assert {file: file.read_bytes() for file in files_after_compiling()} == contents


def test_another_instruction_set_has_code_of_its_own(files_after_compiling, monkeypatch):
    monkeypatch.setenv("CDYNAMO_CPU_ISA", "avx2")
    first = files_after_compiling()
    monkeypatch.setenv("CDYNAMO_CPU_ISA", "portable")
    assert len(files_after_compiling()) == 2 * len(first)


def test_a_limit_of_zero_keeps_nothing(files_after_compiling, monkeypatch):
    monkeypatch.setenv("CDYNAMO_CACHE_MB", "0")
    assert files_after_compiling() == {}


@pytest.mark.parametrize("settings", [{"mode": "max-autotune"}, {"options": {"max-autotune": True}}])
def test_autotuning_is_remembered(settings, files_after_compiling):
    tuned = files_after_compiling(**settings)
    assert [file.name.partition("-")[0] for file in tuned].count("tuning") == 1
    assert files_after_compiling(**settings) == tuned
