"""A change to anything that the trace did not read reuses the graph, and numbers that keep changing become inputs."""

import collections
import dataclasses
import logging
import math
import types

import pytest
import torch
from torch import nn

import cdynamo
from runtime.python.tests.testing.compare import check, outcome, program

CALLS = 12  # More than the recompile limit.
GAIN = 2


@dataclasses.dataclass
class Sample:
    x: torch.Tensor
    name: str


@program(max_graphs=1)
def test_unused_and_passed_through_arguments(compile):
    f = compile(lambda x, unused, label, *rest: (x + 1, [label], rest))
    return [f(torch.ones(2), [None, "a", torch.ones(k)][k % 3], f"label{k}", k) for k in range(CALLS)]


@program(max_graphs=1)
def test_fresh_but_equal_arguments(compile):
    Pair = collections.namedtuple("Pair", "x name")

    @compile
    def f(sample, pair, options, op):
        return op(sample.x + pair.x) * options["scales"][0]

    return [
        f(Sample(torch.randn(2), str(k)), Pair(torch.randn(2), str(k)), {"scales": [2.0]}, lambda t: t.sin())
        for k in range(CALLS)
    ]


@program(max_graphs=1)
def test_unread_globals_class_attributes_and_cells(compile):
    class Config:
        scale = 2

    unread, results = 0, []

    @compile
    def f(x):
        return x * Config.scale * GAIN if Config.scale else unread

    for k in range(CALLS):
        unread = globals()["UNREAD"] = Config.note = str(k)
        setattr(Config, f"extra{k}", k)
        results.append(f(torch.ones(2)))
    return results


@program(max_graphs=1)
def test_only_the_type_was_read(compile):
    f = compile(lambda x, note: x + 1 if isinstance(note, str) and note is not None else x)
    return [f(torch.ones(2), str(k)) for k in range(CALLS)]


@program(max_graphs=1)
def test_unread_elements_of_a_list(compile):
    f = compile(lambda batch: batch[0] * 2)
    return [f([torch.ones(2), str(k), torch.ones(k)]) for k in range(CALLS)]


@program(max_graphs=2)
def test_list_with_an_unread_tail(compile):
    f = compile(lambda batch: batch[0] * 2)
    return [f([torch.ones(2), *range(k)]) for k in range(CALLS)]


@program(max_graphs=1)
def test_set_gains_other_members(compile):
    f, seen = compile(lambda x, seen: x + ("a" in seen)), set()
    return [(f(torch.ones(2), seen), seen.add(k)) for k in range(CALLS)]


@program(max_graphs=1)
def test_containers_that_are_only_written(compile):
    history, latest = [], {}

    @compile
    def f(x, note):
        history.append(x + 1)
        history.extend([note])
        latest["note"] = note

    for k in range(CALLS):
        latest[k] = f(torch.randn(2), str(k))
    return history, latest


@program(max_graphs=1)
def test_deque_that_is_only_appended_to(compile):
    window = collections.deque(maxlen=CALLS - 2)
    f = compile(lambda x: window.append(x + 1))
    return [f(torch.randn(2)) for _ in range(CALLS)], window


@program(max_graphs=2)
def test_dict_written_at_a_changing_key(compile):
    @compile
    def f(x, step, results):
        results[step] = x + 1

    results = {}
    return [f(torch.randn(2), step, results) for step in range(CALLS)], results


@program(max_graphs=1)
def test_instances_of_one_module_class_share_a_graph(compile):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(2, 2)

        def forward(self, x):
            return self.linear(x).relu()

    return [compile(Block())(torch.ones(2)) for _ in range(CALLS)]


@program(max_graphs=1)
def test_tensors_replaced_and_moved_within_their_storage(compile):
    state, line = types.SimpleNamespace(), torch.randn(CALLS + 2)
    f, results = compile(lambda x: x * state.weight), []
    for k in range(CALLS):
        state.weight = torch.randn(2)
        results.append(f(line[k : k + 2]))
    return results


@program(max_graphs=1)
def test_closures_of_one_function_share_a_graph(compile):
    def scaler(weight):
        return compile(lambda x: x * weight)

    return [scaler(torch.randn(2))(torch.ones(2)) for _ in range(CALLS)]


@program(max_graphs=2)
def test_returning_to_an_earlier_value(compile):
    f = compile(lambda x, name: getattr(x, name)())
    return [f(torch.ones(2), name) for name in ("sin", "cos") * CALLS]


USES_OF_A_NUMBER = {
    "operand": lambda x, n: (n - x) / (n + 1),
    "arithmetic": lambda x, n: x * (1 - 0.9 ** (n + 1)) + -n // 2 + abs(n) % 3,
    "math": lambda x, n: x * math.cos(math.pi * n / 10) * math.sqrt(n),
    "builtins": lambda x, n: x * min(1.0, n / 5) * max(n, 2) + float(n) + int(n) + round(n / 3),
    "branch": lambda x, n: x + n if n % 2 == 0 else x - n,
    "threshold": lambda x, n: x * n if 4 < n <= 7 else x + 1,
    "keyword": lambda x, n: torch.add(x, x, alpha=n),
    "clamp": lambda x, n: x.clamp(max=n / 20),
    "power": lambda x, n: x.abs() ** (n / 4),
    "comparison": lambda x, n: torch.where(x > n / 10, x, n),
    "fill": lambda x, n: x.masked_fill(x > 0, n) + torch.full_like(x, n),
    "in_place": lambda x, n: x.mul_(n).add_(n),
    "tensor": lambda x, n: x + torch.tensor(n),
    "lerp": lambda x, n: torch.lerp(x, x * 2, n / 20),
    "returned": lambda x, n: (x + 1, n * 2, [n + 0.5], n > 3),
    "summed": lambda x, n: x * sum([n, n, 1]),
    "formatted": lambda x, n: (x + 1, f"step {n}"),
    "divmod": lambda x, n: x * divmod(n, 4)[1],
    "membership": lambda x, n: x * 2 if n in (3, 7) or n in range(9, 11) else x + n,
    "non_number": lambda x, n: x * n if n != "auto" else x,
}


