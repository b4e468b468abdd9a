"""Compares a graph of ATen calls, compiled, with eager."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch

import cdynamo
from cdynamo import _C
from oracle.campaign.subject import DISCARDED
from oracle.ops import eager, gradients, intervals
from oracle.ops.eager import Call, Graph
from oracle.ops.observation import BACKWARD_ERROR, Inputs, Observation, are_identical, observe
from oracle.ops.reference import Reference


@contextlib.contextmanager
def _settings(variables: dict[str, str], threads: int) -> Iterator[None]:
    former_variables, former_threads = {name: os.environ.get(name, "") for name in variables}, torch.get_num_threads()
    os.environ.update(variables)
    if threads != former_threads:
        torch.set_num_threads(threads)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        cdynamo.reset()
        os.environ.update(former_variables)
        if threads != former_threads:
            torch.set_num_threads(former_threads)


def _may_race(error: str, other: str) -> bool:
    """A kernel reports the bad element that any of its threads meets first."""
    return torch.get_num_threads() > 1 and error.partition(":")[0] == other.partition(":")[0]


def _is_known_difference(error: object, eager_error: object, graph: Graph, inputs: Inputs) -> bool:
    """Whether two errors of a backward pass differ as docs/training.md says that they may."""
    if "output with shape" in str(eager_error) or "expected scalar type" in str(eager_error):
        return not error
    if error and eager_error:  # Which of several comes first depends on how the work is divided among nodes.
        return error != eager_error
    return not error and "one of the variables needed" in str(eager_error) and gradients.ignore_writes(graph, inputs)


def judge(got: Observation, graph: Graph, inputs: Inputs) -> None:
    """Raises an AssertionError unless `got` is what a correct compilation of `graph` may do."""
    reference = Reference()
    want = observe(eager.with_hook(graph, reference.call), inputs)
    if got.error != want.error and reference.may_diverge:
        raise eager.Undefined
    if got.error != want.error and _may_race(got.error, want.error):
        raise eager.Undefined
    assert got.error == want.error, f"raised {got.error or 'nothing'}, but eager raised {want.error or 'nothing'}"
    if _is_known_difference(got.facts[BACKWARD_ERROR], want.facts[BACKWARD_ERROR], graph, inputs):
        raise eager.Undefined
    for subject, fact in want.facts.items():
        if (subject == "the random state" and reference.may_diverge) or ("offset" in subject and reference.kept_offset):
            continue
        if want.error and subject.endswith("version") and fact and got.facts[subject]:
            continue  # A run that fails is made again, and autograd asks only whether a version has moved.
        assert got.facts[subject] == fact, f"{subject} is {got.facts[subject]}, but in eager {fact}"
    for name, tensor in want.data.items():
        rows = reference.read(tensor)
        wrong = (~intervals.contains(rows, got.data[name])).nonzero()
        if len(wrong):
            at = tuple(wrong[0].tolist())
            raise AssertionError(
                f"{name} is wrong in {len(wrong)} of {tensor.numel()} elements. At {list(at)} it is "
                f"{got.data[name][at].item()!r}, not {intervals.describe(rows[at])}; eager gives {tensor[at].item()!r}"
            )


def _count_ops(calls: list[Call], finished_compiled: bool) -> dict[str, int]:
    """Ends the profile, and says how the calls ran while it was on."""
    launches = _C.take_profile()
    summaries = _C.graph_summaries()
    views = sum(call.op.is_view for call in calls)
    if not finished_compiled or len(summaries) > 1 or (not summaries and len(calls) > views):
        return {"ops run eagerly": len(calls)}
    kernels, aten_calls, fallback = summaries[0] if summaries else (0, (), "")
    if fallback or (kernels and not any(seconds for _, _, seconds in launches)):
        return {"views": views, "ops run by ATen": len(calls) - views}
    return {"views": views, "ops run by ATen": len(aten_calls), "ops generated": len(calls) - views - len(aten_calls)}


def _tally_and_judge(runs: list[Observation], want: Observation, graph: Graph, inputs: Inputs) -> dict[str, int]:
    tallies = {"graphs with gradients": 1} if want.gradients else {}
    for k, got in enumerate(runs):
        if not any(are_identical(got, other) for other in [want, *runs[:k]]):
            tallies["graphs judged by intervals"] = 1
            judge(got, graph, inputs)
        gradients.judge(got, want, graph, inputs)
    return tallies


def _compare(graph: Graph, inputs: Inputs, larger: Inputs | None, dynamic: bool) -> dict[str, int]:
    calls: list[Call] = []

    def note(call: Call) -> Any:
        calls.append(call)
        return eager.run_if_defined(call)

    # `is_compiling()` is false if the compiled graph gave up and the frame ran again in eager.
    def frame(*arguments: torch.Tensor) -> Any:
        return graph(*arguments), cdynamo.is_compiling()

    compiled = cdynamo.compile(frame, dynamic=dynamic or None)
    finished_compiled = False

    def run(*arguments: torch.Tensor) -> Any:
        nonlocal finished_compiled
        outputs, finished_compiled = compiled(*arguments)
        return outputs

    want = observe(eager.with_hook(graph, note), inputs)
    first = observe(run, inputs)
    _C.start_profile()
    second = observe(run, inputs, flush_with_end=False)
    tallies = _count_ops(calls, finished_compiled)
    if want.error:
        tallies = {"graphs that raise": 1}
    tallies |= _tally_and_judge([first, second], want, graph, inputs)
    if larger is not None:
        want = observe(eager.with_hook(graph, eager.run_if_defined), larger)
        entries = len(cdynamo.cache_entries(frame))
        tallies |= _tally_and_judge([observe(run, larger)], want, graph, larger)
        is_reused = len(cdynamo.cache_entries(frame)) == entries
        tallies["graphs reused at other sizes" if is_reused else "graphs captured again at other sizes"] = 1
    return tallies


def check(
    graph: Graph,
    inputs: Inputs,
    larger: Inputs | None = None,
    *,
    dynamic: bool = False,
    isa: str = "",
    threads: int = 1,
    guard_pages: str = "",
) -> dict[str, int]:
    """Raises an AssertionError that describes the first difference, and otherwise says how the ops ran.

    `graph` calls ops through its global `aten`. `inputs` makes its arguments from a `memory.Memories`. The compiled
    graph runs twice, with an inaccessible page first after each storage and then before it. Then it runs on
    `larger`, if given. Each run ends with a backward pass, if an output requires gradients.
    """
    with _settings({"CDYNAMO_CPU_ISA": isa, "CDYNAMO_GUARD_PAGES": guard_pages}, threads):
        try:
            return _compare(graph, inputs, larger, dynamic)
        except eager.Undefined:
            return {DISCARDED: 1}
