"""The `cdynamo` command, the progress line, and what an unsupported version is told."""

import os
import pty
import subprocess
import sys

import pytest
import torch

import cdynamo
from cdynamo._command import main
from runtime.python.tests.testing.processes import environment, python
from runtime.python.tests.testing.samples import X, wave

SCRIPT = """
import sys, torch, beside

@torch.compile
def f(x):
    y = x.sin()
    print("halfway")
    return y * beside.SCALE

for size in (2, 3):
    assert torch.equal(f(torch.zeros(size)), torch.zeros(size))
print(__name__, sys.argv[1:], sum(kernels for kernels, _, _ in sys.modules["cdynamo"]._C.graph_summaries()) > 0)
if sys.argv[1] == "exit":
    sys.exit(7)
raise KeyError("the end")
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/beside.py").write_text("SCALE = 2")
    (tmp_path / "project/script.py").write_text(SCRIPT)
    return tmp_path / "project/script.py"


def test_run_is_python_with_our_compiler(script):
    done = python("-m", "cdynamo", "run", script, "exit", "-m", "--help", "--", "x")
    assert done.stdout.splitlines() == ["halfway", "halfway", "__main__ ['exit', '-m', '--help', '--', 'x'] True"], (
        done.stderr
    )
    assert done.returncode == 7


def test_explain_reports_on_a_module_that_raises(script):
    done = python("-m", "cdynamo", "explain", "-m", "script", "raise", cwd=script.parent)
    assert done.returncode == 1
    assert (
        done.stderr.rstrip().endswith("KeyError: 'the end'")
        and "runpy" not in done.stderr
        and "_command" not in done.stderr
    )
    assert "4 graphs" in done.stdout and "`print` is written in C" in done.stdout and "Recompiled f: " in done.stdout
    page = (script.parent / "cdynamo-report.html").read_text()
    assert "y = x.sin()" in page and "Time per kernel" in page and "size at dimension 0 is 3" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["run"], "SCRIPT"),
        (["run", "missing.py"], "there is no script missing.py"),
        (["explain", "-o", "missing/report.html", __file__], "cannot be written"),
        (["cache", "purge"], "invalid choice"),
    ],
)
def test_bad_arguments_run_nothing(arguments, message, capsys):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == 2 and message in capsys.readouterr().err


def test_cache_lists_and_clears_only_its_own_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CDYNAMO_CACHE_DIR", str(tmp_path))
    with cdynamo.config.patch(caching_precompile=True):
        cdynamo.compile(wave)(X)
    others = {tmp_path / "notes.txt", tmp_path / "code/mine/main.py", tmp_path / "packages/mine.whl"}
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert main(["cache"]) == 0
    listing = capsys.readouterr().out
    assert f"{tmp_path}: 2 files" in listing and "packages: 1 file," in listing
    assert main(["cache", "clear"]) == 0
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == others


def test_doctor_describes_the_machine_and_fails_if_compiling_does(capsys, monkeypatch):
    monkeypatch.setenv("CDYNAMO_CPU_ISA", "portable")
    assert main(["doctor"]) == 0
    facts = dict(map(str.strip, line.split(":", 1)) for line in capsys.readouterr().out.splitlines())
    assert (facts["PyTorch"], facts["Vectors"], facts["Compiling"]) == (
        torch.__version__,
        "portable, 128 bits",
        "works",
    )
    assert facts["Threads"].startswith(str(torch.get_num_threads())) and facts["CUDA"]
    cdynamo.reset()
    monkeypatch.setenv("CDYNAMO_CPU_ISA", "abacus")
    assert main(["doctor"]) == 1
    assert "abacus" in capsys.readouterr().out


SLOW_BACKEND = """
import sys, time, torch, cdynamo

def slow(module, _):
    time.sleep(2.5)
    return module

def quick(x):
    return x + 1

def patient(x):
    return x + 2

cdynamo.compile(quick, backend="eager")(torch.ones(1))
cdynamo.compile(patient, backend=slow)(torch.ones(1))
"""


def test_a_long_compilation_shows_progress_only_on_a_terminal():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-W", "ignore", "-c", SLOW_BACKEND]
    on_terminal = subprocess.Popen(command, stderr=terminal, env=environment(TERM="xterm"))
    piped = python(*command[1:], TERM="xterm")
    assert (on_terminal.wait(), piped.returncode, piped.stdout, piped.stderr) == (0, 0, "", "")
    shown = os.read(screen, 1 << 16).decode()
    assert "generating code" in shown and "patient" in shown
    assert shown.endswith("\r\x1b[K") and "\n" not in shown
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("pretence", "message"),
    [
        ("sys.version_info = (3, 10, 0)", "needs CPython 3.11 to 3.14, with the GIL. This is CPython 3.10."),
        ("sys.version_info = (3, 15, 0)", "This is CPython 3.15."),
        ("sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "This is free-threaded CPython"),
        (
            "sys.modules['torch'] = types.SimpleNamespace(__version__='2.9.1+cpu')",
            "needs PyTorch 2.10 or later. This is 2.9.1",
        ),
        ("sys.modules['torch'] = None", "needs PyTorch 2.10 or later, which cannot be imported"),
    ],
)
def test_an_unsupported_version_is_named(pretence, message):
    done = python("-c", f"import platform, sys, sysconfig, types; {pretence}; import cdynamo")
    assert done.returncode == 1 and message in done.stderr.splitlines()[-1]
