"""Neither calls nor cycles of compiling and resetting leave anything behind."""

import itertools

import pytest
import torch

import cdynamo
from oracle.leaks import programs
from oracle.leaks.usage import executable_bytes, find_leaks

# Each program with its numbers of calls and of cycles. Those that cost more get fewer.
PROGRAMS = [
    (programs.native, 10_000, 1_000),
    (programs.aten_call, 10_000, 100),
    (programs.autograd, 10_000, 200),
    (programs.side_effects, 10_000, 200),
    (programs.graph_breaks, 10_000, 100),
    (programs.failing_kernel, 2_000, 100),
    (programs.rejected_op, 2_000, 200),
    (programs.exceptions, 10_000, 200),
    (programs.module, 10_000, 60),
    (programs.user_backend, 10_000, 200),
    (programs.failing_backend, 200, 200),
    (programs.hooks, 10_000, 200),
    (programs.refused, 1_000, 200),
]
METRICS_KEPT = 64


@pytest.fixture(autouse=True, scope="module")
def _fill_bounded_records():
    for _ in range(METRICS_KEPT):
        programs.autograd().compile()()
        cdynamo.reset()


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    yield
    cdynamo.reset()


@pytest.mark.parametrize(("make", "calls"), [(make, calls) for make, calls, _ in PROGRAMS])
def test_calls_leak_nothing(make, calls):
    program = make()
    with program.context():
        assert find_leaks(program.compile(), count=calls, warm_up=100, watched=program.watched()) == {}


@pytest.mark.parametrize(("make", "cycles"), [(make, cycles) for make, _, cycles in PROGRAMS])
def test_compiling_and_resetting_leak_nothing(make, cycles):
    program = make()

    def cycle():
        with program.context():
            program.compile()()
        cdynamo.reset()

    assert find_leaks(cycle, count=cycles, warm_up=10, watched=program.watched()) == {}


def test_functions_that_come_and_go_leak_nothing_without_a_reset():
    numbers = itertools.count()
    x = torch.ones(4)

    def cycle():
        scope = {}
        exec(f"def f(x): return x + {next(numbers)}.5", scope)
        cdynamo.compile(scope["f"], fullgraph=True)(x)

    assert find_leaks(cycle, count=200, warm_up=10, watched={"x": x}) == {}


def test_generated_code_is_mapped_until_a_reset():
    call = programs.native().compile()
    before = executable_bytes()
    call()
    assert executable_bytes() > before
    cdynamo.reset()
    assert executable_bytes() == before
