"""A seeded slice of op_db, the page of classes, and the runner itself."""

import itertools
import os
import random
import signal
from pathlib import Path

import pytest

from oracle.op_db import database, page, workers
from oracle.op_db.__main__ import main
from oracle.op_db.cases import VARIANTS, Case, Selection
from oracle.op_db.classification import Kind, classify
from oracle.op_db.trial import Outcome

PAGE = (Path(__file__).parents[2] / "docs/ops.md").read_text()
DOCUMENTED = page.parse(PAGE)


def run(selection, ops):
    outcomes = list(workers.outcomes(map(selection.cases, ops), jobs=1))
    assert [f"{outcome.case}: {outcome.failure}" for outcome in outcomes if outcome.failure] == []
    return outcomes


def test_the_page_lists_every_op_and_counts_them():
    assert list(DOCUMENTED) == [op for op in database.ops() if Selection(samples=1, others=0).cases(op)]
    assert page.render(DOCUMENTED) == PAGE
    assert sum(entry.kind == Kind.GENERATED for entry in DOCUMENTED.values()) >= 250


def test_a_few_cases_of_every_other_op_agree_with_eager_and_with_the_page():
    outcomes = run(Selection(samples=1, others=2), list(database.ops())[::2])
    assert {outcome.case.variant for outcome in outcomes} == set(VARIANTS)
    for op, entry in classify(outcomes).items():
        if DOCUMENTED[op].kind == Kind.GENERATED:
            assert entry.kind in (Kind.GENERATED, Kind.VIEW, Kind.UNTESTED), op


def test_all_samples_of_some_ops_give_the_class_on_the_page():
    selection = Selection(others=0, variants=("function",))
    shuffled = random.Random(0).sample(list(DOCUMENTED), len(DOCUMENTED))
    short = []
    for kind in Kind:
        members = (op for op in shuffled if DOCUMENTED[op].kind == kind and len(selection.cases(op)) <= 12)
        short += itertools.islice(members, 4)
    entries = classify(run(selection, short))
    assert entries == {op: DOCUMENTED[op] for op in short}
    assert {entry.kind for entry in entries.values()} >= set(Kind) - {Kind.UNTESTED}


def misbehave(case):
    if case.index == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    if case.index == 1:
        signal.pause()
    return Outcome(case, "" if 1 / (case.index - 2) else "unreachable")


def test_a_crash_a_hang_or_an_error_fails_one_case():
    cases = [Case("add", "float32", "function", index, 0) for index in range(4)]
    crash, hang, error, fine = (each.failure for each in workers.outcomes([cases], 2, misbehave, timeout=1))
    assert (crash, hang, fine) == ("the process died with SIGKILL", "it hangs", "")
    assert "ZeroDivisionError" in error


def test_the_command_filters_and_counts(capsys):
    assert main(["--op", "ab?", "--dtype", "int8", "--variant", "method", "inplace", "--others", "2"]) == 0
    assert main(["--case", "abs:float32:function:0:7"]) == 0
    assert capsys.readouterr().out == "2 passed, 0 failed\nGenerated code: 1 ops\n1 passed, 0 failed\n"


def test_the_command_reports_a_failure(capsys, monkeypatch):
    monkeypatch.setattr("oracle.op_db.trial.difference", lambda *_, **__: "planted")
    assert main(["--case", "abs:int8:method:0:0"]) == 1
    assert capsys.readouterr().out == "FAILED abs:int8:method:0:0: planted\n0 passed, 1 failed\n"


def test_the_command_updates_one_op_on_the_page(tmp_path):
    path = tmp_path / "ops.md"
    path.write_text(page.render(DOCUMENTED | {"abs": DOCUMENTED["sort"]}))
    assert main(["--op", "abs", "--others", "0", "--write", str(path)]) == 0
    assert path.read_text() == PAGE


@pytest.mark.parametrize(
    "arguments",
    [
        "--op nothing",
        "--dtype float3",
        "--samples -1",
        "--case abs",
        "--case abs:int8:method:99:0",
        "--write x --samples 1",
    ],
)
def test_the_command_rejects_bad_arguments(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
