"""The rows of the op table against eager: values, dtypes, strides, aliasing, writes and errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cdynamo

Tensor = torch.Tensor
Function = Callable[..., Any]
Inputs = Callable[[], tuple[Tensor, ...]]
NAN, INF = float("nan"), float("inf")


@pytest.fixture(autouse=True)
def _forget_compiled_code() -> Iterator[None]:
    yield
    cdynamo.reset()


def flatten(value: Any) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else [tensor for item in value for tensor in flatten(item)]


def observe(function: Function, make_inputs: Inputs) -> tuple[list[Tensor], Any]:
    """The inputs and results after a call, and all about them that must be exactly eager's."""
    torch.manual_seed(0)
    inputs = make_inputs()
    tensors = flatten((inputs, function(*inputs)))
    layouts = [(t.stride(), t.storage_offset()) for t in tensors]
    aliasing = [[(a is b, a.untyped_storage() is b.untyped_storage()) for b in tensors] for a in tensors]
    return tensors, (layouts, aliasing, [t._version for t in inputs], torch.rand(1).item())


def is_view(name: str) -> bool:
    op = getattr(torch.ops.aten, name)
    return any(getattr(op, overload).is_view for overload in op.overloads())


def aten_calls(function: Function, inputs: tuple[Tensor, ...]) -> set[str]:
    """The outermost ATen ops that a call runs, other than those that allocate, alias or copy for the runtime."""
    with torch.autograd.profiler.profile() as profile:
        function(*inputs)
    (region,) = [event for event in profile.function_events if event.cpu_parent is None]
    names = {event.name.removeprefix("aten::") for event in region.cpu_children}
    return {name for name in names - {"copy_", "empty_strided"} if not is_view(name)}


def check(function: Function, make_inputs: Inputs, left_to_aten: str = "", **tolerances: float) -> None:
    compiled = cdynamo.compile(function, fullgraph=True)
    want, want_facts = observe(function, make_inputs)
    got, got_facts = observe(compiled, make_inputs)
    assert_close(got, want, equal_nan=True, **tolerances)
    assert got_facts == want_facts
    assert aten_calls(compiled, make_inputs()) == set(left_to_aten.split())


def randn(*shapes: tuple[int, ...]) -> Inputs:
    return lambda: tuple(torch.randn(shape) for shape in shapes)


def special_values() -> tuple[Tensor]:
    return (torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -0.3, 2.5, -3.5, 1e-12, 30.0, -200.0]),)


def pairs_of_special_values() -> tuple[Tensor, Tensor]:
    (values,) = special_values()
    return values[:, None].clone(), values


def image(channels_last: bool) -> Tensor:
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    return torch.randn(2, 4, 7, 6).contiguous(memory_format=memory_format)


def apply_all(functions: list[Function]) -> Function:
    return lambda *inputs: [function(*inputs) for function in functions]


def test_unary_functions_at_special_values() -> None:
    names = """abs acos acosh asin asinh atan atanh ceil cos cosh deg2rad erf erfc exp exp2 expm1 floor frac isinf
        isnan isneginf isposinf log log10 log1p log2 logical_not logit nan_to_num neg rad2deg reciprocal round rsqrt
        sigmoid sign signbit sin sinc sinh sqrt tan tanh trunc"""
    check(apply_all([getattr(torch, name) for name in names.split()]), special_values)
    check(apply_all([torch.angle]), special_values, "" if torch.__version__ < "2.14" else "angle")


def test_activations_at_special_values() -> None:
    names = """celu elu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu silu
        softplus softshrink"""
    check(apply_all([getattr(F, name) for name in names.split()]), special_values)
    check(lambda x: (F.gelu(x * 9), F.gelu(x * 9, approximate="tanh"), F.glu(x), F.threshold(x, 0.1, 7)), randn((5, 8)))


def test_binary_functions_at_special_values() -> None:
    names = """add atan2 copysign div eq floor_divide fmax fmin fmod ge hypot logaddexp logaddexp2 logical_xor lt
        maximum minimum mul ne pow remainder sub xlogy"""
    check(apply_all([getattr(torch, name) for name in names.split()]), pairs_of_special_values)


def test_powers_of_constants() -> None:
    check(lambda x: ([x**p for p in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7)], 2**x), special_values)


def test_relu_and_clamp_keep_the_sign_of_zero() -> None:
    check(lambda x: (1 / x.relu(), 1 / x.clamp(0, 1), 1 / (x * 1), 1 / (x + 0)), special_values)


