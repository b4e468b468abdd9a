"""Common layers, forward and backward, in each float type and with static and symbolic sizes."""

import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, assert_agree, generated_kernels, with_gradients
from torch.nn.attention import SDPBackend, sdpa_kernel

import cdynamo


def ids(count, limit):
    return torch.arange(count, device=DEVICE) * 7 % limit


def batch_norm(training):
    return lambda x, w, b: F.batch_norm(x, w.detach() * 0, b.detach().exp(), w, b, training).relu()


def attention(**options):
    return lambda q, k, v: F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)), **options) * 2


HEADS = (2, 24, 4, 16)
LAYERS = {
    "gelu": (lambda x, b: F.gelu(x + b), (64, 96), (96,)),
    "transposed sum": (lambda x, y: (x + y.t()).relu(), (70, 45), (45, 70)),
    "softmax": (lambda x: x.softmax(-1), (6, 300)),
    "column statistics": (lambda x: (x - x.mean(0)) / x.std(0), (200, 40)),
    "layer norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b), (3, 10, 96), (96,), (96,)),
    "rms norm": (lambda x, w: F.rms_norm(x, w.shape, w), (30, 96), (96,)),
    "group norm": (lambda x, w, b: F.group_norm(x, 2, w, b), (2, 8, 5, 5), (8,), (8,)),
    "batch norm in training": (batch_norm(True), (4, 8, 6, 6), (8,), (8,)),
    "batch norm": (batch_norm(False), (4, 8, 6, 6), (8,), (8,)),
    "linear": (lambda x, w, b: F.linear(x, w, b).tanh(), (3, 40, 64), (48, 64), (48,)),
    "batched product": (lambda x, y: (x @ y.mT).sin(), (3, 40, 64), (3, 48, 64)),
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1).relu(), (2, 8, 17, 17), (16, 8, 3, 3), (16,)),
    "depthwise convolution": (lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 8), (2, 8, 9, 9), (8, 1, 3, 3)),
    "transposed convolution": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), (2, 8, 9, 9), (8, 4, 4, 4)),
    "pooling": (lambda x: F.avg_pool2d(F.max_pool2d(x, 3, 2, 1), 2), (2, 4, 16, 16)),
    "embedding": (lambda w: F.embedding(ids(40, 11), w) * 2, (11, 32)),
    "cross entropy": (lambda x: F.cross_entropy(x, ids(12, 50)), (12, 50)),
    "cumulative sum": (lambda x: x.cumsum(1), (5, 200)),
    "dropout": (lambda x: F.dropout(x.sin(), 0.25) + 1, (40, 50)),
    "attention": (attention(), HEADS, HEADS, HEADS),
    "causal attention": (attention(is_causal=True), HEADS, HEADS, HEADS),
    "masked attention": (lambda q, k, mask: attention(attn_mask=mask.detach())(q, k, k), HEADS, HEADS, (24, 24)),
    "grouped attention": (attention(enable_gqa=True), HEADS, (2, 24, 2, 16), (2, 24, 2, 16)),
}


def compare(name, dtype, dynamic):
    function, *shapes = LAYERS[name]
    leaves = [torch.randn(shape).to(DEVICE, dtype).requires_grad_() for shape in shapes]
    compiled = cdynamo.compile(function, fullgraph=True, dynamic=dynamic)
    assert_agree(with_gradients(compiled, leaves, *leaves), with_gradients(function, leaves, *leaves))
    if name != "dropout":
        with torch.no_grad():
            assert_agree(compiled(*leaves), function(*leaves))
    assert generated_kernels() > 0


@pytest.mark.parametrize(
    ("dtype", "dynamic"),
    [(torch.float32, False), (torch.float32, True), (torch.float16, False), (torch.bfloat16, True)],
    ids=str,
)
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, dtype, dynamic):
    compare(name, dtype, dynamic)


@pytest.mark.skipif(DEVICE != "cuda", reason="these are CUDA's kernels")
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"])
@pytest.mark.parametrize("name", ["attention", "causal attention"])
def test_each_kernel_of_attention(name, kernel):
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        compare(name, torch.float16, False)
