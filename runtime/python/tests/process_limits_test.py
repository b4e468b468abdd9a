"""Deep recursion, long traces, threads, forks and the lifetime of inputs."""

import concurrent.futures
import functools
import gc
import logging
import os
import sys
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend, check, outcome, program

X = torch.arange(3.0)


def endless(x):
    return endless(x + 1)


def endless_with_breaks(x):
    sys.stdout.flush()
    return endless_with_breaks(x + 1) + 1


def endless_generator(x):
    yield from endless_generator(x + 1)


class Bottomless:
    def __getattr__(self, name):
        return self.other


class Loop(nn.Module):
    def forward(self, x):
        return self(x + 1)


RUNAWAYS = {
    "function": endless,
    "breaks": endless_with_breaks,
    "generator": lambda x: list(endless_generator(x)),
    "attribute": lambda x: x + Bottomless().value,
    "module": Loop(),
    "callback": lambda x: list(map(RUNAWAYS["callback"], [x])),
}


@pytest.mark.parametrize("runaway", RUNAWAYS.values(), ids=RUNAWAYS)
def test_runaway_recursion_is_a_recursion_error(runaway):
    with pytest.raises(RecursionError):
        cdynamo.compile(runaway, backend="eager")(X)


def test_runaway_recursion_through_the_wrapper():
    @cdynamo.compile(backend="eager")
    def f(x):
        return f(x + 1)

    with pytest.raises(RecursionError):
        f(X)


@pytest.mark.parametrize("kibibytes", [64, 256, 512])
def test_runaway_recursion_on_a_small_stack(kibibytes):
    previous = threading.stack_size(kibibytes << 10)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            errors = [pool.submit(cdynamo.compile(f), X).exception() for f in (endless, endless_with_breaks)]
    finally:
        threading.stack_size(previous)
    assert [type(error) for error in errors] == [RecursionError] * 2


@program(fullgraph=False, min_ops=0)
def test_recursion_goes_as_deep_as_in_eager(compile):
    def descend(x, n):
        return x if n == 0 else descend(x + 1, n - 1)

    previous = sys.getrecursionlimit()
    sys.setrecursionlimit(30_000)
    try:
        return compile(descend)(X, 20_000)
    finally:
        sys.setrecursionlimit(previous)


def nest(depth, wrap):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), None)


class Link:
    def __init__(self, inner):
        self.inner = inner


@pytest.mark.parametrize("wrap", [lambda v: (v,), lambda v: [v], Link], ids=["tuple", "list", "object"])
def test_deeply_nested_values(wrap):
    made = cdynamo.compile(lambda x: (x + 1, nest(50_000, wrap)))(X)[1]
    walked = cdynamo.compile(lambda x, value: (x + 1, value, value == value))(X, Link(made))
    assert walked[1].inner is made
    depth = 0
    while made is not None:
        made, depth = made.inner if wrap is Link else made[0], depth + 1
    assert depth == 50_000


@program(fullgraph=False, min_ops=0)
def test_values_that_contain_themselves(compile):
    first, second = [], []
    first.append(first)
    second.append(second)
    return compile(lambda a: repr(a))(first), type(outcome(compile(lambda a, b: a == b), first, second))


def count_up(x):
    total = 0
    for k in range(2_000_000):
        total += k
    return x + total


def test_trace_past_its_budget_runs_eagerly_with_a_reason(caplog):
    with caplog.at_level(logging.INFO, "cdynamo.graph_breaks"):
        assert_close(cdynamo.compile(count_up)(X), count_up(X))
    (message,) = caplog.messages
    assert "budget" in message


def test_trace_past_its_budget_is_an_error_under_fullgraph():
    with pytest.raises(cdynamo.exc.Unsupported, match="budget"):
        cdynamo.compile(count_up, fullgraph=True)(X)


