"""Each backend against eager: values, layouts, aliasing, writes, random streams and failures."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from runtime.backends.testing.harness import Backend, Graph, RerunEagerlyError

Tensor = torch.Tensor


def fx_eager(module: torch.fx.GraphModule, _examples: list[Tensor]) -> Any:
    return module.forward


@pytest.fixture(params=["native", "aten", fx_eager])
def backend(request: pytest.FixtureRequest) -> Backend:
    return request.param


def observe(function: Callable[..., Any], make_inputs: Callable[[], tuple[Tensor, ...]]) -> tuple[Any, Any]:
    """What a call leaves behind: the values, and everything that must be exactly equal."""
    torch.manual_seed(0)
    inputs = make_inputs()
    results = function(*inputs)
    tensors = [*inputs, *(results if isinstance(results, tuple) else [results])]
    facts = [(t.stride(), t.requires_grad, t.is_inference()) for t in tensors]
    identity = [[a is b for b in tensors] for a in tensors]
    sharing = [[a.untyped_storage() is b.untyped_storage() for b in tensors] for a in tensors]
    versions = [t._version for t in inputs if not t.is_inference()]
    return tensors, (facts, identity, sharing, versions, torch.rand(2).tolist(), torch.is_grad_enabled())


def check(backend: Backend, function: Callable[..., Any], make_inputs: Callable[[], tuple[Tensor, ...]]) -> None:
    compiled = Graph(function, *make_inputs()).compile(backend)
    want, want_facts = observe(function, make_inputs)
    for _ in range(2):
        got, got_facts = observe(compiled, make_inputs)
        assert_close(got, want, equal_nan=True)
        assert got_facts == want_facts


def matrix() -> tuple[Tensor]:
    return (torch.randn(3, 4),)


def write_through_views(x: Tensor) -> tuple[Tensor, ...]:
    column, before = x[:, 1], x.sum()
    column.mul_(2)
    x.t()[0, 1:] = -1
    return before, column, x


def share_a_buffer(x: Tensor) -> tuple[Tensor, ...]:
    y = x * 2
    return y, y[1:, ::2], y.detach(), *y.unbind()


def fill_constants(x: Tensor) -> tuple[Tensor, ...]:
    return torch.tensor([1.0, 2.0, 3.0, 4.0]).add_(x[0]), torch.tensor(5), torch.tensor([1, 2]), x[[2, 0]]


def resize_out(x: Tensor) -> tuple[Tensor, ...]:
    return torch.mul(x, 3, out=torch.empty(0)), (x + 1).t_().unsqueeze_(0)


def draw_and_discard(x: Tensor) -> Tensor:
    torch.rand(3)
    return F.dropout(x, 0.5) + torch.randn(4)


def write_without_a_row(x: Tensor) -> tuple[Tensor, ...]:
    x.renorm_(2, 0, 1.0)
    return tuple(torch.linalg.qr(x.t()))


def view_as_other_types(x: Tensor) -> tuple[Tensor, ...]:
    return x.view(torch.int32) + 1, torch.view_as_complex(x.view(3, 2, 2)) * 1j


FUNCTIONS = [
    lambda x: x * 2 + 1,
    lambda x: (x, x.contiguous(), x.t(), x.t() + 1, x[:0].sin()),
    lambda x: (x[0].unsqueeze_(0) + 1, x[1:].t_()),
    write_through_views,
    share_a_buffer,
    fill_constants,
    resize_out,
    draw_and_discard,
    write_without_a_row,
    view_as_other_types,
]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_does_what_eager_does(backend: Backend, function: Callable[..., Any], mode: Any) -> None:
    with mode():
        check(backend, function, matrix)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_views_of_parameters_keep_requires_grad(backend: Backend, mode: Any) -> None:
    weight = torch.randn(3, 4, requires_grad=True)
    with mode():
        check(backend, lambda w: (w.t(), w.detach(), w * 2), lambda: (weight,))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_autocast_is_applied_once(backend: Backend, mode: Any) -> None:
    def function(x: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast("cpu", enabled=False):
            exact = x @ x.t()
        return exact, torch.einsum("ij,kj->ik", x, x)

    with mode(), torch.autocast("cpu"):
        check(backend, function, matrix)
        assert torch.is_autocast_enabled("cpu")


def test_gradients_follow_grad_mode_changes(backend: Backend) -> None:
    def loss(w: Tensor) -> Tensor:
        with torch.no_grad():
            scale = w.sin()
        return (w * scale).relu_().sum()

    w = torch.randn(5, requires_grad=True)
    compiled = Graph(loss, w).compile(backend)
    assert_close(torch.autograd.grad(compiled(w), w), torch.autograd.grad(loss(w), w))
    assert backend != "native" or compiled.summary.generated_kernels > 0


def test_an_input_with_history_may_be_written_but_a_leaf_may_not(backend: Backend) -> None:
    leaf = torch.tensor([-1.0, 2.0], requires_grad=True)
    compiled = Graph(lambda x: x.relu_().sum(), leaf * 3).compile(backend)
    assert torch.autograd.grad(compiled(leaf * 3), leaf)[0].tolist() == [0, 3]
    with pytest.raises(RerunEagerlyError):
        compiled(leaf)


def test_inputs_may_start_to_overlap(backend: Backend) -> None:
    def function(target: Tensor, other: Tensor) -> Tensor:
        return other.cumsum(0) - target.neg_() + other

    def overlapping() -> tuple[Tensor, Tensor]:
        line = torch.randn(8)
        return line[:5], line[3:]

    compiled = Graph(function, torch.randn(5), torch.randn(5)).compile(backend)
    assert_close(observe(compiled, overlapping)[0], observe(function, overlapping)[0])


@pytest.mark.parametrize("fails", [lambda x, i: x[i], lambda x, i: 6 // (i - 9), lambda x, i: x.take(i)])
def test_a_failed_run_changes_nothing(backend: Backend, fails: Callable[..., Tensor]) -> None:
    def function(x: Tensor, i: Tensor) -> Tensor:
        x.add_(torch.rand(3))
        fails(x, i)
        return x.mul_(2)

    x = torch.zeros(3)
    compiled = Graph(function, x, torch.tensor([1])).compile(backend)
    state = torch.get_rng_state()
    with pytest.raises(RerunEagerlyError):
        compiled(x, torch.tensor([9]))
    assert (x.tolist(), x._version) == ([0, 0, 0], 0)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_freed_input_is_not_read(backend: Backend) -> None:
    x = torch.randn(1000)
    compiled = Graph(torch.sin, x).compile(backend)
    x.untyped_storage().resize_(8)
    with pytest.raises(RerunEagerlyError):
        compiled(x)


def test_a_graph_keeps_no_tensor_alive(backend: Backend) -> None:
    x = torch.randn(3)
    graph = Graph(torch.sin, x)
    compiled = graph.compile(backend)
    references = [weakref.ref(x), weakref.ref(compiled(x))]
    del x, graph.examples
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_threads_share_a_graph(backend: Backend) -> None:
    def function(x: Tensor) -> Tensor:
        return torch.lgamma((x @ x).softmax(-1) + 1) + x

    inputs = [torch.randn(128, 128) for _ in range(4)]
    compiled = Graph(function, inputs[0]).compile(backend)
    results: list[list[Tensor]] = [[] for _ in inputs]

    def work(k: int) -> None:
        results[k].extend(compiled(inputs[k]) for _ in range(5))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(len(inputs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, [[function(x)] * 5 for x in inputs], rtol=1e-3, atol=1e-3)


LIBRARY = torch.library.Library("backends_test", "DEF")
SEEN: list[Tensor] = []


def note_and_transpose(x: Tensor, counter: Tensor) -> Tensor:
    SEEN.append(x)
    if counter.add_(1) > 2:
        raise KeyError("too many")
    return x.t().contiguous().t()


LIBRARY.define("note(Tensor x, Tensor(a!) counter) -> Tensor")
LIBRARY.impl("note", note_and_transpose, "CPU")
LIBRARY.impl("note", lambda x, _: x.new_empty(x.shape), "Meta")  # Wrong about the strides.
LIBRARY.define("unfaked(Tensor x) -> Tensor")
LIBRARY.impl("unfaked", SEEN.append, "CompositeExplicitAutograd")


@pytest.mark.parametrize("backend", ["native", "aten"])
@pytest.mark.parametrize("writes_input", [False, True])
def test_a_custom_op_runs_exactly_once_per_call(backend: Backend, writes_input: bool) -> None:
    SEEN.clear()

    def function(x: Tensor, count: Tensor) -> Tensor:
        count = count if writes_input else count.clone()
        return torch.ops.backends_test.note(x * 2, count).view(-1) + count

    x, count = torch.randn(3, 4), torch.tensor(2.0)
    compiled = Graph(function, x, count).compile(backend)
    assert not SEEN
    assert_close(compiled(x, count - 2), x.view(-1) * 2 + 1)
    assert_close(compiled(-x, count - 1), x.view(-1) * -2 + 2)
    with pytest.raises(KeyError, match="too many"):
        compiled(x, count)
    assert count == (3 if writes_input else 2)
    assert_close(SEEN, [x * 2, x * -2, x * 2])


def test_a_custom_op_without_a_fake_is_refused() -> None:
    SEEN.clear()
    with pytest.raises(NotImplementedError, match="fake"):
        Graph(torch.ops.backends_test.unfaked, torch.randn(3))
    assert not SEEN


def test_native_plans_report_what_aten_runs() -> None:
    compiled = Graph(lambda x: torch.linalg.qr(x * 2).R + 1, torch.randn(4, 4)).compile("native")
    assert compiled.summary[1:] == (("linalg_qr",), "")
    assert [is_aten for _, is_aten, _ in compiled.profile()].count(True) == 1


def test_a_user_backend_may_try_the_module_and_meddle() -> None:
    def meddler(module: torch.fx.GraphModule, examples: list[Tensor]) -> Any:
        module(*examples)
        torch.set_grad_enabled(False)
        return module

    x, state = torch.zeros(3), torch.get_rng_state()
    Graph(lambda x: x.add_(torch.rand(3)) * 2, x).compile(meddler)
    assert x.tolist() == [0, 0, 0]
    assert torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("result", "error"), [(None, TypeError), (lambda _: [], TypeError), (lambda _: 1 / 0, ZeroDivisionError)]
)
def test_faults_of_a_user_backend_are_raised(result: Any, error: type[Exception]) -> None:
    x = torch.randn(3)
    with pytest.raises(error):
        Graph(torch.sin, x).compile(lambda *_: result)(x)
