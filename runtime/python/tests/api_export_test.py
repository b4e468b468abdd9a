"""`export`."""

import collections
import copy
import dataclasses
import pickle
import random
import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cdynamo
from cdynamo import exc

X = torch.arange(4.0)
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Record:
    value: torch.Tensor


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.graph = nn.Linear(4, 2)
        self.plain = torch.full((2,), 3.0)

    def forward(self, x, *, shift=0):
        return self.graph(self.layers(x)) * self.plain + shift


@torch.inference_mode()
def infers(x):
    return x + 1


@pytest.mark.parametrize(
    ("f", "make"),
    [
        (lambda x, y: {"sum": x + y, "parts": [x.sin(), y]}, lambda x: (x, x * 2)),
        (lambda d: Pair(d["a"][0] + d["a"][1].first, None), lambda x: ({"a": [x, Pair(x + 1, x + 2)]},)),
        (lambda *xs: collections.OrderedDict(b=xs[1] - xs[0], a=xs[0].shape[0]), lambda x: (x, x * 3)),
        (lambda x, n: (x * n, n, x.shape, 0.5), lambda x: (x, 3)),
        (lambda x: x.max(0), lambda x: (x,)),
        (lambda x: x, lambda x: (x,)),
        (lambda xs: (xs, X), lambda x: ([x, x + 1],)),
        (lambda x: x + X + torch.tensor([1.0, 2.0, 3.0, 4.0]), lambda x: (x,)),
        (lambda x: torch.cond(x.sum() > 9, torch.sin, torch.cos, (x,)), lambda x: (x,)),
        (lambda: torch.ones(2), lambda x: ()),
        (infers, lambda x: (x,)),
        (torch.sin, lambda x: (x,)),
    ],
)
def test_the_module_takes_and_returns_the_same_structures(f, make):
    gm = cdynamo.export(f)(*make(X)).graph_module
    args = make(X + 5)
    want = f(*args)
    for got in (gm(*args), torch.fx.Interpreter(gm).run(*args)):
        assert type(got) is type(want)
        assert_close(got, want)
    assert "def forward" in gm.print_readable(print_output=False)


def test_arguments_that_are_one_tensor_stay_apart():
    gm, guards = cdynamo.export(lambda x, y: x - y)(X, y=X)
    assert_close(gm(X * 3, y=X), X * 2)
    assert_close(gm(y=X, x=X * 3), X * 2)
    assert {"x", "y"} <= {guard.name for guard in guards if guard.guard_type == "TENSOR_MATCH"}


@pytest.mark.parametrize("wrap", [lambda model: model, cdynamo.compile, lambda model: model.forward])
def test_a_modules_state_becomes_attributes(wrap):
    model, x = Model(), torch.randn(3, 4)
    reference = copy.deepcopy(model)
    gm, _ = cdynamo.export(wrap(model), aten_graph=True)(x, shift=1)
    assert_close(model.state_dict(), reference.state_dict())
    assert not cdynamo.cache_entries(Model.forward)
    assert gm.get_parameter("layers.0.weight") is model.layers[0].weight
    assert gm.get_buffer("layers.1.running_mean") is model.layers[1].running_mean
    for module in (gm, reference):
        module(x + 1, shift=1).square().sum().backward()
    assert_close(model.state_dict(), reference.state_dict())
    assert_close(model.graph.weight.grad, reference.graph.weight.grad)


def test_the_module_can_be_copied_and_pickled():
    model, x = Model().eval(), torch.randn(3, 4)
    gm, _ = cdynamo.export(model)(x)
    assert_close(copy.deepcopy(gm)(x), model(x))
    assert_close(pickle.loads(pickle.dumps(gm))(x), model(x))
    assert all(node.meta["val"].shape == (3, 2) for node in gm.graph.output_node().all_input_nodes)


def test_the_module_writes_to_its_inputs_and_export_does_not():
    x = X.clone()
    gm, _ = cdynamo.export(lambda x: x.mul_(2) + 1)(x)
    assert_close(x, X)
    assert_close((gm(x), x), (X * 2 + 1, X * 2))


def test_the_module_keeps_its_callers_grad_mode():
    def f(x):
        with torch.no_grad():
            y = x * 2
        return y, x * 3

    x = torch.ones(2, requires_grad=True)
    gm, _ = cdynamo.export(f)(x)
    assert [y.requires_grad for y in gm(x)] == [False, True]
    with torch.no_grad():
        assert [y.requires_grad for y in gm(x)] == [False, False] and not torch.is_grad_enabled()


def stores(x, record):
    record.count = 1
    return x + 1


def returns_a_cycle(x):
    items = [x + 1]
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("f", "args", "error", "text"),
    [
        (lambda x: x if x.sum() > 0 else -x, (X,), exc.Unsupported, "branch"),
        (lambda x: x @ torch.ones(3), (X,), exc.TorchRuntimeError, __file__),
        (lambda x, log: log.append(x + 1), (X, []), exc.UserError, "log"),
        (stores, (X, Record(X)), exc.UserError, "record"),
        (lambda record: record.value + 1, (Record(X),), exc.UserError, "record.value"),
        (lambda x: Record(x + 1), (X,), exc.UserError, "Record"),
        (lambda x: (x + 1, random.random()), (X,), exc.UserError, "each call"),
        (lambda x: x * random.random(), (X,), exc.UserError, "each call"),
        (returns_a_cycle, (X,), exc.UserError, "itself"),
    ],
)
def test_failures(f, args, error, text):
    with pytest.raises(error, match=text):
        cdynamo.export(f)(*args)


def test_what_is_ignored_is_logged(caplog):
    def f(x):
        warnings.warn("noted", stacklevel=1)
        return x + 1

    with warnings.catch_warnings(record=True), caplog.at_level("WARNING", "cdynamo"):
        warnings.simplefilter("always")
        gm, _ = cdynamo.export(f, dynamic_shapes={"x": {0: None}}, pre_dispatch=True, same_signature=True)(X)
    assert_close(gm(X), X + 1)
    assert all(name in caplog.text for name in ("dynamic_shapes", "pre_dispatch", "warnings"))
    assert "same_signature" not in caplog.text


def test_the_older_calling_style():
    with pytest.warns(FutureWarning):
        gm, _ = cdynamo.export(lambda x, y: x + y, X, y=X)
    assert_close(gm(X, y=X + 1), X * 2 + 1)
