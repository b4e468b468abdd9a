"""The generator's reach, the judge's strictness, and a seeded campaign."""

import itertools
import math
import re

import pytest
import torch

from oracle.campaign.driver import run_campaign
from oracle.ops import _ops, check, gradients, lowering, schemas, subject
from oracle.ops.eager import Call
from oracle.ops.intervals import exactly
from oracle.ops.observation import observe

aten = torch.ops.aten


def test_seeded_graphs_agree_with_eager():
    result = run_campaign("oracle.ops.subject", cases=250, seed=1)
    assert not result.failures
    assert result.passed == 250
    elsewhere = result.tallies["ops run by ATen"] + result.tallies.get("ops run eagerly", 0)
    assert result.tallies["ops generated"] > 3 * elsewhere
    assert result.tallies["graphs with gradients"] > 25
    assert result.tallies["graphs reused at other sizes"] > 10


def test_every_row_is_generated():
    missing = {schema.name for schema in schemas.with_rows()}
    assert set(_ops.op_names()) <= missing
    missing.remove("_grouped_mm")  # Part of its result is undefined, so it is never drawn.
    missing -= {"_fused_rms_norm", "cudnn_batch_norm", "native_dropout"}  # These and the next are for CUDA alone.
    missing -= {f"_scaled_dot_product_{kernel}_attention" for kernel in ("cudnn", "efficient", "flash")}
    for seed in range(60_000):
        # Only the last call of a case may be one that its row rejects.
        calls = re.findall(r"= aten\.([\w.]+?)(?:\.default)?\(", subject.generate(seed).text)
        missing.difference_update(calls[:-1])
        if not missing:
            break
    assert not missing


def test_a_case_shrinks_to_one_small_call():
    def fails(text):
        return "aten.addmm." in text

    case = next(c for c in map(subject.generate, itertools.count()) if fails(c.text) and c.text.count("aten.") > 4)
    while smaller := next((c for c in case.smaller() if fails(c.text)), None):
        case = smaller
    assert case.text.count("= aten.") == 1
    assert all(int(length) <= 8 for length in re.findall(r"memory\(torch\.\w+, (\d+)", case.text))


def vector(memory):
    return [memory(torch.float32, 40, "normal").as_strided([20], [2]).data]


def sine(x):
    return [aten.sin.default(x)]


def fill_gap(x):
    x.data.as_strided([1], [1], 1).zero_()
    return [x.sin()]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: [x.sin() * (1 + 1e-6)], "output 0 is wrong"),
        (lambda x: [x.sin().double()], "dtype and sizes"),
        (lambda x: [torch.empty(40)[::2].copy_(x.sin()).data], "strides"),
        (lambda x: [x.mul_(1).sin()], "version"),
        (lambda x: [x.sin() + 0 * torch.rand(1)], "random state"),
        (lambda x: [x[99]], "IndexError"),
        (fill_gap, "memory 0 is wrong"),
    ],
)
def test_a_wrong_run_is_caught(wrong, message):
    check.judge(observe(lambda x: [x.double().sin().float()], vector), sine, vector)
    with pytest.raises(AssertionError, match=message):
        check.judge(observe(wrong, vector), sine, vector)


@pytest.mark.parametrize(("operand", "lowered"), [(1.0, math.sin(1) + 2e-7), (-0.0, 0.0), (math.inf, math.inf)])
def test_a_wrong_lowering_is_caught(operand, lowered):
    x = torch.tensor([operand])
    judge = lowering.Judge(Call(aten.sin.default, (x,), {}), {id(x): exactly(x)})
    with pytest.raises(AssertionError, match="differs from ATen"):
        judge.check(0, exactly(torch.tensor([lowered])), x.sin())


@pytest.mark.parametrize(
    "wrong", [lambda x: x * (1 + 1e-4), lambda x: x.where(x > -1, x.detach()), lambda x: x * math.nan]
)
def test_a_wrong_gradient_is_caught(wrong):
    def leaf(memory):
        return [vector(memory)[0].requires_grad_()]

    want = observe(sine, leaf)
    gradients.judge(observe(lambda x: [x.double().sin().float()], leaf), want, sine, leaf)
    with pytest.raises(AssertionError, match="gradient 0 is wrong"):
        gradients.judge(observe(lambda x: sine(wrong(x)), leaf), want, sine, leaf)