def test_ternary_functions() -> None:
    def function(a: Tensor, b: Tensor, c: Tensor) -> Any:
        selected = torch.where(a > 0, b, 2.0), a.masked_fill(c < 0, -INF), a.clamp(b, c), a.clamp(max=0.3)
        return selected, a.lerp(b, c), a.lerp(b, 0.7), a.addcmul(b, c, value=2), a.addcdiv(b, c), a.sub(b, alpha=3)

    check(function, randn((4, 5), (5,), (4, 1)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_integer_arithmetic(dtype: torch.dtype) -> None:
    def function(a: Tensor, b: Tensor) -> Any:
        divided = a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b
        return divided, a * 100, a**2, -a, ~a, a & b, a ^ 5, a << 2, a >> 1, a + 0.5, a.sum(), a.cumsum(0)

    check(function, lambda: (torch.arange(-120, 120, 17).to(dtype)[:, None], torch.tensor([-4, 1, 7]).to(dtype)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision_rounds_after_each_op(dtype: torch.dtype) -> None:
    def function(x: Tensor) -> Any:
        return x * 0.1234567, x + 0.1234567, x / 0.3, (x * x + x) - x, x < 0.1, x.float().double()

    check(function, lambda: (torch.randn(100).to(dtype),), rtol=0, atol=0)


def test_bool_arithmetic() -> None:
    def function(a: Tensor, b: Tensor) -> Any:
        return a + b, a * b, a + 1, a < b, ~a, torch.maximum(a, b), a.sum(), a.any(0), a.max(0), a.byte().all()

    check(function, lambda: (torch.rand(3, 4) < 0.5, torch.rand(4) < 0.5))


def test_results_follow_their_operands_strides() -> None:
    def function(a: Tensor, b: Tensor) -> Any:
        likes = torch.ones_like(a), a.clone(), a.double(), a[:, ::2].clone(), a.flip(0)
        return a + b, b + a, a > 0, a[:1] * 2, torch.where(b > 0, a, b), a.masked_fill(b > 0, 1), likes

    check(function, lambda: (torch.randn(5, 4, 3).permute(1, 2, 0), torch.randn(4, 3, 5)))


def test_views_alias_their_base() -> None:
    def views(x: Tensor) -> Any:
        cut = x[1, 1:100:2], x.diagonal(1, 1, 2), x.unfold(2, 3, 2), x.chunk(2, 1), x.split([1, 4], -1), x.unbind()
        return cut, x.view(-1, 5), x.mT, x[:, None].expand(-1, 3, -1, -1), x[:1].squeeze(), x.as_strided((2, 2), (7, 3))

    check(lambda x: (views(x), views(x * 2), [view + 1 for view in flatten(views(x))]), randn((2, 4, 5)))


def write_through_views(x: Tensor, y: Tensor) -> Any:
    column, before = x[:, 1], x.sum(0)
    x[2] = y
    x.t()[1:3].mul_(2)
    x.diagonal().zero_()
    x[:, 0] += x[:, 4]
    x.view(-1)[::7] = -1
    return before, column, column * 1, x


def write_by_index(x: Tensor, y: Tensor) -> Any:
    index = torch.arange(2) * 2
    x[x > 1] = 0
    x[index, -index] = 5
    x.index_put_((index * 0,), y, accumulate=True)
    x.index_copy_(0, index + 1, y.expand(2, 5))
    return x.index_add_(1, index, x[:, :2] * 2, alpha=3).index_fill_(1, index[:1] - 1, 9)


def write_to_fresh_tensors(x: Tensor, y: Tensor) -> Any:
    rows = torch.empty(4, 5)
    for i in range(4):
        torch.mul(x[i], y, out=rows[i])
    narrow = x.half().add_(y)
    return rows, narrow, (x * 2).t_().unsqueeze_(0), x.int().copy_(y * 9), x.clone().tril_(), x.clone().gt_(0)


@pytest.mark.parametrize("function", [write_through_views, write_by_index, write_to_fresh_tensors])
def test_writes_reach_every_alias(function: Function) -> None:
    check(function, randn((4, 5), (5,)))


def test_a_write_to_a_strided_input_spares_its_gaps() -> None:
    def function(x: Tensor) -> None:
        x[1:].add_(1)

    want, got = torch.zeros(4, 6), torch.zeros(4, 6)
    function(want[:, 1::2])
    cdynamo.compile(function, fullgraph=True)(got[:, 1::2])
    assert torch.equal(got, want)


def test_factories() -> None:
    def function(x: Tensor) -> Any:
        ranges = torch.arange(5), torch.arange(9, -3, -4), torch.arange(0.5, 2, 0.4), torch.linspace(-1, 2, 7)
        filled = torch.full((2,), 3), torch.full((2,), True), x.new_full((2, 1), 1.5), torch.full_like(x, 2)
        return ranges, filled, torch.logspace(-2, 1, 4), torch.eye(2, 3), torch.zeros(0, 2), x.new_ones(3)

    check(function, randn((3,)))


@pytest.mark.parametrize("channels_last", [False, True])
def test_rearrangements(channels_last: bool) -> None:
    def function(x: Tensor) -> Any:
        joined = torch.cat([x, x * 2], 1), torch.cat([x.int(), x], -1), torch.stack([x, -x], 1), x.repeat(2, 1, 1, 1, 2)
        padded = [F.pad(x, (2, 1, 0, 3), mode) for mode in ("constant", "reflect", "replicate")], F.pad(x, (-1, 2))
        shuffled = F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, 1:], 2), F.channel_shuffle(x, 2)
        return joined, padded, shuffled, x.roll((2, -1), (2, 3)), x.roll(5), x.triu(1), x[0, 0].diag_embed(-1)

    check(function, lambda: (image(channels_last),))


def test_indexing() -> None:
    def function(x: Tensor, i: Tensor) -> Any:
        wide = (i % 4).expand(3, 4, 3)
        picked = x[i], x[:, i[:, None], i], x[i, :, i], x[torch.arange(3), 1], x.take(i), x.gather(2, wide)
        stored = x.scatter(2, wide, 7), x.scatter_add(1, wide, x), x.slice_scatter(x[:, :2], 1, 1, 4, 2)
        return picked, stored, x.index_select(1, i % 4), F.embedding(wide, x[0]), torch.isin(wide, i)

    check(function, lambda: (torch.randn(3, 4, 5), torch.tensor([2, -1, 0])))


def test_reductions() -> None:
    def function(x: Tensor) -> Any:
        totals = x.sum((0, 2), keepdim=True), x.prod(1), x.mean(), x.cumsum(1), x.cumprod(0), x.count_nonzero(1)
        spreads = x.var(1), torch.std_mean(x, (1, 2), correction=0), x[0].trace()
        return totals, spreads, [x.norm(p, dim=1) for p in (0, 1, 2, 3, INF)], x.sum(dtype=torch.float64)

    check(function, randn((3, 4, 5)))


def test_reductions_with_nan_infinity_and_ties() -> None:
    def function(x: Tensor) -> Any:
        extrema = x.max(1), x.argmin(1), x.argmax(), x.amin(1), x.aminmax(dim=0)
        return extrema, x.nansum(1), x.logsumexp(1), x.softmax(1), x.log_softmax(1)

    check(function, lambda: (torch.tensor([[1, NAN, NAN], [2, 0, 2], [-INF, -INF, -INF], [0, INF, -INF]]),))


def test_empty_and_zero_dim_tensors() -> None:
    def function(empty: Tensor, one: Tensor) -> Any:
        from_empty = empty.sum(0), empty.mean(0), empty.amax(1), empty.T @ empty, empty.logsumexp(0), empty.softmax(0)
        return from_empty, one.sum(-1), one.cumsum(0), one.softmax(0), one.max(0), one.flip(0)

    check(function, randn((0, 3), ()))


@pytest.mark.parametrize("channels_last", [False, True])
def test_normalisation(channels_last: bool) -> None:
    def function(x: Tensor, weight: Tensor, mean: Tensor, variance: Tensor) -> Any:
        batch = [F.batch_norm(x, mean, variance, weight, -weight, training) for training in (False, True, False)]
        return batch, F.group_norm(x, 2, weight, -weight), F.layer_norm(x, (7, 6), x[0, 0], x[0, 1]), F.instance_norm(x)

    check(function, lambda: (image(channels_last), torch.randn(4), torch.randn(4), torch.rand(4) + 1))


@pytest.mark.parametrize("channels_last", [False, True])
def test_pooling(channels_last: bool) -> None:
    def function(x: Tensor) -> Any:
        maxima = F.max_pool2d(x.round(), 3, 2, 1, ceil_mode=True, return_indices=True), F.adaptive_max_pool2d(x, (3, 4))
        means = [F.avg_pool2d(x, 3, 2, 1, True, include_padding) for include_padding in (False, True)]
        return maxima, means, F.adaptive_avg_pool2d(x, (5, 3)), F.adaptive_avg_pool2d(x, 1), F.unfold(x, 2, 2, 1, 3)

    check(function, lambda: (image(channels_last),))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_interpolation(mode: str) -> None:
    def function(x: Tensor) -> Any:
        return [F.interpolate(x, scale_factor=scale, mode=mode) for scale in (2.0, 1.7)], F.interpolate(x, 4, mode=mode)

    check(function, lambda: (image(channels_last=True),), rtol=1e-4, atol=1e-5)


def test_losses() -> None:
    def function(x: Tensor, y: Tensor, classes: Tensor) -> Any:
        regression = F.mse_loss(x, y), F.smooth_l1_loss(x, y, reduction="none"), F.huber_loss(x, y, "sum", 0.5)
        binary = F.binary_cross_entropy(x.sigmoid(), y), F.binary_cross_entropy_with_logits(x, y, pos_weight=y[0])
        return regression, binary, F.cross_entropy(x, classes, y[0]), F.nll_loss(x, classes, reduction="none")

    check(function, lambda: (torch.randn(4, 3), torch.rand(4, 3), torch.tensor([2, -100, 0, 1])))


def test_matrix_products() -> None:
    def function(a: Tensor, b: Tensor, v: Tensor) -> Any:
        added = torch.addmm(v, b[0], a[0], beta=2, alpha=0.5), torch.baddbmm(v * NAN, b, a, beta=0), v.addbmm(b, a)
        return added, a @ b, a[0] @ v, v @ v, v.addr(v, v), (a * 9).long() @ (b * 9).long(), a.cross(b.mT, 1)

    check(function, randn((2, 3, 5), (2, 5, 3), (5,)))


@pytest.mark.parametrize("channels_last", [False, True])
def test_convolution(channels_last: bool) -> None:
    def function(x: Tensor, weight: Tensor) -> Any:
        images = F.conv2d(x, weight, weight[:, 0, 0, 0], 2, 1, groups=2), F.conv_transpose2d(x, weight, stride=2)
        return images, F.conv1d(x[:, :2, 0], weight[..., 0], dilation=2)

    check(function, lambda: (image(channels_last), torch.randn(4, 2, 3, 3)), rtol=1e-4, atol=1e-5)


def test_attention() -> None:
    def function(q: Tensor, k: Tensor, v: Tensor) -> Any:
        attend = F.scaled_dot_product_attention
        q = q.transpose(1, 2)
        k4, v4 = (t[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for t in (k, v))
        mask = torch.arange(7) < torch.arange(5)[:, None]  # The first row sees nothing.
        return attend(q, k4, v4, mask), attend(q.contiguous(), k, v, is_causal=True, scale=0.3, enable_gqa=True)

    check(function, randn((2, 5, 4, 8), (2, 2, 7, 8), (2, 2, 7, 8)))


def test_ops_left_to_aten_keep_their_order_and_layout() -> None:
    def function(x: Tensor) -> Any:
        torch.randn(3)
        drawn = torch.rand_like(x), F.dropout(x, 0.5), torch.randint(9, (4,)), torch.randperm(5), x[1].uniform_()
        return drawn, x.sort(0), x.topk(2), x.median(1), x.cummax(0), x.lgamma()

    random_ops = "randn rand_like bernoulli_ randint randperm uniform_"
    check(function, lambda: (torch.randn(5, 4).t(),), f"{random_ops} sort topk median cummax lgamma")


FAILURES: dict[str, Function] = {
    "sizes": lambda x, i: x + i,
    "dimension": lambda x, i: x.sum(2),
    "bool_subtraction": lambda x, i: x - (x > 0),
    "in_place_cast": lambda x, i: i.mul_(0.5),
    "in_place_broadcast": lambda x, i: x[0].add_(x),
    "expanded_target": lambda x, i: i.expand(2, 2).add_(1),
    "partial_overlap": lambda x, i: x[1:].add_(x[:-1]),
    "overflow": lambda x, i: i.byte().fill_(300),
    "negative_power": lambda x, i: i**-1,
    "view": lambda x, i: x.t().view(-1),
    "matmul_dtypes": lambda x, i: x @ x.t().double(),
    "empty_maximum": lambda x, i: x[:0].amax(0),
    "index_too_large": lambda x, i: x[i + 3],
    "index_too_small": lambda x, i: x[i - 3],
    "range_too_long": lambda x, i: x[torch.arange(4)],
    "negative_embedding": lambda x, i: F.embedding(i, x),
    "negative_gather": lambda x, i: x.gather(0, i[None]),
    "unused_index": lambda x, i: (x[i + 3], x)[1],
    "index_after_a_write": lambda x, i: x.add_(1).index_fill_(0, i + 3, 0),
    "zero_divisor": lambda x, i: 7 % i,
    "probability": lambda x, i: F.binary_cross_entropy(x, x),
    "class": lambda x, i: F.nll_loss(x[:2], i),
}


@pytest.mark.parametrize("name", FAILURES)
def test_bad_input_raises_as_in_eager(name: str) -> None:
    def outcome(function: Function) -> Any:
        x, i = torch.arange(12.0).view(3, 4), torch.tensor([0, -1])
        with pytest.raises((RuntimeError, IndexError)) as raised:
            function(x, i)
        return raised.type, str(raised.value), x.tolist(), i.tolist()

    assert outcome(cdynamo.compile(FAILURES[name])) == outcome(FAILURES[name])


def test_max_pool1d_is_contiguous_whatever_its_input() -> None:
    check(lambda x: (F.max_pool1d(x.transpose(1, 2), 2), F.max_pool1d(x, 2)), randn((2, 6, 4)))
