"""Sizes that change from call to call."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cdynamo
from runtime.python.tests.testing.compare import check, outcome, program
from runtime.python.tests.testing.generated import left_to_aten

SIZES = [(3, 5), (4, 7), (2, 40), (19, 3), (6, 130)]
WEIGHT = torch.linspace(-1, 1, 8 * 8 * 3).view(8, 8, 3)


def attend(x):
    heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).flatten(2)


# Each takes a tensor of sizes (batch, length, 8).
USES = {
    "pointwise": lambda x: (x.sin() + x[0]) * x[:, :1],
    "reductions": lambda x: (x.sum(1), x.mean((0, 1)), x.amax(0), x.var(1), x.argmax(1), x.cumsum(1)),
    "normalisation": lambda x: F.layer_norm(x, (8,)).softmax(1),
    "reshape": lambda x: x.transpose(0, 1).reshape(-1, 4).relu().view(x.shape[1], -1),
    "slices": lambda x: torch.cat([x[:, 1:], x[:, :1] * 2, x[:, ::2]], 1).flip(1).roll(1, 1),
    "factories": lambda x: torch.ones(x.size(1), x.size(1)).tril() + torch.arange(x.size(1)) / len(x),
    "arithmetic": lambda x: (x / x.shape[1] ** 0.5, x.numel() // 3, x.shape[:2], min([*x.shape[1:2], 500, 600])),
    "matmul": lambda x: (x @ WEIGHT[..., 0]) @ x.mT @ x,
    "convolution": lambda x: F.conv1d(x.mT, WEIGHT, stride=2, padding=2),
    "attention": attend,
    "padding": lambda x: F.pad(x, (0, 0, 1, -x.shape[1] % 4)),
    "countdown": lambda x: torch.arange(x.size(1), -2, -2.0, dtype=torch.int64),
    "write": lambda x: x[:, -1].mul_(2),
}


@pytest.mark.parametrize("name", USES)
def test_second_graph_serves_all_sizes_on_generated_kernels(name):
    def run(compile):
        f = compile(USES[name])
        inputs = [torch.randn(*sizes, 8) for sizes in SIZES]
        return [f(x) for x in inputs], inputs

    check(run, max_graphs=3 if name == "padding" else 2)
    assert left_to_aten() == []


@pytest.mark.parametrize("name", USES)
def test_sizes_zero_and_one(name):
    def run(compile):
        f = compile(USES[name], dynamic=True)
        return [outcome(f, torch.randn(*sizes, 8)) for sizes in [(3, 5), (1, 5), (3, 1), (0, 4), (2, 0), (2, 2)]]

    check(run, fullgraph=False)


@torch.library.custom_op("shapes::doubled_rows", mutates_args=())
def doubled_rows(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, x])


doubled_rows.register_fake(lambda x: x.new_empty(2 * x.size(0), *x.shape[1:]))

BEYOND_THE_TABLE = {
    "custom": doubled_rows,
    "experts": lambda x: torch._grouped_mm(
        rows := x.flatten(0, 1), WEIGHT.permute(2, 0, 1).contiguous(), torch.arange(len(rows) - 2, len(rows) + 1).int()
    ),
    "histc": lambda x: x.histc(4, -1, 1) + len(x),
    "logcumsumexp": lambda x: x.transpose(0, 1).logcumsumexp(0),
    "grid_sample": lambda x: F.grid_sample(x[:, None], torch.full((len(x), 2, 3, 2), 0.3), align_corners=False),
    "nearest": lambda x: F.interpolate(x[:, None], scale_factor=2),
    "linear": lambda x: F.interpolate(x, scale_factor=1.7, mode="linear"),
    "bicubic": lambda x: F.interpolate(x[None], size=(len(x) + 1, 5), mode="bicubic", align_corners=True),
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", BEYOND_THE_TABLE)
def test_other_ops_keep_sizes_symbolic(name, requires_grad):
    def run(compile):
        f = compile(lambda x: BEYOND_THE_TABLE[name](x.sin()).cos())
        differentiable = requires_grad and name not in ("custom", "experts", "histc")
        inputs = [torch.randn(*sizes, 8, requires_grad=differentiable) for sizes in SIZES]
        return [(y := f(x), differentiable and torch.autograd.grad(y.sum(), x)) for x in inputs]

    check(run, max_graphs=2)


@pytest.mark.parametrize(("dynamic", "graphs"), [(None, 2), (True, 1), (False, 4)])
def test_argument_of_compile(counting, dynamic, graphs):
    f = cdynamo.compile(lambda x: x * len(x), backend=counting, dynamic=dynamic)
    assert [f(torch.ones(n)).sum().item() for n in (2, 3, 4, 5)] == [4, 9, 16, 25]
    assert counting.graphs == graphs


@pytest.mark.parametrize("library", [cdynamo, torch._dynamo], ids=["ours", "pytorchs"])
@pytest.mark.parametrize(("mark", "graphs"), [("mark_dynamic", 1), ("maybe_mark_dynamic", 1), ("mark_static", 3)])
def test_marks(counting, library, mark, graphs):
    f = cdynamo.compile(lambda x: x.sum(0), backend=counting)
    for n in (2, 3, 4):
        x = torch.ones(n, 2)
        getattr(library, mark)(x, 0)
        assert f(x).tolist() == [n, n]
    assert counting.graphs == graphs


def test_marked_size_that_the_code_fixes_is_an_error():
    x = torch.ones(3)
    cdynamo.mark_dynamic(x, 0)
    with pytest.raises(cdynamo.exc.ConstraintViolationError, match="fixes it at 3"):
        cdynamo.compile(lambda x: x + torch.ones(3))(x)


@program(max_graphs=3)
def test_branch_on_a_size_has_a_graph_for_each_side(compile):
    f = compile(lambda x: x + 1 if len(x) > 5 else x * 2)
    return [f(torch.randn(n)) for n in (2, 3, 8, 4, 9, 5, 6)]


@program(fullgraph=False)
def test_sizes_that_stop_matching_raise_eagers_error(compile):
    f = compile(lambda x, y: x @ y)
    return [outcome(f, torch.randn(2, k), torch.randn(n, 2)) for k, n in [(2, 2), (3, 3), (4, 4), (4, 5), (6, 6)]]


@program(max_graphs=2)
def test_strides_that_change(compile):
    f = compile(lambda x: x.exp().sum(1))
    return [f(torch.randn(4, n + 3)[:, :n]) for n in (2, 5, 9, 4)]


@program(max_graphs=3)
def test_cache_that_grows(compile):
    layer = nn.Linear(4, 4).requires_grad_(False)
    step = compile(lambda cache, x: torch.cat([cache, layer(x + cache.mean(0))]))
    cache = torch.randn(1, 4)
    for _ in range(20):
        cache = step(cache, torch.randn(1, 4))
    return cache


def test_sizes_far_from_the_first_get_kernels_of_their_own_at_the_same_call_every_time():
    def kernels_used():
        cdynamo.reset()
        f = cdynamo.compile(lambda x: (x @ x.t()).relu(), dynamic=True)
        f(torch.ones(3, 4))
        counts = []
        for _ in range(60):
            assert f(torch.ones(400, 300)).eq(300).all()
            counts.append(len(cdynamo._C.take_profile()))  # It lists the launches of every set.
        return counts

    first = kernels_used()
    assert first[-1] > first[0]
    assert kernels_used() == first
