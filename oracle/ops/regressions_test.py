"""Calls whose lowering is easy to get wrong, each checked against eager."""

import pytest
import torch

from oracle.campaign.subject import DISCARDED
from oracle.ops.check import check

aten = torch.ops.aten


def given(*tensors):
    return lambda memory: [tensor.clone() for tensor in tensors]


def strided(*layouts, dtype=torch.float32):
    return lambda memory: [
        memory(dtype, 64, "normal", seed).as_strided(*layout).data for seed, layout in enumerate(layouts)
    ]


ZEROS = torch.tensor([0.0, -0.0, 0.0, -0.0])
SIGNS = torch.tensor([1.0, 1.0, -1.0, -1.0])

GENERATED = {
    "sub by an integer 0": (lambda a, b: [aten.sub.Tensor(a, b, alpha=0)], given(ZEROS, SIGNS)),
    "sub by a float 0": (lambda a, b: [aten.sub.Tensor(a, b, alpha=0.0)], given(ZEROS, SIGNS)),
    "rsub by an integer 0": (lambda a, b: [aten.rsub.Tensor(b, a, alpha=0)], given(ZEROS, SIGNS)),
    "sum of a lone -0": (lambda a: [aten.sum.dim_IntList(a, [0]), aten.mean.default(a)], given(torch.tensor(-0.0))),
    "norm of a lone element": (
        lambda a: [aten.norm.ScalarOpt_dim(a, -3e38, [0]), aten.linalg_vector_norm.default(a, -3e38, [0])],
        given(torch.tensor([1.5])),
    ),
    "layer norm without a bias": (
        lambda a, weight: [aten.native_layer_norm.default(a, [4], weight, None, 0.1)],
        given(SIGNS, ZEROS),
    ),
    "group norm without parameters": (
        lambda a: aten.native_group_norm.default(a, None, None, 1, 4, 1, 4, 1e-5),
        given(ZEROS.view(1, 4)),
    ),
    "xlog1py in 16 bits": (
        lambda a: [aten.special_xlog1py.self_scalar(-3e38, a)],
        given(torch.tensor([1.75]).bfloat16()),
    ),
    "variance far from zero": (lambda a: [aten.var.correction(a)], given(torch.full([99], 1000.3))),
    "depthwise convolution to one channels-last pixel": (
        lambda x, w: [aten.convolution.default(x, w, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 4)],
        strided(([2, 4, 2, 2], [16, 1, 8, 4]), ([4, 1, 2, 2], [4, 4, 2, 1])),
    ),
    "max pool of a channels-last volume without a batch": (
        lambda x: aten.max_pool3d_with_indices.default(x, [1, 2, 1]),
        strided(([2, 3, 4, 2], [1, 16, 4, 2])),
    ),
    "addr of a transposed addend": (
        lambda a, b, c: [aten.addr.default(a, b, c)],
        strided(([3, 4], [1, 3]), ([3], [1]), ([4], [1])),
    ),
}

LEFT_TO_ATEN = {
    "norm without dimensions": (lambda a: [aten.linalg_vector_norm.default(a, -3e38)], given(torch.tensor(1.5))),
    "addmm of an empty product": (
        lambda a, b: [aten.addmm.default(a, b, b.t())],
        given(torch.tensor(-0.0), torch.ones(2, 0)),
    ),
    "addmv of an empty product": (
        lambda a, b, c: [aten.addmv.default(a, b, c, beta=0.25)],
        given(torch.tensor(1.0).bfloat16(), torch.ones(5, 0).bfloat16(), torch.ones(0).bfloat16()),
    ),
    "addmm with a vast alpha": (lambda a: [aten.addmm.default(a, a, a, alpha=2**62)], given(SIGNS.view(2, 2))),
    "addmm with a minute beta": (lambda a: [aten.addmm.default(a, a, a, beta=1e-30)], given(SIGNS.view(2, 2))),
    "sub with the lowest alpha": (lambda a: [aten.sub.Tensor(a, a, alpha=-(2**63))], given(SIGNS)),
    "isin of repeats said to be unique": (
        lambda a, b: [aten.isin.Tensor_Tensor(a, b, assume_unique=True)],
        given(SIGNS, torch.arange(2.0, 30)),
    ),
    "convolution with a weight of one pixel and a gap": (
        lambda x, w: [aten.convolution.default(x, w, None, [2, 1], [1, 1], [1, 1], False, [0, 0], 1)],
        strided(([2, 1, 1, 1], [1, 1, 1, 1]), ([2, 1, 1, 1], [3, 1, 3, 3])),
    ),
    "causal attention with a negative scale": (
        lambda q, k: [aten._scaled_dot_product_flash_attention_for_cpu.default(q, k, k, 0.0, True, scale=-1.0)],
        strided(([1, 1, 2, 3], [6, 6, 3, 1]), ([1, 1, 5, 3], [15, 15, 3, 1])),
    ),
    "grouped convolution of one channels-last pixel": (
        lambda x, w: [aten.convolution.default(x, w, None, [1], [0], [1], False, [0], 3)],
        strided(([4, 3, 1], [3, 1, 3]), ([3, 1, 1], [1, 1, 1]), dtype=torch.float16),
    ),
    "grouped convolution that pads one channels-last pixel": (
        lambda x, w: [aten.convolution.default(x, w, None, [1], [1], [1], False, [0], 3)],
        strided(([2, 3, 1], [3, 1, 3]), ([3, 1, 1], [1, 1, 1])),
    ),
    "index_put of transposed values at repeated indices": (
        lambda x, index, values: [aten.index_put.default(x, [index], values)],
        given(torch.zeros(3), torch.tensor([[0, 1], [1, 2]]), torch.tensor([[1.0, 2.0], [3.0, 4.0]]).t()),
    ),
    "group norm with a strided weight": (
        lambda x, w: [aten.native_group_norm.default(x, w, None, 2, 3, 4, 3, 1e-5)],
        strided(([2, 3, 4], [12, 4, 1]), ([3], [2])),
    ),
}


