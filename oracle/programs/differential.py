"""Runs a program in CPython and compiled, and requires that nothing it can observe tells the runs apart."""

import types
from collections.abc import Callable
from typing import Any

import cdynamo
from oracle.programs.history import History, code_of
from oracle.programs.op_counts import EagerCount, GraphCount
from oracle.programs.snapshots import Fact, assert_same

Function = Callable[..., Any]


def _compare(code: types.CodeType, compile: Function, want: list[Fact], *, name: str, fullgraph: bool) -> bool:
    """False if `fullgraph` refused a call. Those before it are still compared."""
    cdynamo.reset()
    history, refused = History(compile), False
    try:
        history.run(code)
    except (cdynamo.exc.Unsupported, cdynamo.exc.FailOnRecompileLimitHit):
        if not fullgraph:
            raise
        refused = True
    assert_same(history.facts, want[: len(history.facts)] if refused else want, name)
    return not refused


def check(source: str, *, native: bool = False, fullgraph: bool = False) -> dict[str, int]:
    """Compares the history in `source` under an FX backend with eager, bit for bit, and returns tallies.

    Args:
        source: Module-level code; see `History`.
        native: Whether to compare the native backend too. That happens if no op rounds in eager.
        fullgraph: As for `cdynamo.compile`. A refusal ends the history, and is no failure.
    """
    code = code_of(source)
    eager = History(lambda function: function)
    eager.run(code)
    executed, captured = EagerCount(watch_rounding=native), GraphCount()
    History(executed.compile, observe=False).run(code)

    def with_fx(function: Function) -> Function:
        return captured.delimit(cdynamo.compile(function, backend=captured, fullgraph=fullgraph))

    def with_native(function: Function) -> Function:
        return cdynamo.compile(function, fullgraph=fullgraph)

    accepted = _compare(code, with_fx, eager.facts, name="FX", fullgraph=fullgraph)
    if executed.exact:
        _compare(code, with_native, eager.facts, name="native", fullgraph=fullgraph)
    return {
        "calls": eager.calls,
        "calls that raised": eager.raised,
        "tensor ops": sum(executed.per_call),
        "captured ops": sum(map(min, executed.per_call, captured.per_call)),
        "native programs": int(executed.exact),
        "refused by fullgraph": int(not accepted),
    }
