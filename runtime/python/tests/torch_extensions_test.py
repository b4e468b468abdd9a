"""Ways in which other code plugs into PyTorch: custom ops, `__torch_function__`, scripts and other kinds of tensor."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cdynamo
from runtime.python.tests.testing.compare import check, outcome, program

CALLS = []

needs_script = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")


@torch.library.custom_op("extensions_test::checked", mutates_args=())
def checked(x: torch.Tensor, limit: float) -> torch.Tensor:
    CALLS.append(limit)
    if x.max() > limit:
        raise ValueError(f"over {limit}")
    return x + torch.rand(x.shape)


@torch.library.custom_op("extensions_test::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    if x.max() > 10:
        raise ValueError("too large")
    x.mul_(2)


checked.register_fake(lambda x, limit: torch.empty_like(x))
checked.register_autograd(lambda ctx, grad: (grad * 5, None))


@program()
def test_custom_ops(compile):
    def f(x):
        y = x + 1
        double_(y)
        return checked(y, 100.0) + torch.ops.extensions_test.checked(x, limit=50.0)

    CALLS.clear()
    return compile(f)(torch.ones(3)), list(CALLS)


@pytest.mark.parametrize("caught", [ValueError, KeyError])
@pytest.mark.parametrize("writes", [False, True])
def test_custom_op_that_raises(caught, writes):
    def run(compile):
        log = []

        def f(x):
            log.append("before")
            y = checked(x.add_(1) if writes else x, 100.0)
            try:
                return torch.ops.extensions_test.checked(y, 5.0) * 2
            except caught:
                log.append("handled")
                return y + torch.rand(3)
            finally:
                log.append("after")

        CALLS.clear()
        inputs = [torch.full((3,), value) for value in (0.0, 9.0, 0.0, 200.0)]
        return [outcome(compile(f), x) for x in inputs], inputs, log, list(CALLS)

    check(run)


@program(fullgraph=False)
def test_mutating_custom_op_that_raises(compile):
    log = []

    def f(x):
        y = x + 1
        log.append("before")
        try:
            double_(y)
        except ValueError:
            log.append("handled")
        return y

    return [compile(f)(torch.full((3,), value)) for value in (0.0, 20.0)], log


@program(fullgraph=False)
def test_custom_op_gradients(compile):
    x = torch.zeros(3, requires_grad=True)
    compile(lambda t: checked(t.cos() + t, 9.0).sum())(x).backward()
    return x.grad


class Boxed:
    def __init__(self, value):
        self.value = value

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.sub:
            return NotImplemented
        plain = torch.utils._pytree.tree_map_only(Boxed, lambda box: box.value, args)
        return cls.__name__, function.__name__, len(types), function(*plain, **(kwargs or {}))


class Special(Boxed):
    pass


@program()
def test_torch_function_of_a_class(compile):
    def f(x, box):
        return (
            torch.add(x, box, alpha=2),
            torch.cat([box, Special(x)]),
            x * box,
            x.matmul(box),
            F.relu(box),
            torch.overrides.has_torch_function((x, box)),
        )

    return compile(f)(torch.randn(3), Boxed(torch.randn(3)))


@program(min_ops=0)
def test_torch_function_that_declines(compile):
    return type(outcome(compile(lambda x: torch.sub(x, Boxed(x))), torch.ones(3)))


class Tagged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result + 100 if function is torch.sin else result


OTHER_WORLDS = {
    "numpy": lambda x: torch.from_numpy(np.tanh(x.numpy()) * np.float32(2)) + np.arange(3).sum(),
    "subclass": lambda x: (type(y := torch.sin(x.as_subclass(Tagged)) * 2).__name__, y.as_subclass(torch.Tensor)),
    "vmap": lambda x: torch.func.vmap(lambda t: t * x.sum())(x),
    "grad": lambda x: torch.func.grad(lambda t: t.sin().sum())(x),
    "jvp": lambda x: torch.func.jvp(torch.sin, (x,), (x,)),
    "sparse": lambda x: (x.relu().to_sparse() * 2).to_dense(),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", OTHER_WORLDS)
def test_other_worlds_give_eager_results(name):
    def run(compile):
        f = compile(lambda x: OTHER_WORLDS[name](x.cos()))
        return [f(torch.randn(3)) for _ in range(2)]

    check(run, fullgraph=False)


def script(function):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(function)


@needs_script
@program()
def test_script_function(compile):
    @script
    def scaled(x, factor: float = 2.0, rounds: int = 1):
        for _ in range(rounds):
            x = x * factor if x.size(0) > 2 and torch.jit.is_scripting() else -x
        return x, x.size(0)

    f = compile(lambda x: (scaled(x), scaled(x, 3, rounds=2)))
    return f(torch.randn(3)), f(torch.randn(2))


@needs_script
@program(max_graphs=2)
def test_script_function_fixes_only_the_sizes_that_it_uses(compile):
    @script
    def scaled(x):
        return x.sin() / torch.tensor(x.size(-1), dtype=torch.float).sqrt()

    f = compile(lambda x: scaled(x) + 1)
    return [f(torch.randn(rows, 4)) for rows in (2, 3, 4, 5)], torch._C._get_graph_executor_optimize()


@needs_script
@program()
def test_script_function_that_uses_changing_sizes(compile):
    @script
    def measured(x):
        return x[:1].expand(x.size()) * x.numel(), x.size(0), x.shape, len(x) / 2

    f = compile(lambda x: measured(x))
    return [f(torch.randn(rows, 4)) for rows in (2, 3, 4, 5)]


@needs_script
@program(fullgraph=False)
def test_script_function_that_reads_data_or_prints(compile):
    @script
    def magnitude(x):
        return x if bool(x.sum() > 0) else -x

    @script
    def loud(x):
        print("called")
        return x

    f = compile(lambda x: loud(magnitude(x * 2)))
    return f(torch.ones(3)), f(-torch.ones(3))


def test_what_torch_compile_wrapped_is_traced():
    def refuse(_graph, _inputs):
        raise AssertionError("PyTorch's compiler was started")

    layer, x = torch.nn.Linear(3, 3), torch.randn(3)
    function, module = torch.compile(lambda t: t.sin(), backend=refuse), torch.compile(layer, backend=refuse)
    torch.testing.assert_close(cdynamo.compile(lambda t: module(function(t)), fullgraph=True)(x), layer(x.sin()))


def test_what_torch_disabled_runs_eagerly():
    disabled = torch.compiler.disable(lambda t: (t + 1, torch.compiler.is_compiling()))
    f = cdynamo.compile(lambda t: (disabled(t * 2)[1], torch.compiler.is_compiling(), t + 1))
    assert [f(torch.ones(1))[:2] for _ in range(2)] == [(False, True)] * 2


def test_modules_can_be_made_inside_after_pytorchs_compiler_has_patched_them():
    torch.compile(lambda t: t + 1, backend="eager")(torch.ones(1))
    layers, x = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU()), torch.randn(3)
    torch.testing.assert_close(cdynamo.compile(lambda t: layers[:1](t), fullgraph=True)(x), x.tanh())
