"""The judge accepts honest rounding, and notices each kind of difference."""

import warnings

import pytest
import torch

from oracle.op_db.comparison import difference
from oracle.op_db.observation import Call, observe


def judge(eager, other, dtype=torch.float32):
    x = (torch.rand(40, 50, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 18 - 9).to(dtype)
    call = Call(eager, (x[:, ::2],), {})
    return difference(call, observe(call), observe(Call(other, call.args, {})))


def warn(x):
    warnings.warn("careful", stacklevel=1)
    return x + 1


def write_a_gap(x):
    x.data.as_strided((1,), (1,), 1).zero_()
    return x + 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_another_order_of_summation_passes(dtype):
    def backwards(x):
        return sum(x.to(torch.promote_types(dtype, torch.float32)).flip(0)).to(dtype)

    assert judge(lambda x: x.sum(0), backwards, dtype) == ""


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float64, 1e-13), (torch.bfloat16, 0.05)])
def test_a_small_error_fails_even_in_the_smaller_elements(dtype, error):
    assert "elements differ" in judge(torch.exp, lambda x: torch.where(x < 0, x.exp() * (1 + error), x.exp()), dtype)


@pytest.mark.parametrize(
    ("eager", "other", "found"),
    [
        (lambda x: x + 1, lambda x: (x + 1).double(), "result:"),
        (lambda x: x + 1, lambda x: (x + 1).t().contiguous().t(), "result:"),
        (lambda x: x.long(), lambda x: x.round().long(), "result 0:"),
        (lambda x: x.log(), lambda x: x.log().nan_to_num(), "result 0:"),
        (lambda x: x.sum().item(), lambda x: x.sum().item() + 0.01, "result 0:"),
        (lambda x: x, lambda x: x.detach(), "identity"),
        (lambda x: x[0, :1].view(()), lambda x: x[0, 0].clone(), "aliasing"),
        (lambda x: x + 1, lambda x: x.mul_(1) + 1, "version"),
        (lambda x: x + 1, write_a_gap, "argument 0:"),
        (lambda x: x + 1, warn, "warnings"),
        (lambda x: x + 1, lambda x: x + torch.rand(()).ceil(), "random state"),
        (lambda x: x.sum(2), lambda x: x.sum(3), "exception"),
        (lambda x: x.sum(2), lambda x: x, "exception"),
    ],
)
def test_a_difference_is_named(eager, other, found):
    assert judge(eager, eager) == ""
    assert judge(eager, other).startswith(found)
