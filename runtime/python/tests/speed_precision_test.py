"""Weights of 16 bits are widened as they are read, with no copy."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cdynamo

PRODUCTS = {
    "linear": (F.linear, (50, 70), (90, 70)),
    "linear of one row": (F.linear, (1, 300), (90, 300)),
    "matmul": (torch.mm, (50, 70), (70, 90)),
    "matmul of one row": (torch.mm, (1, 512), (512, 700)),
    "convolution": (F.conv2d, (2, 8, 9, 9), (20, 8, 3, 3)),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", PRODUCTS)
def test_only_the_activations_are_copied(name, dtype):
    product, *shapes = PRODUCTS[name]
    x, weight = (torch.randint(-2, 3, shape).to(dtype) for shape in shapes)
    compiled = cdynamo.compile(lambda x, weight: product(x, weight))
    assert_close(compiled(x, weight), product(x.float(), weight.float()).to(dtype), atol=0, rtol=0)
    cdynamo._C.start_profile()
    launches = [description for description, _, _ in cdynamo._C.take_profile()]
    loops = [re.match(r"loops \[(.*?)\]", launch) for launch in launches]
    assert weight.numel() not in [math.prod(map(int, loop[1].split(","))) for loop in loops if loop]
    assert any(loops)
