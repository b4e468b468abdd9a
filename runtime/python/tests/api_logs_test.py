"""`TORCH_LOGS`, `torch._logging.set_logs` and `TORCH_TRACE`."""

import inspect
import json
import logging
import os
import subprocess
import sys

import pytest
import torch

import cdynamo

X = torch.ones(3)


@pytest.fixture
def logs_of(capsys):
    """Gives what a run prints on stderr under the given keywords of `set_logs`."""

    def run(action, **request):
        if missing := request.keys() - inspect.signature(torch._logging.set_logs).parameters.keys():
            pytest.skip(f"this PyTorch cannot ask for {missing}")
        torch._logging.set_logs(**request)
        cdynamo.reset()
        action()
        return capsys.readouterr().err

    yield run
    torch._logging.set_logs()


def helper(x):
    return x.sin()


def probe(x, flavour, colour, journal):
    journal.append(1)
    y = helper(x) + len(flavour + colour)
    cdynamo.graph_break(msg="marker-17")
    return y


def compile_twice():
    f = cdynamo.compile(probe, backend="eager")
    f(X, "a", "red", []), f(X, "bb", "green", [])


@pytest.mark.parametrize(
    ("artifact", "texts"),
    [
        ("graph_breaks", ["[0/0]", "marker-17", "in probe", __file__]),
        ("recompiles", ["Recompiling probe", "0/0: ", "flavour"]),
        ("recompiles_verbose", ["flavour", "colour"]),
        ("guards", ["[0/0]", "flavour == 'a'", os.path.basename(__file__)]),
        ("graph", ["[0/0]", "call_function[target=torch.ops.aten.sin"]),
        ("graph_code", ["[0/0]", "def forward(", "aten.sin"]),
        ("graph_sizes", ["[0/0]", "[3]"]),
        ("bytecode", ["[0/0]", "original", "helper", "modified"]),
        ("trace_source", ["[0/0]", "journal.append(1)", "in helper: return x.sin()"]),
        ("trace_bytecode", ["[0/0]", "LOAD_FAST", "(flavour)"]),
        ("side_effects", ["[0/0]", "journal"]),
    ],
)
def test_artifact_shows_alone(artifact, texts, logs_of):
    output = logs_of(compile_twice, **{artifact: True})
    assert [text for text in texts if text not in output] == []
    assert {line.split()[0] for line in output.splitlines() if line.startswith("[")} == {f"[{artifact}]"}


def test_each_call_of_set_logs_replaces_the_last(logs_of):
    assert logs_of(compile_twice, graph_breaks=True).count("[0/0]") == 1
    assert logs_of(compile_twice, graph_breaks=True, dynamo=logging.INFO).count("[graph_breaks] [0/0]") == 1
    assert "marker-17" not in logs_of(compile_twice, recompiles=True)
    assert logs_of(compile_twice) == ""
    assert logging.getLogger("cdynamo.graph_breaks").propagate


@pytest.mark.parametrize("name", ["dynamo", "all"])
def test_level_of_dynamo_chooses_the_topics(name, logs_of):
    brief = logs_of(compile_twice, **{name: logging.INFO})
    assert "[dynamo] [0/0] probe" in brief and "[guards]" in brief and "[trace_source]" not in brief
    assert "[trace_source]" in logs_of(compile_twice, **{name: logging.DEBUG})


def test_ignored_setting_shows_under_dynamo(logs_of):
    output = logs_of(lambda: cdynamo.compile(helper, mode="lite"), dynamo=logging.INFO)
    assert "lite" in output and "ignored" in output


def test_users_own_level_survives_set_logs(logs_of, caplog):
    with caplog.at_level(logging.INFO, "cdynamo.recompiles"):
        logs_of(compile_twice, guards=True)
    assert "flavour" in caplog.text


def test_environment_variables(tmp_path):
    program = """
import sys, torch, cdynamo
def probe(x, flavour):
    y = x + len(flavour)
    cdynamo.graph_break(msg="marker-17")
    return y
f = cdynamo.compile(probe, backend="eager")
f(torch.ones(2), "a"), f(torch.ones(2), "bb")
assert "torch._dynamo" not in sys.modules
"""
    copy = tmp_path / "copy.log"
    settings = {"TORCH_LOGS": "graph_breaks", "TORCH_LOGS_OUT": str(copy), "TORCH_TRACE": str(tmp_path / "trace")}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "marker-17" in done.stderr and "marker-17" in copy.read_text()
    (trace,) = (tmp_path / "trace").iterdir()
    lines = trace.read_text().splitlines()
    records = [json.loads(line.partition("] ")[2]) for line in lines if not line.startswith("\t")]
    first = [record for record in records if record.get("frame_compile_id") == 0]
    assert {"dynamo_start", "dynamo_output_graph", "compilation_metrics"} <= {key for r in first for key in r}
    names = {record["artifact"]["name"] for record in records if "artifact" in record}
    assert {"dynamo_graph_break_reason", "recompile_reasons"} <= names