@pytest.mark.parametrize("name", GENERATED)
def test_generated_code_agrees_with_eager(name):
    tallies = check(*GENERATED[name])
    assert tallies["ops generated"] > 0
    assert tallies["ops run by ATen"] == 0


@pytest.mark.parametrize("name", LEFT_TO_ATEN)
def test_a_quirk_of_eager_is_left_to_it(name):
    tallies = check(*LEFT_TO_ATEN[name])
    assert tallies.get("ops generated", 0) == 0
    assert "graphs judged by intervals" not in tallies


def trained(position, inputs):
    return lambda memory: [x.data.requires_grad_(k == position) for k, x in enumerate(inputs(memory))]


AUTOGRAD = {
    "output padding that only the backward pass refuses": (
        lambda x, w: [aten.convolution.default(x, w, None, [2], [0], [1], False, [1], 1)],
        trained(1, strided(([1, 2, 5], [10, 5, 1]), ([3, 2, 2], [4, 2, 1]))),
    ),
    "a layout that only the backward pass refuses": (
        lambda x, target: [aten.nll_loss2d_forward.default(x.permute(0, 3, 1, 2), target, None, 1, -100)[0]],
        trained(0, given(torch.ones(1, 2, 2, 3), torch.zeros(1, 2, 2, dtype=torch.int64))),
    ),
    "a comparison in place that gives integers a history": (
        lambda x, y: [aten.lt_.Tensor(x, y).sum()],
        trained(1, given(torch.tensor([1, 2]), torch.tensor([2.0, 1.0]))),
    ),
    "a bias that a statistic does not depend on": (
        lambda x, w, b, out: [(y := aten.native_group_norm.default(x, w, b, 2, 2, 1, 1, 0.5))[2], out.copy_(y[0]).data],
        trained(2, given(torch.eye(2), torch.ones(2), torch.ones(2), torch.ones(2, 2))),
    ),
    "a sixth in single precision": (
        lambda x: [aten.hardsigmoid.default(x)],
        trained(0, given(torch.ones(2, dtype=torch.float64))),
    ),
    "an empty gradient, and an input that is written but was not saved": (
        lambda x, y, w: [aten.mm.default(aten.hypot.default(x, y), w), x.add_(1)],
        trained(1, given(torch.ones(3, 2, dtype=torch.int16), torch.ones(3, 2), torch.ones(2, 0))),
    ),
    "a gradient of zeros beside one that does not arrive": (
        lambda x, y, out: [(z := x.neg()).mul(2).copy_(y), out.copy_(z).data],
        lambda memory: [torch.ones(3).requires_grad_(), torch.ones(3).requires_grad_(), torch.ones(3)],
    ),
    "a sparse gradient": (
        lambda w, index: [aten.embedding.default(w, index, -1, False, True)],
        trained(0, given(torch.ones(3, 2), torch.tensor([2, 0]))),
    ),
}


@pytest.mark.parametrize("name", AUTOGRAD)
def test_a_quirk_of_autograd_is_kept(name):
    assert DISCARDED not in check(*AUTOGRAD[name])


def test_a_symbolic_size_that_can_only_be_one():
    def graph(x, w):
        return [aten.convolution.default(x, w, None, [2, 1], [1, 2], [1, 1], False, [0, 0], 1).relu()]

    def inputs(memory):  # Small integers add up exactly in any order.
        x, w = (memory(torch.float32, 64, "small", seed).round() for seed in range(2))
        return [x.as_strided([3, 2, 1, 4], [20, 9, 8, 2]).data, w.as_strided([2, 2, 3, 3], [18, 9, 3, 1]).data]

    assert DISCARDED not in check(graph, inputs, dynamic=True)


def test_a_symbolic_window_leaves_no_size_overflowed():
    def graph(x, w):
        return [aten.convolution.default(x, w, None, [3, 2, 1], [0, 1, 3], [1, 1, 1], False, [0, 0, 0], 1)]

    inputs = strided(([3, 1, 4, 2, 2], [16, 16, 4, 2, 1]), ([1, 1, 3, 1, 2], [1, 1, 1, 3, 3]))
    assert check(graph, inputs, dynamic=True)["ops generated"] == 1


def test_a_symbolic_size_that_starts_as_one():
    def graph(x, w, b):
        return [aten.convolution.default(x, w, b, [2, 3], [0, 1], [1, 1], False, [0, 0], 1)]

    inputs = strided(([2, 3, 2, 4], [24, 1, 12, 3]), ([5, 3, 1, 3], [9, 3, 3, 1]), ([5], [1]), dtype=torch.float64)
    assert check(graph, inputs, dynamic=True)["ops generated"] == 1


def test_an_infinity_in_a_nansum_of_integers_counts_as_the_greatest_number():
    inputs = given(torch.tensor([torch.inf, 1], dtype=torch.float16))
    assert DISCARDED not in check(lambda x: [aten.nansum.default(x, dtype=torch.int64)], inputs)
