import itertools

import pytest
import torch

import cdynamo
from oracle.campaign.driver import run_campaign
from oracle.programs import differential, subject


def test_programs_match_cpython_and_are_mostly_captured():
    result = run_campaign("oracle.programs.subject", seed=1000, cases=150)
    assert not result.failures, str(result.failures[0])
    assert result.passed == 150 and result.tallies["native programs"] > 10
    assert result.tallies["captured ops"] >= 0.8 * result.tallies["tensor ops"] > 0


def test_a_seed_names_one_program():
    texts = [subject.generate(seed).text for seed in range(20)]
    assert texts == [subject.generate(seed).text for seed in range(20)] and len(set(texts)) == 20


def test_shrinking_keeps_what_matters_and_ends_in_a_short_program_that_runs():
    large = (case for case in map(subject.generate, itertools.count()) if case.text.count("\n") > 100)
    case = next(case for case in large if ".relu()" in case.text)
    while smaller := next((one for one in case.smaller() if ".relu()" in one.text), None):
        case = smaller
    assert case.text.count("\n") < 40
    assert subject.run(case.text)["histories cut short"] == 0


SOURCE = """
scale, log = 2, []
x = torch.ones(2, 3)
def f(x):
    log.append(len(log))
    print(scale)
    return [x * scale, x, x[0], random.random(), torch.rand(1)]
compiled = compile(f)
call(compiled, x)
scale = 3
call(compiled, x)
"""


def _replacing(position, change):
    def run(f, x):
        result = f(x)
        result[position] = change(result[position])
        return result

    return run


def _followed_by(effect):
    return lambda f, x: (f(x), effect(f.__globals__))[0]


FAULTS = {
    "a stale constant": _replacing(0, lambda product: torch.full_like(product, 2)),
    "a dtype": _replacing(0, torch.Tensor.double),
    "strides": _replacing(0, lambda product: product.T.contiguous().T),
    "identity": _replacing(1, lambda x: x[...]),
    "aliasing": _replacing(2, torch.clone),
    "a lost write": _followed_by(lambda names: names["log"].pop()),
    "a version": _followed_by(lambda names: names["x"].mul_(1)),
    "output": _followed_by(lambda names: print()),
    "a warning": _followed_by(lambda names: names["warnings"].warn("extra")),
    "an exception": _followed_by(lambda names: names["missing"]),
    "Python's random state": _followed_by(lambda names: names["random"].random()),
    "PyTorch's random state": _followed_by(lambda names: torch.rand(1)),
    "the grad mode": _followed_by(lambda names: torch.set_grad_enabled(False)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_run_is_caught(fault, monkeypatch):
    monkeypatch.setattr(cdynamo, "compile", lambda f, **options: lambda x: FAULTS[fault](f, x))
    with pytest.raises(AssertionError, match="after call"):
        differential.check(SOURCE)


def test_an_eager_run_passes_and_captures_nothing(monkeypatch):
    monkeypatch.setattr(cdynamo, "compile", lambda f, **options: lambda x: f(x))
    tallies = differential.check(SOURCE)
    assert (tallies["tensor ops"], tallies["captured ops"]) == (6, 0)
