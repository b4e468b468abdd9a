"""`torch.cond`, `while_loop` and `map`. Eager starts PyTorch's compiler for these, so plain Python is the reference."""

import types

import pytest
import torch
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.map import map as torch_map
from torch.testing import assert_close

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend


@pytest.fixture(params=["native", "fx"])
def compile(request, monkeypatch):
    def refuse(*_args, **_kwargs):
        raise AssertionError("PyTorch's compiler was started")

    monkeypatch.setattr(torch, "compile", refuse)
    backend = "native" if request.param == "native" else CountingBackend()
    return lambda function: cdynamo.compile(function, fullgraph=True, backend=backend)


def test_cond_takes_either_branch_from_one_graph():
    backend = CountingBackend()
    f = cdynamo.compile(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), backend=backend)
    x = torch.rand(3)
    assert_close([f(x), f(-x)], [x.sin(), x.cos()])
    assert backend.graphs == 1


def test_cond_with_structures_closures_and_views(compile):
    weight = torch.randn(3, 3)

    def first(x):
        return {"a": (x[1:] @ weight).T, "b": (x, None)}

    def second(x):
        return {"a": x[:, :2] + torch.tensor([1.0, 2.0]), "b": (x.T, None)}

    f = compile(lambda flag, x: torch.cond(flag, first, second, [x * 2]))
    x = torch.randn(3, 3)
    assert_close(f(torch.tensor(True), x), first(x * 2))
    assert_close(f(torch.tensor(False), x), second(x * 2))


def test_cond_on_a_constant_is_a_plain_call(compile):
    log = []
    f = compile(lambda x, flag: torch.cond(flag, lambda t: log.append(1) or t + 1, lambda t: t - 1, (x,)))
    assert_close([f(torch.zeros(1), True), f(torch.zeros(1), False)], [torch.ones(1), -torch.ones(1)])
    assert log == [1]


def test_branch_not_taken_neither_fails_nor_draws(compile):
    f = compile(lambda x, i: torch.cond(i < 3, lambda: x[i[None]] + torch.rand(1), lambda: x[:1] * 0))
    torch.manual_seed(0)
    results = [f(torch.ones(3), torch.tensor(7)), f(torch.ones(3), torch.tensor(1))]
    torch.manual_seed(0)
    assert_close(results, [torch.zeros(1), 1 + torch.rand(1)])


def test_cond_gradients(compile):
    weight = torch.tensor([2.0], requires_grad=True)
    f = compile(lambda x: torch.cond(x > 0, lambda: (x * weight).square(), lambda: x * weight).sum())
    assert [torch.autograd.grad(f(torch.tensor([x])), weight)[0].item() for x in (3.0, -3.0)] == [36.0, -3.0]


def test_while_loop_with_a_nested_cond(compile):
    def body(n, steps):
        return torch.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    f = compile(lambda n: torch.while_loop(lambda n, _: n != 1, body, (n, torch.zeros(()))))
    assert [f(torch.tensor(n))[1].item() for n in (1, 6, 27)] == [0, 8, 111]


def test_while_loop_swaps_and_transposes(compile):
    f = compile(lambda *state: torch.while_loop(lambda i, a, b: i > 0, lambda i, a, b: (i - 1, b.T, a), state))
    a, b = torch.randn(2, 2), torch.randn(2, 2)
    assert_close(f(torch.tensor(3), a, b)[1:], (b, a.T))
    unchanged = f(torch.tensor(0), a, b)[1]
    assert torch.equal(unchanged, a) and unchanged.data_ptr() != a.data_ptr()


def test_while_loop_on_a_python_counter(compile):
    f = compile(lambda x: torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (0, x)))
    assert_close(f(torch.ones(2)), (3, torch.full((2,), 8.0)))


def test_gradient_that_needs_two_rounds_to_arrive(compile):
    weight = torch.tensor(2.0, requires_grad=True)

    def f(rounds):
        start = (rounds, torch.ones(()), torch.ones(()))
        return torch.while_loop(lambda i, a, b: i > 0, lambda i, a, b: (i - 1, b * 1, b * weight), start)[1]

    assert torch.autograd.grad(compile(f)(torch.tensor(3)), weight)[0].item() == 4.0


def test_map(compile):
    f = compile(lambda xs, y: torch_map(lambda row, y: {"sum": row[0].sum() + row[1], "row": row[0] * y}, xs, y))
    a, b, y = torch.randn(3, 4).T, torch.randn(4), torch.randn(3, requires_grad=True)
    with torch.no_grad():
        assert_close(f([a, b], y), {"sum": a.sum(1) + b, "row": a * y})
    assert_close(torch.autograd.grad(f([a, b], y)["row"].sum(), y)[0], a.sum(0))


@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan(compile, reverse):
    def f(a, b):
        return associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, b), -1, reverse, "generic")

    a, b = torch.rand(2, 7), torch.randn(2, 7, requires_grad=True)
    got, want = compile(f)(a, b), f(a, b)
    assert_close((got[1], torch.autograd.grad(got[1].sum(), b)), (want[1], torch.autograd.grad(want[1].sum(), b)))
    assert_close(compile(f)(a, b.detach()), want)


MUTATIONS = {
    "list": lambda state, made, x: state.log.append(1),
    "attribute": lambda state, made, x: setattr(state, "flag", True),
    "traced list": lambda state, made, x: made.append(1),
    "traced object": lambda state, made, x: setattr(made[0], "flag", True),
    "iterator": lambda state, made, x: next(made[1]),
    "tensor": lambda state, made, x: x[0].add_(1),
    "print": lambda state, made, x: print("in the body"),
    "graph break": lambda state, made, x: cdynamo.graph_break(),
}
OPS = {
    "cond": lambda body, x: torch.cond(x.sum() > 0, torch.cos, body, (x,)),
    "while_loop": lambda body, x: torch.while_loop(lambda t: t.sum() < 0, lambda t: (body(t),), (x,)),
    "map": torch_map,
}


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_body_may_not_change_outer_state(op, mutation):
    state, x = types.SimpleNamespace(log=[], flag=False), torch.ones(2, 2)

    def f(x):
        made = [types.SimpleNamespace(), iter([1, 2])]
        state.log.append("before")
        return OPS[op](lambda t: (MUTATIONS[mutation](state, made, t), t.sin())[1], x)

    with pytest.raises(cdynamo.exc.UncapturedHigherOrderOpError):
        cdynamo.compile(f)(x)
    assert (state.log, state.flag, x.tolist()) == ([], False, [[1, 1], [1, 1]])


def test_body_may_change_its_own_objects_and_what_it_restores(compile):
    state = types.SimpleNamespace(scale=1)

    def branch(x):
        old, state.scale = state.scale, 5
        parts = []
        parts.append((x * state.scale).add_(1))
        state.scale = old
        with torch.no_grad():
            return parts[0] + 0

    assert_close(compile(lambda x: torch.cond(x > 0, branch, branch, (x,)))(torch.ones(1)), torch.tensor([6.0]))
    assert state.scale == 1


def test_branches_that_disagree_are_a_break(compile):
    with pytest.raises(cdynamo.exc.Unsupported, match="depend on the data"):
        compile(lambda x: torch.cond(x.sum() > 0, lambda: x[:1] + 1, lambda: x + 1))(torch.ones(3))
