"""What is not compiled: the skip rules, `disable`, `run` and stances."""

import collections
import copy
import logging
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend
from runtime.python.tests.testing.samples import X, by_label, compiled_names, split_wave, wave

Pair = collections.namedtuple("Pair", "first second")


def call_as_callee(function, *args):
    """Calls `function` from CPython, below compiled code."""
    eager = cdynamo.disable(lambda: function(*args), recursive=False)
    return cdynamo.compile(lambda: eager())()


class Optimizer(torch.optim.SGD):
    def __init__(self, weight):
        super().__init__([weight * 2], lr=1)


class Subclass(torch.Tensor):
    def __init__(self, data):
        self.doubled = data * 2


class Watched:
    def __setattr__(self, name, value):
        super().__setattr__(name, value + 1)


def first(values):
    return len(values)


def names_numpy(n):
    return n + np.pi


@pytest.mark.parametrize(
    "callee, args, reason",
    [
        (Optimizer, [X], "optimizer"),
        (Subclass, [X], "tensor subclass"),
        (setattr, [Watched(), "x", X], "attribute hook"),
        (Pair, [X, X], "named tuple"),
        (torch.fx.symbolic_trace(wave).forward, [X], "FX"),
        (torch.nn.functional.relu, [X], "skip list"),
        (first, [[1, {"k": (2,)}]], "no tensor"),
    ],
)
def test_a_skipped_callee_has_a_logged_reason_and_no_record(caplog, callee, args, reason):
    with caplog.at_level(logging.INFO, "cdynamo.dynamo"):
        call_as_callee(callee, *args)
    assert set(compiled_names()) == {"<lambda>"}
    assert any(message.count("Skipping") and reason in message for message in caplog.messages)


@pytest.mark.parametrize("value", [[0] * 100 + [{"k": (X,)}], [torch.nn.ReLU()], [np.ones(2)]])
def test_a_callee_that_holds_a_tensor_anywhere_is_tried(value):
    call_as_callee(first, value)
    assert "first" in compiled_names()


def test_a_callee_that_names_numpy_is_tried():
    call_as_callee(names_numpy, 1)
    assert "names_numpy" in compiled_names()


def test_nothing_compiles_under_a_dispatch_mode():
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **(kwargs or {}))

    f = cdynamo.compile(wave)
    with Watching():
        f(X)
    assert seen == [torch.ops.aten.sin.default, torch.ops.aten.add.Tensor] and not compiled_names()


def test_a_generator_as_the_top_frame_runs_eagerly(counting):
    def generator(x):
        yield x + 1

    assert_close(list(cdynamo.compile(generator, backend=counting)(X)), [X + 1])
    assert counting.graphs == 0


class Middle(torch.nn.Module):
    def forward(self, x):
        return wave(x).tanh()

    def method(self, x):
        return wave(x).tanh()


@pytest.mark.parametrize("disable", [cdynamo.disable, torch.compiler.disable])
@pytest.mark.parametrize("recursive", [True, False])
@pytest.mark.parametrize(
    "target", [Middle(), Middle().method, lambda x: wave(x).tanh()], ids=["module", "method", "plain"]
)
def test_disable_works_on_every_kind_of_callable(counting, disable, recursive, target):
    disabled = disable(target, recursive=recursive)
    f = cdynamo.compile(lambda x: disabled(x).exp(), backend=counting)
    assert_close([f(X), f(X)], [target(X).exp()] * 2)
    assert counting.op_counts == ([1] if recursive else [2, 1])


def test_disable_is_a_decorator_and_shows_its_reason():
    @cdynamo.disable(reason="it talks to a server")
    def quiet(x):
        """Kept."""
        return x + 1, cdynamo.is_compiling()

    assert (quiet.__name__, quiet.__doc__) == ("quiet", "Kept.")
    assert cdynamo.compile(lambda x: quiet(x))(X)[1] is False
    with pytest.raises(cdynamo.exc.Unsupported, match="it talks to a server"):
        cdynamo.compile(lambda x: quiet(x), fullgraph=True)(X)


