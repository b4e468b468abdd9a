"""Autograd's Python side: custom Functions, hooks, gradients as attributes, and checkpoints."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from runtime.python.tests.testing.compare import check, outcome, program


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


class Skewed(torch.autograd.Function):
    """Its gradient is not its derivative, so only the real `backward` gives it."""

    @staticmethod
    def forward(ctx, x, factor, y):
        product = x * y
        ctx.save_for_backward(x, None, product)
        ctx.factor, ctx.seen, ctx.extra = factor, ctx.needs_input_grad, [y + 1, x.shape]
        order = x.argsort().float()
        ctx.mark_non_differentiable(order)
        return product, "label", order, x

    @staticmethod
    def backward(ctx, first, _label, _order, last):
        x, nothing, product = ctx.saved_tensors
        assert nothing is None and ctx.seen == ctx.needs_input_grad
        return first * product * ctx.factor + last + ctx.extra[0], None, x if ctx.needs_input_grad[2] else None


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(x, scale=2.0):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[1]

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.scale, None


@program()
def test_function_runs_its_own_backward(compile):
    def f(x, y):
        product, label, order, same = Skewed.apply(x.sin(), 7, y)
        return product, label, order, product.requires_grad, order.requires_grad, (product + same * 3).sum()

    compiled, observed = compile(f), []
    for y in (leaf(3), leaf(3), torch.randn(3)):
        x = leaf(3)
        results = compiled(x, y)
        results[-1].backward()
        observed.append((results, type(results[0].grad_fn).__name__, x.grad, y.grad))
    return observed


@program()
def test_function_with_setup_context(compile):
    x = leaf(3)
    compile(lambda t: (Reversed.apply(t) * 3 + Reversed.apply(t.cos(), 5.0)).sum())(x).backward()
    if torch.__version__ >= "2.13":
        compile(lambda t: Reversed.apply(t, scale=5.0).sum())(x).backward()
    return x.grad


@program()
def test_function_without_gradients(compile):
    f = compile(lambda x: (*Skewed.apply(x, 7, x + 1), torch.is_grad_enabled()))
    x, w = torch.randn(3), leaf(3)
    with torch.no_grad():
        quiet = f(w)
    return f(x), f(x)[3] is x, quiet, quiet[3].requires_grad


@program()
def test_function_that_raises_restores_grad_mode(compile):
    class Failing(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            raise ValueError("no")

    def f(x):
        try:
            return Failing.apply(x)
        except ValueError:
            return x * 2

    return compile(f)(leaf(3)).requires_grad


@pytest.mark.parametrize("oddity", ["escapes", "dirty", "object"])
def test_unusual_functions_are_breaks(oddity):
    def run(compile):
        kept = []

        class Odd(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.notes = {"factor": 5} if oddity == "object" else None
                if oddity == "escapes":
                    kept.append(ctx)
                if oddity == "dirty":
                    ctx.mark_dirty(x)
                    return x.mul_(2)
                return x * 2

            @staticmethod
            def backward(ctx, grad):
                return grad * (ctx.notes or {}).get("factor", 3)

        x = leaf(3)
        compile(lambda t: Odd.apply(t.sin()).sum())(x).backward()
        return x.grad, [type(ctx).__name__ for ctx in kept]

    check(run, fullgraph=False)


@program()
def test_hooks_on_inputs_keep_their_order(compile):
    def f(x, shift):
        x.register_hook(lambda grad: grad + shift)
        x.register_hook(lambda grad: grad * 0).remove()
        return (x * x).sum(), x.register_hook(lambda grad: grad * 2)

    observed = []
    for x in (leaf(3), leaf(3), leaf(3) * 2):
        loss, handle = compile(f)(x, torch.randn(3))
        observed.append(torch.autograd.grad(loss, x))
        handle.remove()
        observed.append(torch.autograd.grad(x.sum(), x))
    return observed


@program()
def test_hook_after_accumulation(compile):
    layer, seen = nn.Linear(3, 1), []

    def f(x):
        layer.bias.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone()))
        return layer(x).sum()

    for _ in range(2):
        compile(f)(torch.ones(3)).backward()
    return seen


@program(fullgraph=False)
def test_hooks_on_intermediates_and_written_inputs_are_not_lost(compile):
    def f(x):
        x.register_hook(lambda grad: grad + 1)
        hidden = x.mul_(3).sin()
        hidden.register_hook(lambda grad: -grad)
        return hidden.sum()

    x = leaf(3)
    compile(f)(x * 2).backward()
    return x.grad, outcome(compile(f), torch.ones(3))


@program(max_graphs=1)
def test_gradients_are_read_and_written(compile):
    layer = nn.Linear(3, 2)

    @torch.no_grad()
    def step():
        for p in layer.parameters():
            if p.grad is not None:
                p -= 0.1 * p.grad
            p.grad = None if p.ndim == 1 else torch.ones_like(p)
        return layer.weight.grad.sum(), layer.bias.grad

    compiled, observed = compile(step), []
    for _ in range(3):
        layer(torch.randn(3)).sum().backward()
        observed.append(compiled())
    return observed, layer.weight, layer.weight.grad, layer.bias.grad


@program(fullgraph=False, min_ops=0)
def test_gradient_of_the_wrong_size_raises(compile):
    def f(x):
        x.grad = torch.ones(2)

    return outcome(compile(f), leaf(3))


@program()
def test_place_in_the_autograd_graph(compile):
    f = compile(lambda x: (x.is_leaf, (x * 2).is_leaf, x.detach().grad_fn, x.data.requires_grad, x.data + 1))
    return [f(x) for x in (torch.randn(3), leaf(3), leaf(3) * 2)]


@program(fullgraph=False)
def test_grad_fn_of_a_result(compile):
    return compile(lambda x: (x.sin().grad_fn is None, x.detach().sin().grad_fn is None))(leaf(3))


@pytest.mark.parametrize("differentiated", [False, True])
def test_writes_through_data_count_no_version(differentiated):
    def run(compile):
        def f(x):
            x.data.mul_(2)
            x.data -= 1
            return x.data[1:], (x if differentiated else x.detach()).sin()

        x = leaf(3)
        view, y = compile(f)(x)
        view.add_(1)
        return y, view, x, x._version

    check(run)


@program(fullgraph=False)
def test_replacing_data(compile):
    def f(x):
        x.data = x.data.double() + 1
        return x * 2

    x = leaf(3)
    return compile(f)(x), x


@program()
def test_new_leaves(compile):
    def f(x):
        a = x.detach().requires_grad_()
        b = torch.ones(3)
        b.requires_grad = True
        c = nn.Parameter(x.detach() * 2)
        d = torch.zeros(3, requires_grad=True)
        return a, b, c, d, isinstance(c, nn.Parameter), x.requires_grad_(True) is x, (a * b * c + d).sum()

    x = leaf(3)
    results = compile(f)(x)
    results[-1].backward()
    return results, [(t.is_leaf, t.grad) for t in results[:4]], x.grad


@program()
def test_checkpoint_recomputes_with_the_same_dropout(compile):
    block = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.Tanh())
    f = compile(lambda x: checkpoint(block, x.sin(), use_reentrant=False).sum())
    x, saved = leaf(2, 4), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape) or t, lambda t: t):
        loss = f(x)
    loss.backward()
    with torch.no_grad():
        return loss, x.grad, block[0].weight.grad, f(x), (4, 4) in saved


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_with_effects_is_a_break(reentrant):
    def run(compile):
        calls = []

        def body(x):
            calls.append(1)
            return x.exp()

        x = leaf(3)
        compile(lambda t: checkpoint(body, t.sin(), use_reentrant=reentrant).sum())(x).backward()
        return x.grad, calls

    check(run, fullgraph=False)
