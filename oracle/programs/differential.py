"""Runs a program in CPython and compiled, and requires that nothing it can observe tells the runs apart."""

import functools
import re
import sys
import types

import cdynamo
from oracle.campaign.subject import DISCARDED
from oracle.programs.history import Function, History, code_of
from oracle.programs.op_counts import EagerCount, GraphCount
from oracle.programs.snapshots import Fact, assert_same


def _leave_eager(function: Function) -> Function:
    return function


def _without_signed_zeros(facts: list[Fact]) -> list[Fact]:
    return [(path, re.sub(r"-(?=0\.0\b)", "", value)) for path, value in facts]


def _assert_same(got: list[Fact], want: list[Fact], name: str) -> None:
    # Which zero wins a tie in `clamp` or `maximum` depends on the kernel, in eager too.
    if name == "native" and got != want:
        got, want = _without_signed_zeros(got), _without_signed_zeros(want)
    assert_same(got, want, name)


def _mistakes_a_view_for_a_leaf(facts: list[Fact]) -> bool:
    """Autograd does so when a view has gained history through its base, until something reads its `grad_fn`."""
    refuses = any("a leaf Variable that requires grad is being used in an in-place" in value for _, value in facts)
    return refuses and not any("requires_grad=True is_leaf=True" in value for _, value in facts)


def _compare(code: types.CodeType, compiled: History, eager: History, *, name: str, fullgraph: bool) -> bool:
    """False if `fullgraph` refused a call. Those before it are still compared."""
    cdynamo.reset()
    try:
        compiled.run(code)
    except (cdynamo.exc.Unsupported, cdynamo.exc.FailOnRecompileLimitHit):
        if not fullgraph:
            raise
        _assert_same(compiled.facts, eager.facts[: len(compiled.facts)], name)
        return False
    _assert_same(compiled.facts, eager.facts, name)
    return True


def check(source: str, *, native: bool = False, fullgraph: bool = False) -> dict[str, int]:
    """Compares the history in `source` under an FX backend with eager, bit for bit, and returns tallies.

    Args:
        source: Module-level code; see `History`.
        native: Whether to compare the native backend too. That happens if no op rounds in eager.
        fullgraph: As for `cdynamo.compile`. A refusal ends the history, and is no failure.
    """
    try:
        code = code_of(source)
    except SyntaxError as error:
        if sys.version_info < (3, 12) and "f-string" in error.msg:  # There they cannot nest their quotes.
            return {DISCARDED: 1}
        raise
    eager = History(_leave_eager)
    eager.run(code)
    if _mistakes_a_view_for_a_leaf(eager.facts):
        return {DISCARDED: 1}
    # A dispatch mode changes the paths that some ops take, so the run that counts is not the reference.
    executed, captured = EagerCount(watch_rounding=native), GraphCount()
    History(_leave_eager, executed.next_call, observe=False).run(code)

    compile = functools.partial(cdynamo.compile, fullgraph=fullgraph)
    with_fx = History(functools.partial(compile, backend=captured), captured.next_call)
    accepted = _compare(code, with_fx, eager, name="FX", fullgraph=fullgraph)
    if executed.exact:
        _compare(code, History(compile), eager, name="native", fullgraph=fullgraph)
    return {
        "calls": eager.calls,
        "calls that raised": eager.raised,
        "histories cut short": int(eager.cut_short),
        "tensor ops": sum(executed.per_call),
        "captured ops": sum(map(min, executed.per_call, captured.per_call)),
        "native programs": int(executed.exact),
        "refused by fullgraph": int(not accepted),
    }