@pytest.mark.parametrize("ops", [2_000, 20_000])
def test_long_graph_is_captured_whole(ops):
    def chain(x):
        for _ in range(ops // 2):
            x = (x + 1).sin()
        return x

    assert_close(cdynamo.compile(chain, fullgraph=True)(X), chain(X))
    ((kernels, aten_calls, fallback),) = cdynamo._C.graph_summaries()
    assert (kernels > 0, aten_calls, fallback) == (True, (), "")


def run_on_threads(work, count=4):
    barrier = threading.Barrier(count)
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda k: (barrier.wait(), work(k))[1], range(count)))


def test_threads_share_one_compilation():
    backend = CountingBackend()
    f = cdynamo.compile(lambda x: x * 2, backend=backend)
    assert_close(run_on_threads(lambda k: f(X + k)), [(X + k) * 2 for k in range(4)])
    assert backend.graphs == 1


def test_threads_run_one_plan_at_once():
    model, inputs = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)), torch.randn(4, 128, 64)
    compiled = cdynamo.compile(model.requires_grad_(False), fullgraph=True)
    for k, results in enumerate(run_on_threads(lambda k: [compiled(inputs[k]) for _ in range(20)])):
        assert_close(results, [model(inputs[k])] * 20)


def test_threads_break_and_reset_at_once():
    @cdynamo.compile
    def f(x):
        return x.sin() + 1 if x.sum() > 0 else x

    def work(k):
        return [(cdynamo.reset() if k == 0 else None, f(X))[1] for _ in range(10)]

    assert_close(run_on_threads(work), [[X.sin() + 1] * 10] * 4)


def test_other_threads_stay_eager():
    def elsewhere(x):
        return x.cos()

    backend = CountingBackend()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        result = cdynamo.compile(lambda x: pool.submit(elsewhere, x).result(), backend=backend)(X)
    assert_close(result, X.cos())
    assert backend.graphs == 0


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_child_runs_and_compiles():
    f, x = cdynamo.compile(lambda x: (x * 2).sum(1)), torch.ones(512, 512)
    f(x)
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(f(x).tolist() != [1024] * 512 or f(x[:2]).tolist() != [1024] * 2)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def breaks_in_the_middle(x, holder, layer):
    y = layer(x) + holder.inner
    sys.stdout.flush()
    return layer(y)


def raises(x, holder, layer):
    return layer(x) @ holder.inner[:2]


@pytest.mark.parametrize("backend", ["native", "eager"])
@pytest.mark.parametrize("function", [lambda x, holder, layer: layer(x) + holder.inner, breaks_in_the_middle, raises])
def test_no_input_or_result_is_kept_alive(function, backend):
    inputs = [torch.ones(3), Link(torch.ones(3)), nn.Linear(3, 3).requires_grad_(False)]
    result = outcome(cdynamo.compile(function, backend=backend), *inputs)
    watched = [*inputs, inputs[1].inner, inputs[2].weight, *([result] if torch.is_tensor(result) else [])]
    references = [weakref.ref(value) for value in watched]
    del inputs, result, watched
    gc.collect()
    assert [reference() for reference in references] == [None] * len(references)


@pytest.mark.parametrize("split", [False, True])
def test_calls_leak_no_references(split):
    @cdynamo.compile
    def f(x, holder, row):
        holder.inner = [x + 1, row]
        if split:
            sys.stdout.flush()
        return {"row": row, "closure": lambda: x}

    arguments = X.clone(), Link(None), [1]
    counts = []
    for _ in range(3):
        for _ in range(10):
            f(*arguments)
        counts.append([sys.getrefcount(argument) for argument in arguments])
    assert counts[1] == counts[2]


def test_function_and_its_entries_are_freed_together():
    scope = {"weight": torch.ones(3)}
    exec("def f(x):\n return x * weight", scope)
    cdynamo.compile(scope["f"])(X)
    references = [weakref.ref(scope["weight"]), weakref.ref(scope["f"].__code__)]
    del scope
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert cdynamo._C.graph_summaries() == ()


def test_compiled_parameters_can_be_swapped():
    def run(compile):
        layer = nn.Linear(3, 2).requires_grad_(False)
        f = compile(layer)
        first = f(X)
        torch.utils.swap_tensors(layer.weight, nn.Parameter(torch.ones(2, 3), requires_grad=False))
        return first, f(X)

    check(run)