def test_disable_takes_a_class(counting):
    @cdynamo.disable
    class Doubler(torch.nn.Module):
        def forward(self, x):
            return x * 2

    doubler = Doubler()
    assert_close(cdynamo.compile(lambda x: doubler(x).exp(), backend=counting)(X), (X * 2).exp())
    assert counting.op_counts == [1]


def test_a_disabled_module_can_be_copied():
    disabled = cdynamo.disable(torch.nn.Linear(3, 1))
    for clone in (copy.deepcopy(disabled), pickle.loads(pickle.dumps(disabled))):
        assert_close(clone(X), disabled(X))
        with pytest.raises(cdynamo.exc.Unsupported):
            cdynamo.compile(lambda x, clone=clone: clone(x), fullgraph=True)(X)


def test_the_outermost_of_compile_and_disable_decides(counting):
    cdynamo.disable(cdynamo.compile(wave, backend=counting))(X)
    assert counting.graphs == 0
    cdynamo.compile(cdynamo.disable(wave), backend=counting)(X)
    assert counting.graphs == 1 and cdynamo.cache_entries(wave)


def test_run_uses_any_backends_entries_and_never_compiles(counting):
    cdynamo.compile(split_wave, backend=counting)(X)
    for f in (cdynamo.run(split_wave), cdynamo.run()(lambda x: split_wave(x))):
        assert_close([f(X), f(X.double())], [X.sin().cos(), X.double().sin().cos()])
    assert (counting.graphs, counting.runs) == (2, 6)


def test_a_stance_is_a_call_a_block_or_a_decorator(counting):
    f = cdynamo.compile(wave, backend=counting)
    eagerly = cdynamo.set_stance("force_eager")(lambda: f(X))
    f(X), eagerly(), eagerly(), f(X)
    assert counting.runs == 2
    cdynamo.set_stance("force_eager")
    try:
        with cdynamo.set_stance("default"):
            f(X)
        f(X)
    finally:
        cdynamo.set_stance("default")
    assert counting.runs == 3


def test_a_forced_backend_replaces_the_callables_own(counting):
    forced, f = CountingBackend(), cdynamo.compile(wave, backend=counting)
    with cdynamo.set_stance("default", force_backend=forced):
        f(X), f(X)
    f(X)
    assert (forced.graphs, forced.runs, counting.runs) == (1, 2, 1)


@pytest.mark.parametrize("stance", ["eager_then_compile", "aot_eager_then_compile"])
def test_a_delaying_stance_learns_from_the_first_call(counting, stance):
    f = cdynamo.compile(lambda x, n: x * n, backend=counting)
    with cdynamo.set_stance(stance):
        assert_close(f(X, 2), X * 2)
        assert counting.graphs == 0
        assert_close([f(X, 3), f(X, 4)], [X * 3, X * 4])
    assert (counting.graphs, counting.runs) == (1, 2)


def test_fail_on_recompile_lets_frames_without_tensors_pass():
    plain = cdynamo.disable(lambda n: first([0] * n), recursive=False)
    f = cdynamo.compile(lambda x, n: by_label(x, "a" * plain(n)))
    f(X, 1)
    with cdynamo.set_stance("fail_on_recompile"):
        assert_close(f(X, 1), X + 1)
        with pytest.raises(RuntimeError, match="wave"):
            cdynamo.compile(wave)(X)


def test_a_wrong_stance_is_refused():
    with pytest.raises(RuntimeError, match="force_eager"):
        cdynamo.set_stance("eagerly")
    with pytest.raises(RuntimeError, match="force_backend"):
        cdynamo.set_stance("force_eager", force_backend="eager")


def test_a_lazy_module_is_initialised_and_then_compiled(counting):
    lazy = torch.nn.Sequential(torch.nn.LazyLinear(2), torch.nn.ReLU())
    compiled = cdynamo.compile(lazy, backend=counting)
    assert_close([compiled(X), compiled(X)], [lazy(X)] * 2)
    runs = counting.runs
    compiled(X)
    assert type(lazy[0]) is torch.nn.Linear and counting.runs == runs + 1
