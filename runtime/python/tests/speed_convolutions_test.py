"""Convolutions with a 3×3 window and enough channels to take Winograd's algorithm."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cdynamo
from runtime.python.tests.testing.compare import check
from runtime.python.tests.testing.generated import left_to_aten


def block(x, weight):
    return (F.conv2d(x, weight, padding=1) + x).relu()


def integers(*sizes):
    """Small and never zero, so that every order of the arithmetic is exact and no block is multiplied directly."""
    return torch.randint(1, 4, sizes) * (torch.randint(2, sizes) * 2.0 - 1)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["first", "last"])
def test_symbolic_sizes(layout):
    def run(compile):
        f, weight = compile(block, dynamic=True), integers(44, 44, 3, 3)
        sizes = [(3, 17, 20), (2, 2, 3), (5, 31, 2), (2, 40, 45)]
        return [f(integers(n, 44, h, w).contiguous(memory_format=layout), weight) for n, h, w in sizes]

    check(run, max_graphs=1)
    assert left_to_aten() == []


def test_gradients():
    def run(compile):
        inputs = [integers(*sizes).requires_grad_() for sizes in [(2, 40, 15, 14), (40, 40, 3, 3)]]
        output = compile(block)(*inputs)
        return output, torch.autograd.grad(output, inputs, integers(*output.shape))

    check(run)


@pytest.mark.parametrize("freezing", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@torch.no_grad()
def test_weights_of_a_module(dtype, freezing):
    layer = torch.nn.Conv2d(36, 50, 3, bias=False, dtype=dtype)
    layer.weight.copy_(integers(50, 36, 3, 3))
    x = integers(2, 36, 19, 16)
    got = cdynamo.compile(layer, options={"freezing": freezing})(x.to(dtype))
    assert_close(got, F.conv2d(x, layer.weight.float()).to(dtype), atol=0, rtol=0)


def test_a_masked_window_is_causal_to_the_bit():
    x, weight = torch.randn(1, 32, 20, 20), torch.randn(32, 32, 3, 3)
    weight[:, :, 2] = 0
    later = x.clone()
    later[:, :, 9:] *= 1000
    f = cdynamo.compile(block)
    assert torch.equal(f(x, weight)[:, :, :9], f(later, weight)[:, :, :9])