@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize("use", USES_OF_A_NUMBER.values(), ids=USES_OF_A_NUMBER)
def test_changing_number_becomes_an_input(use, kind):
    def run(compile):
        f = compile(use)
        return [f(torch.randn(4), kind(n)) for n in range(2, 2 + CALLS)]

    check(run, max_graphs=4)


@program(max_graphs=3)
def test_changing_index(compile):
    f, table, rates = compile(lambda n: table[n] * rates[n]), torch.randn(CALLS, 2), [k / 7 for k in range(CALLS)]
    return [f(n) for n in range(CALLS)]


EXTREME_USES = {
    "divide": lambda x, n: x * (1 / n),
    "multiply": lambda x, n: x * n,
    "integer": lambda x, n: x.long() + n,
    "narrow": lambda x, n: x.to(torch.int8) * n,
    "half": lambda x, n: x.half() * n,
    "double": lambda x, n: x.double() / n,
    "floor_divide": lambda x, n: x.long() // n,
    "compare": lambda x, n: x.to(torch.uint8) < n,
    "root": lambda x, n: x * n**0.5,
    "power": lambda x, n: x.long() ** n,
    "fill": lambda x, n: x.to(torch.int8).fill_(n),
}


@pytest.mark.parametrize(
    "numbers", [(2, 3, 4, 0, -1, 300, 2**62 + 1, 2**70), (0.5, 1.5, 2.5, -0.0, 1e-60, 1e60, math.inf, math.nan)]
)
@pytest.mark.parametrize("use", EXTREME_USES.values(), ids=EXTREME_USES)
def test_changing_number_reaches_extreme_values(use, numbers):
    def run(compile):
        f = compile(use, fullgraph=False)
        return [outcome(f, torch.tensor([1.0, 2.0, 3.0]), n) for n in numbers]

    check(run, min_ops=0)


@program(max_graphs=3)
def test_counters_in_a_global_a_cell_a_dict_and_a_list(compile):
    global GAIN
    GAIN, cell, table, row = 2, 0.5, collections.Counter(), [0]

    @compile
    def f(x):
        global GAIN
        nonlocal cell
        GAIN += 1
        cell *= 0.9
        table["calls"] += 1
        row[0] += 2
        return x * GAIN + cell * table["calls"] - row[0]

    return [f(torch.ones(2)) for _ in range(CALLS)], GAIN, cell.hex(), table, row


@program(fullgraph=False, max_graphs=5)
def test_results_of_item_and_tolist(compile):
    @compile
    def f(x):
        low, high = torch.stack(x.aminmax()).tolist()
        return (x - low) / (high - low) * int(x.argmax())

    return [f(torch.randn(20)) for _ in range(CALLS)]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda state: state.update(x=torch.ones(3)), "x"),
        (lambda state: state.update(x=torch.ones(2).double()), "x"),
        (lambda state: state["options"].update(mode="b"), "options['mode']"),
        (lambda state: setattr(state["sample"], "name", "other"), "sample.name"),
        (lambda state: globals().update(GAIN=-7), "GAIN"),
        (lambda state: state["layer"].eval(), "layer.training"),
        (lambda state: torch.set_grad_enabled(False), "grad"),
    ],
)
def test_reason_names_the_variable(change, name, caplog):
    @cdynamo.compile(fullgraph=True, backend="eager")
    def f(x, options, sample, layer):
        return layer(x) * len(options["mode"] + sample.name) * GAIN

    state = {"x": torch.ones(2), "options": {"mode": "a"}, "sample": Sample(None, "s"), "layer": nn.Dropout(0.0)}
    with caplog.at_level(logging.INFO, "cdynamo.recompiles"), torch.enable_grad():
        f(**state)
        assert not caplog.messages
        change(state)
        f(**state)
    (message,) = caplog.messages
    assert name in message.partition("\n")[2]


@program(max_graphs=3)
def test_growing_history_read_from_its_end(compile):
    history = [torch.zeros(2)]

    @compile
    def f(x):
        history.append(history[-1] + x)
        return history[-1] * len(history)

    return [f(torch.randn(2)) for _ in range(12)], history


@program()
def test_changing_number_raises_for_one_value(compile):
    def g(x, n):
        try:
            return x * (1 / (n - 5))
        except ZeroDivisionError:
            return -x

    f = compile(g)
    return [f(torch.ones(3), n) for n in range(12)]


@program()
def test_changing_number_decides_a_loop(compile):
    def g(x, n):
        while n > 10:
            n -= 10
            x = x * 2
        return x + n

    f = compile(g)
    return [f(torch.ones(3), n) for n in range(35)]


@program()
def test_changing_numbers_that_were_equal_come_apart(compile):
    f = compile(lambda x, a, b: x * a - b)
    return [f(torch.ones(3), a, b) for a, b in [(1, 1), (2, 2), (3, 3), (4, 9), (5, 1)]]
