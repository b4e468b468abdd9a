"""Python numbers that keep changing become inputs of the graph, with eager's results."""

import numpy
import pytest
import torch

from runtime.python.tests.testing.compare import check, outcome

USES = {
    "arithmetic": lambda x, s: (x * s + s) / s,
    "pow": lambda x, s: x.abs() ** s,
    "base": lambda x, s: s**x,
    "clamp": lambda x, s: x.clamp(-s, s) + x.clamp(max=s) + torch.clamp(x, -1, s) + x.clamp_min(s),
    "alpha": lambda x, s: torch.sub(x.clone().add_(x.cos(), alpha=s), x, alpha=-s),
    "value": lambda x, s: x.addcmul(x, x, value=s).addcdiv_(x, x.exp(), value=s),
    "where": lambda x, s: torch.where(x > 0, x, s) + torch.where(x > 0, s, x) + x.where(x < 0, s),
    "masked_fill": lambda x, s: x.masked_fill(x > 0, s),
    "full": lambda x, s: (torch.full((2,), s), torch.full_like(x, s), x.new_full((2,), s), x.clone().fill_(s)),
    "tensor": lambda x, s: (torch.tensor(s), x + torch.as_tensor(s)),
    "lerp": lambda x, s: torch.lerp(x, x.sin(), s),
}


@pytest.mark.parametrize("numbers", [[0.3 * k for k in range(1, 13)], range(1, 13)], ids=["float", "int"])
@pytest.mark.parametrize("name", USES)
def test_changing_number_is_an_input(name, numbers):
    def run(compile):
        f = compile(USES[name])
        return [f(torch.randn(5), number) for number in numbers]

    check(run, max_graphs=2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
@pytest.mark.parametrize("name", USES)
def test_awkward_numbers_and_dtypes(name, dtype):
    def run(compile):
        f = compile(USES[name])
        x = torch.tensor([0, 1, 2, 3]).to(dtype)
        return [outcome(f, x, number) for number in (2.0, 3.0, 0.5, -1.0, float("nan"), 1e300)]

    check(run, fullgraph=False, min_ops=0)


def test_gradients_at_the_bounds_of_a_clamp():
    def run(compile):
        f = compile(lambda x, s: (x.clamp(-s, s) + x.clamp_min(s) + x.clamp(max=s)).sum())
        x = torch.arange(-3.0, 4.0, requires_grad=True)
        return [torch.autograd.grad(f(x, bound), x) for bound in (1.0, 2.0, 3.0, 0.0, -1.0)]

    check(run)


def test_changing_index_gives_a_view():
    def run(compile):
        table = torch.randn(12, 2)
        f = compile(lambda n: (table.add_(1), table[n].mul_(2), table[n].sum()))
        return [f(n)[1:] for n in range(12)], outcome(f, 12), table, table._version

    check(run)


def test_objects_that_stand_for_numbers():
    class Position:
        def __index__(self):
            return 1

    def run(compile):
        f = compile(lambda x, n, s: (x[:n] * s, x[Position()], (x + 1)[1:].storage_offset()))
        return [f(torch.randn(4), numpy.int64(n), numpy.float32(n)) for n in (2, 2, 3)]

    check(run)


def test_each_use_of_a_changing_index_gives_a_new_view():
    def run(compile):
        table = torch.randn(12, 2)
        f = compile(lambda n: (table[n], table[n], table[n].unsqueeze_(0), table[n] + 1))
        return [f(n) for n in range(12)]

    check(run, max_graphs=2)
