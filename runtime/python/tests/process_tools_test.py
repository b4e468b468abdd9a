"""Tracebacks, debuggers, coverage tools, profilers and Ctrl-C."""

import contextlib
import cProfile
import io
import pdb
import pstats
import signal
import sys
import traceback

import pytest
import torch

import cdynamo
from runtime.python.tests.testing.compare import check, outcome, program


def callee(x, index, split):
    y = x.sin()
    if split:
        print("split")
    if index is None:
        raise ValueError("no index")
    return y[index]


def caller(x, index, split):
    doubled = x * 2
    for _ in range(2):
        doubled = callee(doubled, index, split)
    return doubled + 1


X, GOOD = torch.ones(3), torch.arange(3)
OURS = (caller.__code__, callee.__code__)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("index", [None, 7, torch.tensor([7])], ids=["raise", "static", "kernel"])
def test_traceback_shows_the_users_frames(index, split):
    def run(compile):
        f = compile(caller)
        f(X, GOOD, split)
        frames = traceback.extract_tb(outcome(f, X, index, split).__traceback__)
        return [(frame.filename, frame.name, frame.line, frame.colno, frame.end_colno) for frame in frames]

    check(run, fullgraph=not split)


@program(fullgraph=False)
def test_post_mortem_sees_the_locals(compile):
    frames = traceback.walk_tb(outcome(compile(caller), X, None, True).__traceback__.tb_next)
    return [dict(frame.f_locals) for frame, _ in frames]


@contextlib.contextmanager
def lines_by_settrace():
    lines = []

    def trace(frame, event, _):
        if event == "line" and frame.f_code in OURS:
            lines.append(frame.f_lineno)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(previous)


@contextlib.contextmanager
def lines_by_monitoring():
    lines, monitoring, tool = [], sys.monitoring, sys.monitoring.COVERAGE_ID
    monitoring.use_tool_id(tool, "test")
    monitoring.register_callback(tool, monitoring.events.LINE, lambda code, line: code in OURS and lines.append(line))
    monitoring.set_events(tool, monitoring.events.LINE)
    try:
        yield lines
    finally:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("record", [lines_by_settrace, *[lines_by_monitoring] * hasattr(sys, "monitoring")])
def test_coverage_sees_the_lines_that_eager_runs(record, split):
    def run(compile):
        f = compile(caller)
        f(X, GOOD, split)
        with record() as lines:
            result = f(X, GOOD, split)
        return result, sorted(set(lines)), f(X, GOOD, split)

    check(run, fullgraph=not split)


def debugger(*commands):
    script = io.StringIO("\n".join([*commands, "continue", ""]))
    return pdb.Pdb(stdin=script, stdout=io.StringIO(), nosigint=True, readrc=False)


@program(fullgraph=False)
def test_debugger_started_inside_steps_and_changes_a_local(compile):
    session = debugger("p y.tolist()", "next", "p z.tolist()", "!scale = 5", "next")

    @compile
    def f(x):
        scale, y = 2, x + 1
        session.set_trace()
        z = y * 2
        z = z * scale
        return z + 1

    return f(X), session.stdout.getvalue()


@program()
def test_breakpoint_in_code_that_is_already_compiled(compile):
    f = compile(caller)
    f(X, GOOD, False)
    session = debugger(f"tbreak {__file__}:{callee.__code__.co_firstlineno + 2}", "continue", "p y.shape, split")
    return session.runcall(f, X, GOOD, False), "(torch.Size([3]), False)" in session.stdout.getvalue()


def test_profiler_sees_the_compiled_function_and_what_runs_at_a_break():
    with cProfile.Profile() as profile:
        result = cdynamo.compile(caller)(X, GOOD, True)
    calls = {name: row[1] for (_, _, name), row in pstats.Stats(profile).stats.items()}
    torch.testing.assert_close(result, caller(X, GOOD, False))
    assert calls["<built-in method builtins.print>"] == 2
    assert "caller" in calls


def spin_in_python(x):
    for _ in range(50_000_000):
        x = [x][0]


def spin_with_ops(x):
    for _ in range(300_000):
        x = x + 1


def spin_with_breaks(x):
    for _ in range(300_000):
        (x + 1).sum().item()


@pytest.mark.parametrize("spin", [spin_in_python, spin_with_ops, spin_with_breaks])
def test_interrupt_stops_a_long_loop(spin):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            cdynamo.compile(spin)(X)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    torch.testing.assert_close(cdynamo.compile(caller, fullgraph=True)(X, GOOD, False), caller(X, GOOD, False))


def test_interrupt_in_a_backend_is_not_wrapped():
    def backend(module, examples):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        cdynamo.compile(caller, backend=backend)(X, GOOD, False)
