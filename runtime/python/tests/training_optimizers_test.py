"""Compiled optimizer steps."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import cdynamo
from runtime.python.tests.testing.compare import check
from runtime.python.tests.testing.generated import left_to_aten

FUSED = {
    "sgd": functools.partial(optim.SGD),
    "sgd_momentum": functools.partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.01),
    "adam": functools.partial(optim.Adam, weight_decay=0.01),
    "amsgrad": functools.partial(optim.Adam, amsgrad=True, maximize=True),
    "adamw": functools.partial(optim.AdamW),
}
OTHERS = {
    "foreach": functools.partial(optim.AdamW, foreach=True),
    "fused": functools.partial(optim.AdamW, fused=True),
    **{name: getattr(optim, name) for name in ["Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop"]},
}


def train(compile, make, dtype=torch.float32, steps=9):
    parameters = [nn.Parameter(torch.randn(sizes).to(dtype)) for sizes in [(4, 5), (5,), (2, 3), ()]]
    optimizer = make([{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.01}], lr=0.1)
    schedule = optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
    step = compile(optimizer.step)
    for _ in range(steps):
        for parameter in parameters[:-1]:
            parameter.grad = torch.randn_like(parameter)
        step()
        schedule.step()
    return parameters, [parameter._version for parameter in parameters], optimizer.state_dict()["state"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("name", FUSED)
def test_step_is_generated_and_a_schedule_does_not_recompile_it(name, dtype):
    graphs = 1 if name == "sgd" else 2  # The first step makes the state.
    check(lambda compile: train(compile, FUSED[name], dtype), max_graphs=graphs)
    assert left_to_aten() == []


@pytest.mark.parametrize("name", OTHERS)
def test_other_optimizers(name):
    check(lambda compile: train(compile, OTHERS[name]), fullgraph=False, min_ops=0)


def test_adam_corrects_its_bias_in_doubles():
    make = functools.partial(optim.Adam, betas=(0.9, 0.99999))
    torch.manual_seed(0)
    want = train(lambda step: step, make, torch.float64)[0]
    torch.manual_seed(0)
    torch.testing.assert_close(train(cdynamo.compile, make, torch.float64)[0], want, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", ["sgd_momentum", "adamw"])
def test_whole_step_with_clipping_and_a_schedule(name):
    def run(compile):
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizer = FUSED[name](model.parameters(), lr=0.1)
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=14)

        @compile
        def step(x, y):
            optimizer.zero_grad()
            loss = F.mse_loss(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            return loss.detach()

        return [(step(torch.randn(6, 3), torch.randn(6, 1)), schedule.step()) for _ in range(12)], model.state_dict()

    check(run, fullgraph=False, min_ops=30, max_graphs=6)


def test_closure_and_hooks():
    def run(compile):
        weight, calls = nn.Parameter(torch.randn(3)), []
        optimizer = optim.Adam([weight], lr=0.1)
        optimizer.register_step_post_hook(lambda *_: calls.append(weight.detach().clone()))

        def closure():
            optimizer.zero_grad()
            loss = weight.square().sum()
            loss.backward()
            return loss

        step = compile(lambda: optimizer.step(closure))
        return [step() for _ in range(3)], calls

    check(run, fullgraph=False, min_ops=0)
