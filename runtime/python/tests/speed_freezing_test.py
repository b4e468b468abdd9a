"""`freezing` does the work on weights once, and notices when they change."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cdynamo

FREEZING = {"freezing": True}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def network():
    model = nn.Sequential(
        nn.Conv2d(3, 40, 3, padding=1),
        nn.BatchNorm2d(40),
        nn.ReLU(),
        nn.Conv2d(40, 36, 3, groups=2),
        nn.Flatten(2),
        nn.Linear(100, 70),
    )
    model[1].running_var.uniform_(0.5, 2)
    return model.eval()


def launches_of(function, *args):
    cdynamo._C.start_profile()
    function(*args)
    return "\n".join(description for description, _, seconds in cdynamo._C.take_profile() if seconds)


X = torch.randn(2, 3, 12, 12)


@pytest.mark.parametrize("dynamic", [False, True])
def test_weights_are_packed_and_statistics_folded(dynamic):
    model = network()
    frozen, plain = cdynamo.compile(model, options=FREEZING, dynamic=dynamic), cdynamo.compile(model, dynamic=dynamic)
    for x in (X, torch.randn(5, 3, 12, 12)):
        assert_close(frozen(x), model(x), atol=1e-4, rtol=1e-4)
    plain(X)
    assert "rsqrt" in launches_of(plain, X) and "packed" not in launches_of(plain, X)
    assert "rsqrt" not in launches_of(frozen, X) and launches_of(frozen, X).count("on packed weights") == 3


CHANGES = {
    "a write": lambda model: model[5].weight.mul_(2),
    "a write to a buffer": lambda model: model[1].running_var.add_(1),
    "a checkpoint": lambda model: model.load_state_dict(network().state_dict()),
    "other data": lambda model: setattr(model[0].weight, "data", torch.randn(40, 3, 3, 3) / 8),
    "another parameter": lambda model: setattr(model[3], "weight", nn.Parameter(-model[3].weight)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(change):
    model = network()
    frozen = cdynamo.compile(model, options=FREEZING)
    before = frozen(X)
    CHANGES[change](model)
    assert_close(frozen(X), model(X), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(before, model(X))


def test_modules_that_share_code_keep_their_own_weights():
    models = [network() for _ in range(3)]
    frozen = [cdynamo.compile(model, options=FREEZING) for model in models]
    for k in (0, 1, 2, 1, 0):
        assert_close(frozen[k](X), models[k](X), atol=1e-4, rtol=1e-4)
    assert len(cdynamo._C.graph_summaries()) == 1


def test_an_argument_is_never_frozen():
    product = cdynamo.compile(lambda x, y: x @ y.exp(), options=FREEZING)
    x, y = torch.ones(32, 32), torch.zeros(32, 32)
    product(x, y)
    y.data.fill_(1)
    assert_close(product(x, y), x @ y.exp())


def test_a_buffer_that_is_written_is_not_frozen():
    model = network().train()
    other = copy.deepcopy(model)
    frozen = cdynamo.compile(model, options=FREEZING)
    for _ in range(3):
        assert_close(frozen(X), other(X), atol=1e-4, rtol=1e-4)
    assert_close(model.state_dict(), other.state_dict())


def test_training_is_unaffected():
    model = network()
    other = copy.deepcopy(model)
    with torch.enable_grad():
        cdynamo.compile(model, options=FREEZING)(X).sum().backward()
        other(X).sum().backward()
    assert_close(model[0].weight.grad, other[0].weight.grad, atol=1e-3, rtol=1e-3)


def test_no_weight_is_kept_alive():
    model = network()
    cdynamo.compile(model, options=FREEZING)(X)
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None


def test_weights_of_sixteen_bits():
    model = nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 8)).bfloat16()
    x = torch.randn(40, 64).bfloat16()
    assert_close(cdynamo.compile(model, options=FREEZING)(x), model(x), atol=2e-2, rtol=2e-2)
