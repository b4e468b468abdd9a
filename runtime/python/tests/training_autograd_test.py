"""Autograd cannot tell the nodes of a compiled call from eager's."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import cdynamo
from runtime.python.tests.testing.compare import check, outcome, program
from runtime.python.tests.testing.generated import left_to_aten


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


def gradients(module):
    return [parameter.grad for parameter in module.parameters()]


def failure(function, *args, **kwargs):
    """The first words of the error, since the rest names a node."""
    error = outcome(function, *args, **kwargs)
    return (type(error), str(error)[:40]) if isinstance(error, Exception) else None


@program()
def test_independent_outputs_run_backward_apart(compile):
    a, b, unused = leaf(3), leaf(3), leaf(3)
    first, second = compile(lambda a, b, c: (a.exp().sum(), (b.sin() * c.detach()).sum()))(a, b, unused)
    first.backward()
    before = b.grad
    second.backward()
    return a.grad, before, b.grad, unused.grad


@program()
def test_input_that_is_written_gains_the_history_of_what_is_written(compile):
    def write(x, cache, total):
        cache.index_copy_(0, torch.tensor([1]), x.sin()[None])
        total[1:] += x.sum()

    def overwrite(x):
        x.copy_(x.sum(0) * 2)

    x, cache, total = leaf(3), torch.zeros(2, 3), torch.zeros(3)
    compile(write)(x, cache, total)
    (cache.sum() + total.sum()).backward()
    z = leaf(2, 3)
    y = z * 1
    compile(overwrite)(y)
    y.sum().backward()
    return x.grad, z.grad


@program()
def test_output_that_feeds_another_keeps_its_edge(compile):
    x = leaf(4)
    hidden, loss = compile(lambda x: (h := x.tanh(), (h * h).sum()))(x)
    hidden.register_hook(lambda gradient: gradient * 3)
    return torch.autograd.grad(loss, [hidden, x])


@program()
def test_gradients_accumulate_and_a_retained_graph_runs_again(compile):
    x, w = leaf(3, 4), leaf(4, 2)
    y = compile(lambda x, w: (x @ w).sigmoid())(x, w)
    y[0].sum().backward(retain_graph=True)
    y.t().mul(torch.randn(2, 3)).sum().backward()
    return x.grad, w.grad, failure(y.sum().backward)


@program()
def test_graph_that_saves_nothing_runs_backward_twice(compile):
    x = leaf(3)
    y = compile(lambda x: (x + 1).sum())(x)
    return failure(y.backward), failure(y.backward), x.grad


@pytest.mark.parametrize("changed", range(4), ids=["saved_input", "other_input", "saved_output", "other_output"])
def test_only_a_tensor_that_eager_saves_may_not_be_modified(changed):
    def run(compile):
        x = leaf(3)
        a, b = x * 2, x * 3
        tensors = [a, b, *compile(lambda a, b: ((a.sin() + b).exp(), a + b))(a, b)]
        loss = tensors[2].sum() + tensors[3].sum()
        tensors[changed].detach().add_(1)
        error = failure(loss.backward)
        return error, None if error else x.grad

    check(run)


@program()
def test_double_backward_replays_dropout_and_leaves_statistics(compile):
    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Dropout(0.4), nn.Tanh(), nn.Linear(5, 1))
    x = leaf(6, 3)
    (slope,) = torch.autograd.grad(compile(model)(x).sum(), x, create_graph=True)
    slope.square().sum().backward()
    return slope, gradients(model)[::2], dict(model.state_dict())


def test_double_backward_after_a_write_to_an_unsaved_input_is_an_error():
    x = leaf(3)
    offset = torch.ones(3)
    y = cdynamo.compile(lambda x, offset: (x + offset).sin().sum())(x, offset)
    offset.add_(1)
    with pytest.raises(RuntimeError, match=r"Pass a clone\(\) of the input"):
        torch.autograd.grad(y, x, create_graph=True)


@program()
def test_writes_in_place_pass_gradients_on(compile):
    def f(x, y):
        y[1:].mul_(x[1:].cos())
        z = x.exp() + y
        z[0] = 5
        return z.relu_()

    x, w = leaf(4), leaf(4)
    y = w * 2
    z = compile(f)(x, y)
    (z.sum() + y.square().sum()).backward()
    return z, y, x.grad, w.grad


@program()
def test_returned_views_stay_views(compile):
    x = leaf(2, 3)
    whole, row = compile(lambda x: (y := x.sin() + 1, y[1]))(x)
    row.mul_(2)
    whole.sum().backward()
    return whole, row._base is whole, x.grad


@program()
def test_hooks_on_saved_tensors_see_what_eager_saves(compile):
    packed = []
    x = leaf(2, 3)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: packed.append(t.shape) or t.detach(), lambda t: t):
        y = compile(lambda x: (x.sin() @ x.t()).exp().sum())(x)
    y.backward()
    return packed, x.grad


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoint(inside, reentrant):
    def run(compile):
        block = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.GELU())
        x = leaf(3, 4)
        if inside:
            y = compile(lambda x: checkpoint(block, x.sin(), use_reentrant=reentrant))(x)
        else:
            y = checkpoint(compile(block), x, use_reentrant=reentrant)
        y.square().sum().backward()
        return y, x.grad, gradients(block)

    check(run, fullgraph=False)


@program()
def test_batched_gradients(compile):
    x = leaf(3)
    y = compile(lambda x: x.sin() * x)(x)
    return torch.autograd.grad(y, x, torch.eye(3), is_grads_batched=True)


@program()
def test_anomaly_detection_names_the_op(compile):
    x = torch.zeros(2, requires_grad=True)
    with torch.autograd.set_detect_anomaly(True):
        return failure(compile(lambda x: (x.sqrt() * 0).sum())(x).backward)


@program(max_graphs=1)
def test_model_that_is_cut_for_memory(compile):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(640, 640), nn.LayerNorm(640), nn.Tanh()) for _ in range(8)))
    compile(model)(torch.randn(64, 640)).square().mean().backward()
    return gradients(model)


def test_a_chain_of_pointwise_ops_is_recomputed_rather_than_saved():
    y = cdynamo.compile(lambda x: x.sin().cos().tanh().exp().sum())(x := leaf(1000))
    assert [saved.data_ptr() for saved in y.grad_fn.saved_tensors] == [x.data_ptr()]


def test_backward_frees_what_was_saved():
    x = leaf(8) * 2
    alive = weakref.ref(x.untyped_storage())
    loss = cdynamo.compile(lambda x: x.sin().sum())(x)
    del x
    gc.collect()
    assert alive() is not None
    loss.backward()
    assert alive() is None


class Squashed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.silu(x)

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * x.erf() * 7


def test_custom_backward_runs_on_generated_kernels():
    x = leaf(5)
    compiled = cdynamo.compile(lambda x: Squashed.apply(x * 2).sum())
    compiled(x).backward()
    torch.testing.assert_close(x.grad, (2 * x).erf() * 14)
    with torch.autograd.profiler.profile() as profile:
        compiled(x).backward()
    assert "aten::erf" not in {event.name for event in profile.function_events}
    assert left_to_aten() == ["autograd_call"]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_checkpoint_stops_early_inside_another_backends_graph(backend):
    def f(x):
        return x[torch.tensor([2, 0])].sin().exp() + 1

    x = leaf(3)
    got = torch.autograd.grad(checkpoint(cdynamo.compile(f, backend=backend), x, use_reentrant=False).sum(), x)
    torch.testing.assert_close(got, torch.autograd.grad(f(x).sum(), x))
