"""Bad input raises what eager raises, after the effects that eager has by then and no others."""

import pytest
import torch
import torch.nn.functional as F

from runtime.python.tests.testing.compare import check, outcome, program

ones, tensor = torch.ones, torch.tensor

# An op, good input, and bad input.
CASES = {
    "broadcast": (lambda t: ones(3) + t, ones(3), ones(2)),
    "matmul": (lambda t: ones(2, 3) @ t, ones(3, 2), ones(2, 2)),
    "matmul_dtype": (lambda t: ones(2, 3) @ t, ones(3, 2), ones(3, 2).double()),
    "view": (lambda t: t.view(4), ones(2, 2), ones(2, 2).T),
    "dimension": (lambda t: t.sum(1), ones(2, 2), ones(2)),
    "cat": (lambda t: torch.cat([t, ones(1, 2)]), ones(2, 2), ones(2, 3)),
    "convolution": (lambda t: F.conv2d(t, ones(1, 2, 1, 1)), ones(1, 2, 3, 3), ones(1, 3, 3, 3)),
    "layer_norm": (lambda t: F.layer_norm(t, (3,)), ones(2, 3), ones(3, 2)),
    "cast_in_place": (lambda t: t.clone().mul_(0.5), ones(2), ones(2).long()),
    "overlapping_write": (lambda t: t.mul_(1), ones(2), ones(1).expand(2)),
    "leaf_write": (lambda t: t.mul_(1), ones(2), ones(2, requires_grad=True)),
    "empty_maximum": (lambda t: t.max(), ones(2), ones(0)),
    "not_a_tensor": (torch.sin, ones(2), "text"),
    "none": (lambda t: t.sin(), ones(2), None),
    "unpack_shape": (lambda t: [a * b for a, b in [t.shape]], ones(2, 2), ones(2)),
    "constant_index": (lambda t: t[2], ones(3), ones(2)),
    "index": (lambda t: ones(3)[t], tensor([2, -3]), tensor([3, 0])),
    "unused_index": (lambda t: (ones(3)[t], 1)[1], tensor([2]), tensor([3])),
    "index_put": (lambda t: ones(3).index_put_((t,), tensor(2.0)), tensor([2]), tensor([-4])),
    "embedding": (lambda t: F.embedding(t, ones(3, 2)), tensor([2]), tensor([-1])),
    "gather": (lambda t: ones(3).gather(0, t), tensor([2]), tensor([7])),
    "scatter": (lambda t: ones(3).scatter(0, t, 2.0), tensor([2]), tensor([7])),
    "class_index": (lambda t: F.cross_entropy(ones(1, 3), t), tensor([2]), tensor([3])),
    "one_hot": (lambda t: F.one_hot(t, 3), tensor([2]), tensor([3])),
    "integer_division": (lambda t: 6 // t, tensor([2]), tensor([0])),
    "probability": (lambda t: torch.bernoulli(t), tensor([0.5]), tensor([2.0])),
    "singular": (torch.linalg.inv, torch.eye(2), ones(2, 2)),
}


@pytest.mark.parametrize("fullgraph", [True, False], ids=["fullgraph", "breaks"])
@pytest.mark.parametrize(("op", "good", "bad"), CASES.values(), ids=CASES)
def test_error_and_effects(op, good, bad, fullgraph):
    def run(compile):
        @compile
        def f(value, counter, log):
            counter.add_(1)
            log.append(torch.rand(1))
            result = op(value)
            counter.add_(100)
            log.append(torch.rand(1))
            return result

        counter, log = torch.zeros(1), []
        return [outcome(f, value, counter, log) for value in (bad, good, bad, good)], counter, log

    check(run, fullgraph=fullgraph)


@program()
def test_failure_of_a_kernel_is_caught_inside(compile):
    @compile
    def f(table, index):
        try:
            return table[index] * 2
        except IndexError:
            return -table

    return [f(torch.arange(3.0), tensor([k])) for k in (1, 5, 2)]


@program()
def test_failure_of_a_kernel_unwinds_modes(compile):
    @compile
    def f(table, index):
        with torch.no_grad(), torch.autocast("cpu"):
            return table[index]

    return [outcome(f, torch.arange(3.0), tensor([k])) for k in (1, 5)], torch.is_autocast_enabled("cpu")


@program(fullgraph=False)
def test_failure_after_a_break_repeats_nothing(compile):
    @compile
    def f(table, index):
        print("once")
        table.add_(1)
        return table[index]

    table = torch.zeros(3)
    return [outcome(f, table, tensor([k])) for k in (1, 5, 1)], table


@program()
def test_write_that_fails_half_way(compile):
    f, table = compile(lambda table, index: table.index_add_(0, index, ones(2))), torch.zeros(3)
    return [outcome(f, table, tensor([0, k])) for k in (1, 5)], table


@program(max_graphs=1)
def test_many_bad_calls_do_not_use_up_the_recompile_limit(compile):
    f = compile(lambda x: x @ ones(2))
    return [outcome(f, ones(n)) for n in range(3, 20)], f(ones(2))


@program()
def test_wrong_arguments_to_the_compiled_function(compile):
    f = compile(lambda x, *, scale=2: x * scale)
    return outcome(f), outcome(f, ones(1), 2), outcome(f, ones(1), other=1), f(x=ones(1), scale=3)
