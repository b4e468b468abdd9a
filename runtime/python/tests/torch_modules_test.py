"""Modules: containers, hooks, parametrizations, and modules made inside compiled code."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.utils import _pytree as pytree

from runtime.python.tests.testing.compare import check, program, traced


@program()
def test_containers(compile):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.chain = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3))
            self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))
            self.heads = nn.ModuleDict({"b": nn.Tanh(), "a": nn.Sigmoid()})
            self.scales = nn.ParameterList(torch.randn(3) for _ in range(2))
            self.shifts = nn.ParameterDict({"up": torch.randn(3)})

        def forward(self, x):
            x = self.chain[1:](self.chain[-1](x))
            for layer, scale in zip(reversed(self.layers[1:]), self.scales, strict=True):
                x = layer(x) * scale + self.shifts["up"]
            named = {name: head(x) for name, head in self.heads.items()}
            return named, "a" in self.heads, [name for name, _ in self.named_parameters()], len(list(self.modules()))

    return compile(Net())(torch.randn(3))


@program()
def test_forward_hooks_come_and_go(compile):
    layer, log, x = nn.Linear(3, 3), [], torch.randn(3)
    compiled = compile(lambda t: layer(t))
    results = [compiled(x)]
    registrations = [
        lambda: layer.register_forward_pre_hook(lambda m, args: (args[0] * 2,)),
        lambda: layer.register_forward_pre_hook(lambda m, a, k: ((), {"input": a[0] + 1}), with_kwargs=True),
        lambda: layer.register_forward_hook(lambda m, args, out: log.append(out), prepend=True),
        lambda: layer.register_forward_hook(lambda m, a, k, out: out.relu(), with_kwargs=True, always_call=True),
        lambda: nn.modules.module.register_module_forward_hook(lambda m, args, out: -out),
        lambda: nn.modules.module.register_module_forward_pre_hook(lambda m, args: log.append(type(m).__name__)),
    ]
    for register in registrations:
        with register():
            results.append(compiled(x))
    return results, compiled(x), log


@program()
def test_hook_registered_and_removed_inside(compile):
    layer = nn.Linear(3, 3)

    def f(x):
        seen = []
        handle = layer.register_forward_hook(lambda m, args, out: seen.append(out))
        y = layer(x).sin()
        handle.remove()
        return layer(y), seen

    compiled = compile(f)
    return [compiled(torch.randn(3)) for _ in range(3)], len(layer._forward_hooks)


@program(fullgraph=False)
def test_backward_hooks(compile):
    net, log = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), []
    net[0].register_full_backward_hook(lambda m, into, out: log.append(out) or (into[0] * 2,))
    net[1].register_full_backward_pre_hook(lambda m, out: (out[0] + 1,))
    x = torch.randn(3, requires_grad=True)
    compile(lambda t: net(t.sin()).sum())(x).backward()
    return x.grad, log


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).T


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: parametrize.register_parametrization(layer, "weight", Symmetric()),
    ],
)
def test_parametrizations(wrap, gradients):
    def run(compile):
        layer = wrap(nn.Linear(4, 4))
        compiled = compile(layer)
        with torch.set_grad_enabled(gradients):
            results = [compiled(torch.randn(2, 4)) for _ in range(2)]
        if gradients:
            results[1].sum().backward()
        return results, list(layer.buffers()), [p.grad for p in layer.parameters()]

    check(run)


@program()
def test_modules_made_inside(compile):
    def f(x):
        net = nn.Sequential(nn.Linear(3, 2), nn.LayerNorm(2), nn.Softmax(-1))
        return net, nn.MSELoss()(net(x), torch.zeros(2))

    observed = []
    for _ in range(2):
        net, loss = compile(f)(torch.randn(3))
        loss.backward()
        observed.append((repr(net), loss, [(name, p, p.grad) for name, p in net.named_parameters()]))
    return observed


@program()
def test_recurrent_modules(compile):
    lstm, gru = nn.LSTM(4, 4, 2, batch_first=True, bidirectional=True), nn.GRU(8, 4)
    f = compile(lambda x: (hidden := lstm(x), hidden[0].stride(), gru(hidden[0])))
    with torch.no_grad():
        short, long = f(torch.randn(3, 2, 4)), f(torch.randn(1, 200, 4))
    return short, long, f(torch.randn(3, 2, 4)), torch.backends.mkldnn.enabled


@program(fullgraph=False, min_ops=0)
def test_lazy_module(compile):
    compiled = compile(nn.LazyLinear(2))
    return [compiled(torch.ones(3)) for _ in range(2)]


@traced()
def test_pytrees(x, y):
    tree = {"a": [x, (y, None)], "b": x + y}
    leaves, structure = pytree.tree_flatten(tree)
    doubled = pytree.tree_map_only(torch.Tensor, lambda t: t * 2, tree)
    return pytree.tree_unflatten(leaves[::-1], structure), doubled, structure == pytree.tree_structure(doubled)
