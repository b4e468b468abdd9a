"""Products that are large enough to be cut into many tasks, which share what they pack."""

import pytest
import torch
import torch.nn.functional as F

import cdynamo

# Each has the sizes of its operands. None divides evenly.
PRODUCTS = {
    "few rows": (F.linear, (61, 200), (1003, 200)),
    "many rows": (F.linear, (1001, 90), (70, 90)),
    "deep": (F.linear, (70, 2500), (650, 2500)),
    "wide": (torch.mm, (50, 300), (300, 1111)),
    "batched": (torch.bmm, (3, 401, 70), (3, 70, 130)),
    "weight gradient": (lambda x, y: x.T @ y, (150, 333), (150, 301)),
    "padded convolution": (lambda x, w: F.conv2d(x, w, padding=2), (2, 5, 61, 67), (20, 5, 5, 5)),
    "grouped convolution": (lambda x, w: F.conv2d(x, w, stride=2, groups=2), (3, 12, 71, 67), (40, 6, 3, 3)),
}


@pytest.fixture(params=[2, 3, 7])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("name", PRODUCTS)
def test_nothing_packed_outlives_its_launch(name):
    product, *shapes = PRODUCTS[name]

    def twice(a, b, c, d):
        return product(a, b), product(c, d)

    compiled = cdynamo.compile(twice, fullgraph=True)
    for _ in range(3):
        operands = [torch.randint(-3, 4, shape).float() for shape in shapes * 2]
        for got, want in zip(compiled(*operands), twice(*operands), strict=True):
            assert torch.equal(got, want)
