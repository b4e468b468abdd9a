"""The calls and marks that steer the tracer. Those that PyTorch has too are tested under both names."""

import functools
import gc
import importlib
import math
import threading
import weakref
import zlib

import numpy
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cdynamo
from cdynamo.exc import Unsupported
from runtime.python.tests.testing.compare import CountingBackend

X = torch.tensor([0.5, -1.0, 2.0])


@pytest.fixture(params=["cdynamo", "torch._dynamo"])
def dynamo(request):
    return importlib.import_module(request.param)


@pytest.fixture
def backend():
    return CountingBackend()


def whole(function):
    return cdynamo.compile(function, backend="eager", fullgraph=True)


def test_graph_break_splits_and_its_message_is_reported(dynamo, backend):
    def f(x, step):
        y = x.sin()
        dynamo.graph_break(msg=step)
        return y.cos()

    assert_close([cdynamo.compile(f, backend=backend)(X, step) for step in "ab"], [f(X, "")] * 2)
    assert backend.op_counts == [1, 1]
    with pytest.raises(Unsupported, match="marker-3"):
        whole(f)(X, "marker-3")


def test_skip_frame_skips_only_its_own_frame(dynamo, backend):
    def leaf(x):
        return x.exp().exp().exp()

    def skipped(x):
        x = x.sin()
        dynamo.skip_frame()
        return leaf(x).cos()

    def f(x):
        return skipped(x + 1) * 2 * 3

    assert_close(cdynamo.compile(f, backend=backend)(X), f(X))
    assert backend.op_counts == [1, 3, 2]
    with pytest.raises(Unsupported, match="skip_frame"):
        whole(skipped)(X)


def test_is_compiling_only_in_traced_code(dynamo):
    ask = cdynamo.disable(lambda: dynamo.is_compiling())
    assert whole(lambda x: (x + 1, dynamo.is_compiling()))(X)[1] is True
    assert cdynamo.compile(lambda: (ask(), dynamo.is_compiling()))() == (False, True)
    assert dynamo.is_compiling() is False


def test_error_on_graph_break_nests_and_outlives_a_permitted_break(dynamo, backend):
    def f(x, late):
        with dynamo.error_on_graph_break(True):
            x = x.sin()
            with dynamo.error_on_graph_break(False):
                dynamo.graph_break()
            x = x.cos()
            if late:
                dynamo.graph_break("late")
        dynamo.graph_break()
        return x + 1

    compiled = cdynamo.compile(f, backend=backend)
    for _ in range(2):
        assert_close(compiled(X, False), f(X, False))
    assert backend.op_counts == [1, 1, 1]
    with pytest.raises(Unsupported, match="late"):
        compiled(X, True)
    assert_close(compiled(X.double(), False), f(X.double(), False))  # The flag is as it was.


def test_error_on_graph_break_as_a_decorator(dynamo, backend):
    @dynamo.error_on_graph_break(False)
    def lenient(x):
        dynamo.graph_break()
        return x.sin()

    @dynamo.error_on_graph_break(True)
    def strict(x, breaks):
        x = lenient(x + 1)
        return x * x.sum().item() if breaks else x

    for compiled in (cdynamo.compile(strict, backend=backend), cdynamo.compile(lambda x, b: strict(x, b))):
        assert_close(compiled(X, False), (X + 1).sin())
        with pytest.raises(Unsupported):
            compiled(X, True)
    with pytest.raises(Unsupported), dynamo.error_on_graph_break(False):
        whole(lenient)(X)


@pytest.mark.parametrize("stop", ["graph_break", "skip_frame"])
def test_error_on_graph_break_around_a_call_that_is_cached(dynamo, stop):
    call = getattr(dynamo, stop)
    f = cdynamo.compile(lambda x: (x + 1, call())[0], backend="eager")
    assert_close(f(X), X + 1)
    with dynamo.error_on_graph_break(True), pytest.raises(Unsupported):
        f(X)
    assert_close(f(X), X + 1)


