"""Numbers and sizes that depend on a tensor's data."""

import math

import pytest
import torch
import torch.nn.functional as F

import cdynamo
from runtime.python.tests.testing.compare import check, outcome
from runtime.python.tests.testing.generated import left_to_aten


@pytest.fixture
def captured():
    with cdynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        yield


def with_positives(count):
    """Twelve numbers in any order, of which `count` are positive."""
    return (torch.rand(12) + 0.5) * torch.where(torch.randperm(12) < count, 1, -1)


def checked_slice(x):
    n = (x > 0).sum().item()
    torch._check(n >= 2)
    return x[:n].cos() if n > 1 else x


def assigned(x):
    y = x * 2
    y[x > 0] = x[x > 0].sqrt()
    return y


USES = {
    "float": lambda x: x * x.max().item() + 1,
    "float_arithmetic": lambda x: x / math.sqrt(abs(-(x.sum().item() ** 2)) / 3 + 1),
    "returned": lambda x: (x.sum().item(), (x > 0).sum().item() * 2 + 1, x.sum().item() > 0, (x > 0).all().item()),
    "conversions": lambda x: (float(x[0]), int(x[1] * 9), int((x > 0).sum()) / 2, max(x[0].item(), 0.25)),
    "int_operand": lambda x: x + (x > 0).sum().item(),
    "size": lambda x: torch.arange((x > 0).sum().item()).float().exp(),
    "checked_slice": checked_slice,
    "tolist": lambda x: [part.sum() for part in x.split(torch.stack([(x > 0).sum(), (x <= 0).sum()]).tolist())],
    "nonzero": lambda x: (found := (x.view(3, 4) > 0).nonzero(), found.stride(), found.shape, found * 2),
    "where": lambda x: x.view(3, 4)[torch.where(x.view(3, 4) > 0)].exp(),
    "mask": lambda x: x[x > 0].log().mean(),
    "two_masks": lambda x: x[x > 0] * x.cos()[x.sign() == 1],
    "rows": lambda x: F.relu(torch.outer(x, x)[x > 0] @ x.outer(x)),
    "assigned": assigned,
    "masked_select": lambda x: x.masked_select(x > 0) + len(x[x < 0]),
    "unique": lambda x: [each + 1 for each in x.relu().unique(return_inverse=True, return_counts=True)],
    "repeated": lambda x: x.repeat_interleave((x > 0).long() + 1).sin(),
    "random": lambda x: x[torch.rand(12) < x.sigmoid() + 0.3] + torch.rand(()),
    "after_a_write": lambda x: x.add_(0.1)[x > 0] * 2,
}


@pytest.mark.parametrize("name", USES)
@pytest.mark.usefixtures("captured")
def test_one_graph_serves_all_data(name):
    def run(compile):
        f = compile(USES[name])
        inputs = [with_positives(count) for count in (5, 8, 2, 1, 0, 12, 7)]
        return [outcome(f, x) for x in inputs], inputs

    check(run, max_graphs=1)
    left_to_aten()


@pytest.mark.parametrize("name", USES)
def test_without_the_settings_it_is_a_break(name):
    check(lambda compile: compile(USES[name])(with_positives(5)), fullgraph=False)
    with pytest.raises(cdynamo.exc.Unsupported):
        cdynamo.compile(USES[name], fullgraph=True)(with_positives(5))


@pytest.mark.usefixtures("captured")
def test_other_data_runs_on_the_same_kernels():
    f = cdynamo.compile(lambda x: x[x > 0].erf().sum(), fullgraph=True)
    f(with_positives(0))
    with torch.autograd.profiler.profile() as profile:
        f(with_positives(9))
    names = {event.name for event in profile.function_events}
    assert "aten::nonzero" in names and "aten::erf" not in names


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum().item() > 0 else x - 1,
        lambda x: x * 2 if len(x[x > 0]) % 2 else x,
        lambda x: (f"{x.max().item():.2f}", x + 1),
        lambda x: x[x > 0].sort().values.median(),
        lambda x: [x * k for k in range((x > 0).sum().item())],
    ],
)
@pytest.mark.usefixtures("captured")
def test_code_that_needs_the_value_breaks(function):
    def run(compile):
        f = compile(function)
        return [f(with_positives(count)) for count in (5, 8, 3, 10)]

    check(run, fullgraph=False)


@pytest.mark.usefixtures("captured")
def test_python_errors_are_eagers():
    def f(x, log):
        log.add_(1)
        number = x.item()
        return x * (1 / number) + math.sqrt(number), number**400

    def run(compile):
        compiled, log = compile(f), torch.zeros(())
        return [outcome(compiled, torch.tensor(value), log) for value in (2.0, 0.0, -1.0, 1e9, math.nan, 1.5)], log

    check(run, max_graphs=1)


@pytest.mark.usefixtures("captured")
def test_an_input_whose_size_equals_a_measured_one():
    def run(compile):
        f = compile(lambda x, y: x[x > 0] + y)
        counts = [(3, 3), (4, 4), (6, 6), (5, 6), (1, 6), (7, 7)]
        return [outcome(f, with_positives(count), torch.randn(size)) for count, size in counts]

    check(run, max_graphs=2)


@pytest.mark.usefixtures("captured")
def test_gradients_pass_through_a_mask():
    def run(compile):
        f = compile(lambda x: (x.sin()[x > 0].exp() * x.max().item()).sum())
        inputs = [with_positives(count).requires_grad_() for count in (5, 8, 0)]
        return [torch.autograd.grad(f(x), x) for x in inputs]

    check(run, max_graphs=1)


@pytest.mark.usefixtures("captured")
def test_backend_of_pytorch_gets_no_measured_size():
    x = with_positives(5)
    torch.testing.assert_close(cdynamo.compile(USES["mask"], backend="aot_eager")(x), USES["mask"](x))
