"""`fullgraph_capture` and the function that it builds."""

import collections
import dataclasses
import functools
import inspect
import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cdynamo
from cdynamo import exc
from cdynamo.convert_frame import fullgraph_capture
from runtime.python.tests.testing.observations import assert_same, facts_of

X = torch.arange(4.0)
WEIGHT = torch.full((4,), 2.0)
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(slots=True)
class Record:
    value: torch.Tensor
    mapping: object = None


class Shouting(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key.upper(), value)


def logs(x, log):
    log.append(x.shape[0])
    return x * WEIGHT


def test_nothing_is_run_or_cached():
    log = []
    captured = fullgraph_capture(logs, (X, log))
    assert not log and not cdynamo.cache_entries(logs)
    given = captured.backend_input
    assert_close(given.graph_module(*given.example_inputs), (X * 2,))
    examples = [node.meta["example_value"] for node in given.graph_module.graph.nodes if node.op != "output"]
    assert len(examples) == 3 and all(e.fake_mode is given.fake_mode and e.device.type == "cpu" for e in examples)
    assert captured.graph_capture_output.traced_code == [logs.__code__]


def swaps(x, record):
    record.value, old = x + 1, record.value
    return Record(old, record.mapping), Pair(old, [x, {"k": record}])


def edits(x, table):
    table["k"] = x.sin()
    del table["gone"]
    return table


def signature(a, /, b=2, *_output, _function, c=3, **_compiled_fn):
    return a * b + _output[0] + _function + c + _compiled_fn["d"]


def closure(x):
    total = x.sum()
    return (lambda: total)()


@pytest.mark.parametrize(
    ("f", "make"),
    [
        (logs, lambda x: ((x, [0]), {})),
        (swaps, lambda x: ((x, Record(x * 2, x * 3)), {})),
        (edits, lambda x: ((x, Shouting(gone=1)), {})),
        (edits, lambda x: ((x, collections.OrderedDict(gone=1)), {})),
        (signature, lambda x: ((x, 5, x + 1), {"_function": x + 2, "d": x + 3})),
        (closure, lambda x: ((), {"x": x})),
        (lambda items: next(items) + 1, lambda x: ((iter([x]),), {})),
        (lambda view: sum(view), lambda x: (({"a": x, "b": x + 1}.values(),), {})),
        (lambda queue: queue[0] + 1, lambda x: ((collections.deque([x]),), {})),
        (lambda x: x.add_(1), lambda x: ((x,), {})),
        (lambda x: torch.cond(x.sum() > 9, torch.sin, torch.cos, (x,)), lambda x: ((x,), {})),
        (lambda x, g: (g.random(), g.random(), x * g.random())[1:], lambda x: ((x, random.Random(1)), {})),
        (functools.partial(torch.add, alpha=2), lambda x: ((x, x + 1), {})),
    ],
)
def test_the_forward_function_does_what_the_original_does(f, make):
    forward = fullgraph_capture(f, *make(X.clone())).forward_callable()

    def observe(function):
        args, kwargs = make(X + 5)
        result = function(*args, **kwargs)
        return facts_of([result, [a for a in args if isinstance(a, list | dict | Record | torch.Tensor)]], "result")

    assert_same(observe(forward), observe(f))


def test_the_forward_function_has_the_signature_and_checks_no_guards():
    forward = fullgraph_capture(signature, (X, 5, X + 1), {"_function": X + 2, "d": X + 3}).forward_callable()
    assert inspect.signature(forward) == inspect.signature(signature)
    one = torch.ones(7, dtype=torch.float64)
    assert_close(forward(one, 100, one, _function=one, d=one), one * 11)


def test_the_graph_and_the_globals_can_be_replaced():
    captured = fullgraph_capture(logs, (X, []))
    assert_close(captured.forward_callable(compiled_fn=lambda a, b: (a + b,))(X, []), X + 2)
    assert_close(captured.forward_callable(extra_globals={"WEIGHT": X})(X, []), X * X)


def test_the_source_can_be_read():
    forward = fullgraph_capture(logs, (X, [])).forward_callable(use_python_codegen=True)
    source, log = inspect.getsource(forward), []
    assert source.startswith("def forward(x, log):") and "'WEIGHT'" in source
    assert_close(forward(X, log), X * 2)
    assert log == [4]


def test_a_value_of_the_wrong_type_is_an_error():
    forward = fullgraph_capture(lambda items: next(items) + 1, (iter([X]),)).forward_callable()
    with pytest.raises(TypeError):
        forward(object())


@pytest.mark.parametrize("hooked", [False, True])
def test_a_module_is_captured_with_its_hooks(hooked):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    if hooked:
        model.register_forward_pre_hook(lambda _, args: (args[0] + 1,))
        model.register_forward_hook(lambda _, args, result: result * 3)
    captured = fullgraph_capture(model, (X,))
    assert len(captured.backend_input.example_inputs) == 3
    model[0].weight = nn.Parameter(torch.eye(4))
    assert_close(captured.forward_callable()(model, X), model(X))
    assert_close(captured.forward_callable()(X), model(X))


def test_a_call_without_ops_has_no_backend_input():
    captured = fullgraph_capture(lambda x, n: (x, x.shape[0] + n), (X, 1))
    assert captured.backend_input is None
    other = X + 1
    assert captured.forward_callable()(other, 1) == (other, 5)


def test_the_guards_can_be_built():
    guard = fullgraph_capture(logs, (X, [])).graph_capture_output.build_guards(logs.__code__).guard_manager
    assert guard.check({"x": X + 1, "log": []})
    assert not guard.check({"x": X[:2], "log": []}) and not guard.check({"x": X, "log": None})


def test_autocast_is_in_the_graph():
    def f(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    with torch.autocast("cpu"):
        assert fullgraph_capture(f, (torch.eye(2),)).forward_callable()(torch.eye(2)).dtype is torch.float32


def raises(x):
    raise KeyError(x.shape)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x if x.sum() > 0 else -x, exc.Unsupported),
        (raises, exc.Unsupported),
        (lambda x: (yield x), exc.Unsupported),
        (lambda x: x + torch.ones(3), exc.TorchRuntimeError),
        (lambda x, missing: x, TypeError),
        (3, TypeError),
    ],
)
def test_failures(f, error):
    with pytest.raises(error):
        fullgraph_capture(f, (X,))


def test_it_works_inside_a_compiled_function():
    @cdynamo.compile(backend="eager")
    def outer(x):
        return fullgraph_capture(closure, (x + 1,)).forward_callable()(x)

    assert_close(outer(X), X.sum())