@pytest.mark.parametrize("fail", [lambda x: x @ x[:2], lambda x: {}["key"], lambda x: math.sqrt(-1)])
def test_error_on_graph_break_leaves_the_programs_exceptions_alone(fail):
    def f(x, journal):
        with cdynamo.error_on_graph_break(True):
            journal.append(x + 1)
            return fail(x)

    with pytest.raises(Exception) as eager:
        f(X, [])
    for flag in (False, True):
        journal = []
        with cdynamo.error_on_graph_break(flag), pytest.raises(Exception) as compiled:
            cdynamo.compile(f, backend="eager")(X, journal)
        assert compiled.type is eager.type and len(journal) == 1


def test_error_on_graph_break_belongs_to_its_thread():
    results = []
    f = cdynamo.compile(lambda x: (x + 1, cdynamo.graph_break())[0], backend="eager")
    thread = threading.Thread(target=lambda: results.append(f(X)))
    with cdynamo.error_on_graph_break(True):
        thread.start()
        thread.join()
    assert_close(results, [X + 1])


def test_allow_in_graph_ignores_breaks_and_keeps_effects(dynamo):
    journal, layer = [], nn.Linear(3, 3)

    def opaque(x):
        dynamo.graph_break()
        journal.append(1)
        return layer(x)

    assert dynamo.allow_in_graph([opaque]) == [opaque]
    f = whole(lambda x: opaque(x) + 1)
    assert_close([f(X), f(-X)], [layer(X) + 1, layer(-X) + 1])
    assert journal == [1, 1]


def test_allow_in_graph_runs_an_untraceable_body_on_stand_ins(dynamo, backend):
    @dynamo.allow_in_graph
    def opaque(x, name, *, shift):
        with threading.Lock():
            return x * (zlib.crc32(name.encode()) % 7), [x + shift]

    def f(x, name):
        return opaque(x.sin(), name, shift=x)

    compiled, leaf = cdynamo.compile(f, backend=backend, fullgraph=True), X.clone().requires_grad_()
    for call in ((X, "a"), (-X, "a"), (X, "b")):
        assert_close(compiled(*call), f(*call))
    assert backend.graphs == 2
    assert_close(*(torch.autograd.grad(g(leaf, "a")[1][0].sum(), leaf) for g in (compiled, f)))


def test_allow_in_graph_covers_a_function_class_and_disabled_callees(dynamo):
    disabled = dynamo.disable(lambda x: x * 2)

    @dynamo.allow_in_graph
    class Doubled(Tripled):
        @staticmethod
        def forward(ctx, x):
            return disabled(x)

    x = X.clone().requires_grad_()
    y = whole(lambda t: Doubled.apply(t))(x)
    assert_close((y, *torch.autograd.grad(y.sum(), x)), (X * 2, torch.full((3,), 3.0)))


class Tripled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 0

    @staticmethod
    def backward(ctx, grad):
        return grad * 3


@pytest.mark.parametrize("hazard", ["backward", "data", "outer tensor"])
def test_allowed_body_that_stand_ins_cannot_capture_is_a_break(hazard):
    total = torch.zeros(3)
    bodies = {
        "backward": Tripled.apply,
        "data": lambda x: x * x.tolist()[0],
        "outer tensor": lambda x: x + total.add_(1),
    }
    opaque = cdynamo.allow_in_graph(lambda x: bodies[hazard](x * zlib.crc32(b"", 1)))

    def run(compile):
        total.zero_()
        x = X.clone().requires_grad_()
        y = compile(lambda t: opaque(t).sum())(x)
        return y, torch.autograd.grad(y, x), total.clone()

    assert_close(run(cdynamo.compile), run(lambda f: f))
    with pytest.raises(Unsupported, match="crc32"):
        run(whole)


