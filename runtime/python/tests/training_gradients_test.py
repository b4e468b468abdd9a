"""Generated backward passes give eager's gradients."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cdynamo
from runtime.python.tests.testing.compare import check
from runtime.python.tests.testing.generated import left_to_aten


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


def differentiate(function, *inputs):
    output = function(*inputs)
    return output, torch.autograd.grad(output, inputs, torch.randn_like(output), allow_unused=True)


def heads(x):
    return x.unflatten(-1, (2, -1)).transpose(1, 2)


LABELS = torch.tensor([2, 0, 3, 3, 1])
# Each has the sizes of its inputs.
LAYERS = {
    "linear": (F.linear, (2, 5, 7), (3, 7), (3,)),
    "bmm": (lambda a, b: a @ b.mT, (3, 4, 5), (3, 6, 5)),
    "conv1d": (lambda x, w: F.conv1d(x, w, stride=2, dilation=2), (2, 3, 17), (4, 3, 3)),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, padding=1) / 8, (2, 5, 7, 6), (8, 5, 3, 3), (8,)),
    "strided_conv2d": (lambda x, w: F.conv2d(x, w, stride=(2, 3), padding=(1, 2)), (2, 3, 9, 11), (4, 3, 3, 4)),
    "pointwise_conv2d": (F.conv2d, (2, 6, 4, 4), (9, 6, 1, 1)),
    "patches": (lambda x, w: F.conv2d(x, w, stride=4), (2, 3, 9, 8), (5, 3, 4, 4)),
    "depthwise_conv2d": (lambda x, w: F.conv2d(x, w, stride=2, padding=2, groups=6), (2, 6, 9, 9), (6, 1, 5, 5)),
    "dilated_depthwise": (lambda x, w: F.conv2d(x, w, None, (3, 2), (1, 0), (2, 1), 9), (3, 9, 13, 8), (9, 1, 3, 3)),
    "depthwise_conv1d": (lambda x, w: F.conv1d(x, w, padding=3, groups=5), (2, 5, 11), (5, 1, 4)),
    "transposed_depthwise": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1, 4), (2, 4, 5, 5), (4, 1, 3, 3)),
    "grouped_conv2d": (lambda x, w: F.conv2d(x, w, groups=2), (2, 4, 6, 6), (6, 2, 3, 3)),
    "transposed_conv2d": (lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1), (2, 4, 5, 5), (4, 3, 3, 3)),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (7,), w, b), (3, 4, 7), (7,), (7,)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (7,), w), (3, 7), (7,)),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), (2, 6, 3, 3), (6,), (6,)),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), (4, 3, 5), (3,), (3,)),
    "softmax": (lambda x: x.softmax(0) + x.log_softmax(1), (4, 9)),
    "attention": (lambda *qkv: F.scaled_dot_product_attention(*map(heads, qkv)), (2, 5, 8), (2, 7, 8), (2, 7, 8)),
    "causal_attention": (lambda x: F.scaled_dot_product_attention(*[heads(x)] * 3, is_causal=True), (2, 6, 8)),
    "cross_entropy": (lambda x: F.cross_entropy(x, LABELS, ignore_index=0, label_smoothing=0.1), (5, 4)),
    "mse": (F.mse_loss, (5, 4), (5, 4)),
    "embedding": (lambda table: F.embedding(LABELS, table, padding_idx=1), (4, 6)),
    "indexing": (lambda x: x[LABELS][1:, ::2] * x[0, 1] + x.gather(0, LABELS[:3].expand(4, 3)), (4, 6)),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), (2, 3, 7, 8)),
    "avg_pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), (2, 3, 7, 8)),
    "adaptive_pool": (lambda x: F.adaptive_avg_pool2d(x, (3, 2)), (2, 3, 7, 8)),
    "pieces": (lambda x, y: torch.cat([*x.chunk(3, 1)[::2], y], 1).roll(1, 0), (4, 6), (4, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_runs_backward_on_generated_kernels(name):
    function, *sizes = LAYERS[name]
    check(lambda compile: differentiate(compile(lambda *xs: function(*xs).sin()), *(leaf(*each) for each in sizes)))
    assert left_to_aten() == []


@pytest.mark.parametrize("sizes", [(5, 3, 120, 120), (1, 3, 370, 370)], ids=["in_parts", "too_large_to_filter"])
def test_depthwise_weight_gradient_of_many_pixels(sizes):
    x, weight = torch.randint(-3, 4, sizes).float(), leaf(3, 1, 3, 3)
    tangent = torch.randint(-3, 4, sizes).float()  # Sums of small integers are exact in any order.

    def convolve(weight):
        return F.conv2d(x, weight, padding=1, groups=3)

    (got,) = torch.autograd.grad(cdynamo.compile(convolve)(weight), weight, tangent)
    assert torch.equal(got, torch.autograd.grad(convolve(weight), weight, tangent)[0])
    assert left_to_aten() == []


def test_weight_that_a_loop_uses_at_every_step():
    def unrolled(steps, weight):
        state = steps[0]
        for step in steps:
            state = F.linear(state + step, weight).mul(0.05).tanh()
        return state

    check(lambda compile: differentiate(compile(unrolled), leaf(24, 4, 136), leaf(136, 136)))
    assert left_to_aten() == []


@pytest.mark.parametrize(
    "name", ["linear", "conv2d", "depthwise_conv2d", "layer_norm", "batch_norm", "attention", "max_pool"]
)
def test_backward_serves_other_batch_sizes(name):
    function, *sizes = LAYERS[name]

    def run(compile):
        compiled = compile(lambda *xs: function(*xs).sin())
        batched = len(sizes) if name == "attention" else 1
        inputs = [[leaf(n, *s[1:]) if k < batched else leaf(*s) for k, s in enumerate(sizes)] for n in (2, 3, 9, 4)]
        return [differentiate(compiled, *each) for each in inputs]

    check(run, max_graphs=2)
    assert left_to_aten() == []


KINKED = [F.relu, F.relu6, F.leaky_relu, F.hardswish, F.hardsigmoid, F.hardtanh, F.elu, F.softplus, F.softshrink]
SMOOTH = [F.gelu, F.silu, F.mish, F.logsigmoid, torch.tanh, torch.sigmoid, torch.abs]


@pytest.mark.parametrize("activation", KINKED + SMOOTH, ids=lambda function: function.__name__)
def test_activation_at_its_kinks(activation):
    points = [-100.0, -3.0, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 3.0, 6.0, 20.0, 100.0]
    check(lambda compile: differentiate(compile(lambda x: activation(x)), torch.tensor(points, requires_grad=True)))


def test_gradients_have_the_strides_that_eager_gives():
    def run(compile):
        conv = nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last)
        x = torch.randn(2, 5, 5, 4).permute(0, 3, 1, 2).requires_grad_()
        compile(conv)(x).square().sum().backward()
        return [(tensor.grad, tensor.grad.stride()) for tensor in (x, conv.weight)]

    check(run)


@pytest.mark.parametrize("name", ["linear", "conv2d", "attention"])
def test_autocast(name):
    function, *sizes = LAYERS[name]
    inputs = [leaf(*each) for each in sizes]

    def gradients(forward):
        with torch.autocast("cpu", torch.bfloat16):
            output = forward(*inputs)
        return output, *torch.autograd.grad(output.float().square().sum(), inputs)

    for got, want in zip(gradients(cdynamo.compile(lambda *xs: function(*xs))), gradients(function), strict=True):
        assert got.dtype == want.dtype
        assert (got - want).norm() < 0.02 * want.norm()
    assert left_to_aten() == []
