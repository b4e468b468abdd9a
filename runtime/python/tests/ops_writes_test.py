"""Ops whose writes are not what their schemas suggest: which versions advance, and which memory changes."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cdynamo

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    yield
    cdynamo.reset()


def fused_adam(x, a, b, c):
    step = torch.ones(())
    options = {
        "lr": 0.1,
        "beta1": 0.9,
        "beta2": 0.99,
        "weight_decay": 0.0,
        "eps": 1e-8,
        "amsgrad": False,
        "maximize": False,
    }
    torch._fused_adam_([a], [x[0]], [b], [c], [], [step], **options)


CAPTURED = {
    "batch_norm_legit": lambda x, a, b, c: aten._native_batch_norm_legit(x, a, a, b, c, True, 0.1, 1e-5),
    "batch_norm_with_update": lambda x, a, b, c: aten._batch_norm_with_update(x, a, a, b, c, 0.1, 1e-5),
    "fused_adam": fused_adam,
    "foreach": lambda x, a, b, c: torch._foreach_lgamma_([a, b]),
    "list_out": lambda x, a, b, c: torch.split_copy(x.view(-1)[:8], 4, out=[a, b]),
    "rrelu_in_place": lambda x, a, b, c: F.rrelu_(x, training=True),
    "kron_out": lambda x, a, b, c: torch.kron(a, b[:3], out=x.view(-1)),
    "unsafe_view": lambda x, a, b, c: aten._unsafe_view(x, [12])[1:].add_(1),
    "unsafe_split": lambda x, a, b, c: x.unsafe_split(1)[1].add_(1),
    "randn_out": lambda x, a, b, c: torch.randn(4, out=a),
    "resize_to_the_same": lambda x, a, b, c: (a.resize_(4), b.resize_as_(c)),
}
BREAKING = {
    "some_versions": lambda x, a, b, c: aten.rrelu_with_noise_(a, b, training=True),
    "narrow_copy_with_gaps": lambda x, a, b, c: torch.narrow_copy(a, 0, 0, 3, out=x[:, 0]),
    "pooling_with_gaps": lambda x, a, b, c: torch._C._nn.avg_pool3d(
        a.view(1, 1, 1, 4), 1, out=x.view(1, 1, 1, 12)[..., ::3]
    ),
}


@pytest.mark.parametrize("name", CAPTURED | BREAKING)
def test_versions_and_memory_are_eagers(name):
    def outcome(function):
        torch.manual_seed(0)
        inputs = torch.randn(3, 4), torch.rand(4), torch.rand(4), torch.rand(4)
        function(*inputs)
        return inputs, [tensor._version for tensor in inputs]

    function = (CAPTURED | BREAKING)[name]
    assert_close(outcome(cdynamo.compile(function, fullgraph=name in CAPTURED)), outcome(function))


def test_soft_margin_loss_overflows_in_half_precision():
    compiled = cdynamo.compile(lambda x, y: F.soft_margin_loss(x, y, reduction="none"), fullgraph=True)
    x, y = torch.tensor([-12.0, -10.0, 0.0]).half(), torch.ones(3).half()
    assert (
        compiled(x, y).tolist() == F.soft_margin_loss(x, y, reduction="none").tolist() == [torch.inf, 10, 0.693359375]
    )


def test_copies_of_views_are_generated_and_share_nothing():
    def function(x):
        y = x.t()
        y[0] += 1
        copies = torch.diag(y, 1), torch.t_copy(x), torch.expand_copy(y, (2, 4, 3)), torch.unfold_copy(y, 0, 2, 1)
        y.zero_()
        return *copies, *torch.split_with_sizes_copy(y + 1, [1, 0, 3])

    got = cdynamo.compile(function, fullgraph=True)(torch.arange(12.0).view(3, 4))
    assert_close(got, function(torch.arange(12.0).view(3, 4)), check_stride=True)
    assert [summary[1:] for summary in cdynamo._C.graph_summaries()] == [((), "")]