def test_disallow_in_graph_until_it_is_allowed_again(dynamo, backend):
    def f(x):
        return torch.hypot(x + 1, x) * 2

    dynamo.disallow_in_graph(torch.hypot)
    try:
        assert_close(cdynamo.compile(f, backend=backend)(X), f(X))
    finally:
        dynamo.allow_in_graph(torch.hypot)
    cdynamo.reset()
    cdynamo.compile(f, backend=backend)(X)
    assert backend.op_counts == [1, 1, 3]


def test_forbid_in_graph_raises_before_anything_runs(dynamo):
    journal = []
    forbidden = dynamo.forbid_in_graph(lambda x: x + 1)
    with pytest.raises(AssertionError, match="forbidden"):
        cdynamo.compile(lambda x: (journal.append(1), forbidden(x)))(X)
    assert not journal
    assert_close(forbidden(X), X + 1)


def test_substitute_in_graph(dynamo):
    def original(x, factor=2):
        return x * zlib.crc32(b"", factor)

    with pytest.raises(TypeError, match="mismatch"):
        dynamo.substitute_in_graph(original)(lambda other: other)

    @dynamo.substitute_in_graph(original)
    def stand_in(x, factor=2):
        return x * factor + 100

    assert_close(whole(lambda x: (original(x), stand_in(x, 3)))(X), (X * 2 + 100, X * 3 + 100))
    assert_close((original(X), stand_in(X)), (X * 2, X * 2))
    with pytest.raises(ValueError, match=r"already|Duplicate"):
        dynamo.substitute_in_graph(original)(lambda x, factor=2: x)


def test_substitute_for_a_c_function():
    cdynamo.substitute_in_graph(zlib.adler32, skip_signature_check=True)(lambda data: 1 + len(data))
    assert_close(whole(lambda x: x * zlib.adler32(b""))(X), X)


def test_assume_constant_result_is_called_once_across_restarts(dynamo):
    calls = []

    @dynamo.assume_constant_result
    def setting(x, key):
        calls.append(key)
        return {"scale": len(calls) + x.sum().item(), "shift": x + 1}

    def f(x, key):
        found = setting(x, key)
        y = x * found["scale"] + found["shift"]
        dynamo.graph_break()
        return y

    compiled = cdynamo.compile(f, backend="eager")
    assert_close([compiled(X, "a"), compiled(-X, "a")], [X * 2.5 + X + 1, -X * 2.5 + X + 1])
    compiled(X, "b")
    assert calls == ["a", "b"]


def test_assume_constant_result_sees_the_data_of_a_computed_tensor(dynamo):
    calls = []

    @dynamo.assume_constant_result
    def count_positive(x):
        calls.append(x)
        return int((x > 0).sum())

    def f(x):
        noise = torch.rand(3)
        return x.add_(2) * count_positive(x - 1.5) + noise

    torch.manual_seed(0)
    got = whole(f)(x := X.clone())
    assert_close((calls, x), ([X + 0.5], X + 2))
    torch.manual_seed(0)
    assert_close(got, f(X.clone()))


def test_assume_constant_result_of_a_method_belongs_to_its_object():
    class Scaled(nn.Module):
        def __init__(self, scale):
            super().__init__()
            self.scale = torch.tensor(scale)

        @cdynamo.assume_constant_result
        def factor(self):
            return self.scale.item()

        def forward(self, x):
            return x * self.factor()

    assert_close([whole(Scaled(scale))(X) for scale in (2.0, 3.0)], [X * 2, X * 3])


def test_directives_keep_no_function_alive_and_reject_other_objects():
    reference = weakref.ref(cdynamo.allow_in_graph(lambda: None))
    gc.collect()
    assert reference() is None
    for directive in (cdynamo.allow_in_graph, cdynamo.disallow_in_graph, cdynamo.forbid_in_graph):
        with pytest.raises(AssertionError, match="callable"):
            directive(3)


