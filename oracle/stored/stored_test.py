"""Damaged files are refused or loaded, and never crash the process or leave entries behind."""

import sys

import pytest
import torch

import cdynamo
from cdynamo.package import DiskDynamoStore
from oracle.stored import subject
from oracle.stored.damage import Copy, Drop, Put, Swap
from oracle.stored.files import FILES, File
from oracle.stored.trial import edited, refusal

pytestmark = pytest.mark.filterwarnings("ignore:a sample")

LAYERS, VIEWS, FLOW, BREAKS = (
    File("package", name) for name in ("layers", "views_and_writes", "control_flow", "breaks")
)
FUNCTION, RECORD = File("compiled function", "effects"), File("replay record", "stops_late")
NULL_AT = int(sys.version_info >= (3, 13))  # Below a call's arguments.
GRAPH = "body", "graphs", "graph0"
COND = *GRAPH, "calls", 2, "compound"


def test_random_damage():
    outcomes = [outcome for seed in range(320) for outcome in subject.run(subject.generate(seed).text)]
    assert min(map(outcomes.count, ("loaded", "refused bytes", "refused structure"))) > 20


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.kind} {file.sample}")
def test_file_survives_being_taken_apart(file):
    assert refusal(file, edited(file)) is None


@pytest.mark.parametrize("file", [LAYERS, VIEWS, FLOW, File("package", "rows")], ids=lambda file: file.sample)
def test_loaded_graph_gets_the_code_of_a_traced_one(file, tmp_path):
    def run():
        torch.manual_seed(0)
        return cdynamo.compile(file.function)(*file.arguments()), cdynamo._C.graph_summaries()

    (tmp_path / "entry").write_bytes(file.content())
    cdynamo.reset()
    expected, summaries = run()
    cdynamo.reset()
    package, backends = DiskDynamoStore().load_package(file.function, tmp_path)
    package.install(backends)
    with cdynamo.set_stance("fail_on_recompile"):
        got, loaded_summaries = run()
    torch.testing.assert_close(got, expected)
    assert loaded_summaries == summaries


@pytest.mark.parametrize(
    ("file", "edit", "cause"),
    [
        (LAYERS, Put((*GRAPH, "tensors", 0, "sizes", 1), "-1"), "out of range"),
        (LAYERS, Put((*GRAPH, "tensors", 0, "strides", 1), "2**62"), "out of range"),
        (LAYERS, Put((*GRAPH, "tensors", 2, "offset"), "-(2**63)"), "out of range"),
        (LAYERS, Drop((*GRAPH, "calls", 0)), "used before it is made"),
        (LAYERS, Drop((*GRAPH, "calls", -1)), "used before it is made"),
        (LAYERS, Copy((*GRAPH, "inputs", 1), (*GRAPH, "inputs", 0)), "made twice"),
        (LAYERS, Put((*GRAPH, "tensors", 1, "base"), "0"), "both an input and a view"),
        (LAYERS, Put((*GRAPH, "calls", 0, "values", "stride"), "endless_list()"), "nested too deeply"),
        (LAYERS, Drop(("body", "entries", 0, "guards", "conditions", 0, "arguments")), "condition"),
        (FLOW, Copy((*COND, "regions", 0, "graph"), GRAPH), "nested too deeply"),
        (FLOW, Drop((*COND, "regions", 1)), "cond do not fit"),
        (FLOW, Put((*COND, "regions", 0, "operands"), "[]"), "cond do not fit"),
        (BREAKS, Put(("body", "entries", 0, "resume", "null_stack"), "[]"), "stack does not fit"),
        (FUNCTION, Put(("body", "function"), "None"), "expected a function"),
        (FUNCTION, Put(("summary", "brought"), "['absent']"), "absent"),
        (
            RECORD,
            Swap(("body", "start", "null_stack", NULL_AT), ("body", "start", "null_stack", 2)),
            "stack does not fit",
        ),
        (RECORD, Put(("body", "values", 0), "1.5"), "do not fit the frame"),
    ],
)
def test_malformed_structure_is_refused_with_the_cause(file, edit, cause):
    assert cause in refusal(file, edited(file, edit))