def test_disabled_function_shows_its_reason_and_a_copy_of_its_marks_is_traced(dynamo):
    disabled = dynamo.disable(lambda x: x + 1, reason="needs the network")
    with pytest.raises(Unsupported, match="needs the network"):
        whole(lambda x: disabled(x))(X)
    copy = functools.wraps(disabled)(lambda x: x * 2)
    assert_close(whole(lambda x: copy(x))(X), X * 2)


def mark_all(dynamo, x):
    dynamo.mark_dynamic(x, [0, 1], min=2, max=9)
    dynamo.maybe_mark_dynamic(x, 2)
    dynamo.mark_static_address(x, guard=True)
    return x + 1


def marks_of(x):
    ranges = {(one.dim, one.min, one.max) for one in x._dynamo_dynamic_range}
    return {**vars(x), "_dynamo_dynamic_range": ranges, "_has_dynamo_dim_marking": True}


def test_marks_are_pytorchs_in_eager_and_in_traced_code(dynamo):
    want, eager, traced = (torch.ones(2, 3, 4) for _ in range(3))
    mark_all(importlib.import_module("torch._dynamo"), want)
    mark_all(dynamo, eager)
    whole(lambda x: mark_all(dynamo, x))(traced)
    assert marks_of(eager) == marks_of(traced) == marks_of(want)
    dynamo.mark_static(eager)
    assert eager._dynamo_static_indices == {0, 1, 2}
    assert_close(whole(lambda x: (dynamo.mark_static(x, 0), x + 1)[1])(want), want + 1)


def test_marks_reject_bad_input():
    for call in (lambda: cdynamo.mark_static_address([]), lambda: cdynamo.mark_dynamic(X.clone(), "rows")):
        with pytest.raises(TypeError):
            call()
    with pytest.raises(ValueError, match="empty"):
        cdynamo.mark_dynamic(X.clone(), 0, min=4, max=2)


@pytest.mark.parametrize(
    ("settings", "graphs"),
    [
        ({}, (2, 2, 2)),
        ({"specialize_int": True}, (4, 2, 4)),
        ({"specialize_float": True}, (2, 4, 2)),
        ({"allow_unspec_int_on_nn_module": False}, (2, 2, 4)),
    ],
)
def test_settings_keep_numbers_constant(settings, graphs):
    ints, floats, attributes, module = CountingBackend(), CountingBackend(), CountingBackend(), nn.Module()
    with cdynamo.config.patch(settings):
        for module.step in range(2, 6):
            assert_close(cdynamo.compile(lambda x, n: x * n, backend=ints)(X, module.step), X * module.step)
            cdynamo.compile(lambda x, n: x * n, backend=floats)(X, module.step / 4)
            cdynamo.compile(lambda x, m: x * m.step, backend=attributes)(X, module)
    assert (ints.graphs, floats.graphs, attributes.graphs) == graphs


def test_trace_numpy_folds_arithmetic_on_constants():
    def f(x, scale):
        return x * (1 / numpy.sqrt(x.shape[0])) + int(numpy.prod(x.shape)) + numpy.float32(2) * x * numpy.log(scale)

    for scale in (2.0, numpy.float64(3), numpy.float64(4)):
        assert_close(whole(f)(X, scale), f(X, scale))
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        cdynamo.compile(f, backend="eager")(X, 0.0)
    cdynamo.reset()
    with cdynamo.config.patch(trace_numpy=False), pytest.raises(Unsupported, match="trace_numpy"):
        whole(f)(X, 2.0)


def test_a_frame_is_unsupported_after_100_restarts(backend):
    steps = [cdynamo.allow_in_graph(lambda x: x + zlib.crc32(b"", 3)) for _ in range(101)]

    def f(x, rounds):
        for step in steps[:rounds]:  # Finding that its body cannot be traced takes a restart.
            x = step(x)
        return x

    assert_close(whole(f)(X, 100), X + 300)
    with pytest.raises(Unsupported, match="100 times"):
        whole(f)(X, 101)
    assert_close(cdynamo.compile(f, backend=backend)(X, 101), X + 303)
    assert backend.graphs == 1  # That of the steps, which share their code.
