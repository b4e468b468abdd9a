"""Capture resumes after a graph break, wherever it is, with the frame's state intact."""

import collections
import contextlib
import functools
import inspect
import itertools
import logging
import sys

import pytest
import torch
from torch import nn

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend, check, outcome, program, traced

breaking = functools.partial(traced, fullgraph=False)
breaking_program = functools.partial(program, fullgraph=False)


def noisy(value):
    print("noisy")
    return value


def stage(x):
    """Two ops, with a break between them."""
    return noisy(x.sin()).cos()


ITERABLES = {
    "list": lambda: [1, 2, 3],
    "range": lambda: range(3),
    "text": lambda: "abc",
    "dict": lambda: {"a": 1, "b": 2, "c": 3}.items(),
    "ordered": lambda: collections.OrderedDict(a=1, b=2, c=3).values(),
    "set": lambda: {1, 2, 3},
    "deque": lambda: collections.deque([1, 2, 3]),
    "reversed": lambda: reversed([1, 2, 3]),
    "zip": lambda: zip(range(3), itertools.count(), strict=False),
    "chain": lambda: itertools.chain([1], itertools.product("ab")),
    "generator": lambda: (k * 2 for k in range(3)),
    "modules": lambda: nn.ModuleList([nn.ReLU(), nn.Tanh()]),
    "tensor": lambda: torch.arange(3),
}


@pytest.mark.parametrize("make", ITERABLES.values(), ids=ITERABLES)
def test_break_in_a_loop_over(make):
    def f(x):
        x = x.exp()
        for item in make():
            x = x.sin()
            print(item)
            x = x.cos()
        return x.tanh()

    check(lambda compile: [compile(f)(torch.randn(2)) for _ in range(2)], fullgraph=False, min_ops=4, max_graphs=6)


@breaking_program(min_ops=2, max_graphs=4)
def test_loop_variable_changes_on_each_iteration(compile):
    @compile
    def f(x, names):
        log = []
        for k, name in enumerate(names):
            x = x * 0.5 + k
            log.append((name, x.sum().item()))
        return x, log

    return f(torch.randn(2), [f"n{k}" for k in range(40)])


@breaking_program(min_ops=30)
def test_loop_over_layers_that_each_break(compile):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            kinds = [type(f"Layer{k}", (nn.Module,), {"forward": eval(f"lambda s, x: x + {k}")}) for k in range(30)]
            self.layers = nn.ModuleList(kind() for kind in kinds)

        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
                print(tuple(x.shape))
            return x

    return compile(Net())(torch.randn(2))


@breaking_program(min_ops=60)
def test_thirty_module_classes_with_a_break_each(compile):
    def layer(k):
        scope = {}
        exec(f"def forward(self, x):\n x = x + {k}\n print({k})\n return x * 0.5", scope)
        return type(f"Layer{k}", (nn.Module,), {"forward": scope["forward"]})()

    model = compile(nn.Sequential(*map(layer, range(30))))
    return model(torch.randn(2)), model(torch.randn(2))


@breaking_program(min_ops=31)
def test_thirty_module_classes_from_one_factory(compile):
    def layer(op):
        class Layer(nn.Module):
            def forward(self, x):
                return op(noisy(x + 1))

        return Layer()

    model = nn.Sequential(*(layer(eval(f"lambda x: x * {k / 30}")) for k in range(30)))
    return compile(lambda x: model(x))(torch.randn(2))


def test_long_loop_with_a_break_stays_compiled_in_constant_stack(caplog):
    iterations, depths, counting = 100_000, set(), CountingBackend()

    @torch.compiler.disable
    def note_depth():
        frame, depth = sys._getframe(), 0
        while frame := frame.f_back:
            depth += 1
        depths.add(depth)

    @cdynamo.compile(backend=counting)
    def f(x):
        for k in range(iterations):
            x = x + 1
            sys.stdout.flush()
            if k % 10_000 == 9_999:
                note_depth()
        return x

    with caplog.at_level(logging.WARNING, "cdynamo.recompiles"):
        assert f(torch.zeros(1)).item() == iterations
    assert counting.runs == iterations
    assert counting.graphs <= 6
    assert len(depths) == 1
    assert not caplog.messages


@breaking(min_ops=4)
def test_nested_loops_with_exits(x):
    for i in range(3):
        for j in range(3):
            if (x * j).abs().sum() > 1e9 or j == i:
                continue
            x = stage(x)
            if j > i:
                break
        else:
            x = x + i
    return x


@breaking(min_ops=4)
def test_break_in_each_clause_of_a_try(x):
    for fails in (True, False):
        try:
            x = noisy(x.sin())
            if fails:
                raise KeyError(fails)
        except KeyError as error:
            print(repr(error), repr(sys.exception()))
            x = x.cos()
            print(repr(sys.exception()))
        else:
            x = noisy(x.tanh())
        finally:
            print(sys.exception())
            x = x.exp()
    return x, sys.exception()


@breaking(min_ops=3)
def test_exception_from_the_breaking_call_is_caught(x):
    x = x.sin()
    try:
        x = x.cos()
        torch.linalg.cholesky(-torch.eye(2) * x.sum().abs().item())
    except torch.linalg.LinAlgError:
        x = x.tanh()
    return x


@breaking_program(min_ops=2)
def test_reraise_and_chain_after_a_break(compile):
    @compile
    def f(x, bare):
        try:
            x.add_(1)
            raise KeyError("first")
        except KeyError:
            print("handling")
            x.mul_(2)
            if bare:
                raise
            raise ValueError("second")  # noqa: B904
        finally:
            print("leaving")

    x = torch.zeros(2)
    return outcome(f, x, True), outcome(f, x, False), x, sys.exception()


@breaking(min_ops=3)
def test_return_value_waits_for_a_finally_that_breaks(x):
    try:
        return x.sin()
    finally:
        x.add_(1)
        print("finally")
        x.mul_(2)


@breaking(min_ops=2)
def test_break_in_except_star(x):
    try:
        raise ExceptionGroup("g", [KeyError(1), ValueError(2)])
    except* KeyError as group:
        print(repr(group))
        x = x.sin()
    except* ValueError:
        x = stage(x)
    return x


class Section:
    def __enter__(self):
        print("enter")
        return 2

    def __exit__(self, kind, error, traceback):
        print("exit", kind, traceback and traceback.tb_frame.f_code.co_name)
        return kind is KeyError


@breaking(min_ops=3)
def test_context_manager_that_breaks_and_swallows(x):
    with Section() as k, contextlib.ExitStack() as stack:
        stack.callback(print, "callback")
        x = noisy(x * k).sin()
        raise KeyError
    return x.cos()


@breaking_program(min_ops=3)
def test_modes_span_a_break(compile):
    @compile
    def f(a):
        with torch.autocast("cpu"), torch.no_grad():
            b = a @ a
            print(torch.is_autocast_enabled("cpu"), torch.is_grad_enabled())
            with torch.inference_mode():
                c = noisy(a @ a) + 1
        return b, c, c.is_inference(), a @ a

    return f(torch.randn(2, 2, requires_grad=True)), torch.is_autocast_enabled("cpu")


@breaking(min_ops=4)
def test_break_amid_operands(x):
    row, table = [x, x], {}
    row[noisy(0)] += stage(x)
    a, (b, *c) = x.exp(), noisy((1, 2, 3))
    table[noisy("k")] = f"{b:{noisy(3)}}{c}", 1 < noisy(2) < noisy(3), x.add(other=noisy(a), alpha=2)
    return row, table, dict(*noisy([]), p=1, **noisy({"q": 2})), x[noisy(1) : noisy(2)], (*row, *noisy(c))


@breaking(min_ops=3)
def test_break_in_match(x):
    match {"scale": [noisy(2), x.sin()], "other": 1}:
        case {"scale": [k, t]} if t.sum() > 1e9:
            return t * k
        case {"scale": [k, t], **rest} if noisy(k):
            return stage(t), rest


@breaking(min_ops=3)
def test_cells_are_shared_across_a_break(x):
    total = x.sin()

    def add(t):
        nonlocal total
        total = total + noisy(t)

    add(1)
    print(total.shape)
    total = total * 2
    add(x)
    return total


@breaking(min_ops=2)
def test_unbound_and_aliased_locals_across_a_break(x):
    row = alias = [x.sin()]
    view = row[0][1:]
    gone = 1
    del gone
    print("split")
    view.add_(1)
    alias.append(outcome(lambda: late))
    late = 1
    return row, view, sorted(locals())


@breaking(min_ops=4)
def test_break_in_nested_comprehensions(x):
    k = "kept"
    return {k: [stage(x * j) for j in range(2) if noisy(True)] for k in "ab"}, k, sum(stage(x) for _ in range(2))


@breaking_program(min_ops=10)
def test_break_in_special_methods(compile):
    class Base:
        def __init__(self, x):
            self.x = noisy(x + 1) + 2

    class Thing(Base):
        def __init__(self, x):
            print("making")
            super().__init__(x * 2)

        @property
        def value(self):
            return noisy(self.x - 1) - 2

        def __getitem__(self, k):
            return noisy(self.value / 2) / k

        def __add__(self, other):
            return noisy(self[3] ** 2) ** other

    return compile(lambda x: (Thing(x) + 2).sqrt())(torch.randn(2))


@breaking(min_ops=3)
def test_break_in_a_callback_of_a_builtin(x):
    rows = list(map(stage, [x, x.exp()]))
    return sorted(rows, key=lambda t: t.sum().item()), functools.reduce(lambda a, b: noisy(a * b), rows)


@breaking(min_ops=2)
def test_recursion_with_a_break_at_each_level(x):
    def descend(t, n):
        return t if n == 0 else descend(noisy(t + 1), n - 1) * 0.5

    return descend(x, 20)


@breaking(min_ops=4)
def test_generator_breaks_around_send_and_cleanup(x):
    def running(total):
        try:
            while True:
                total = noisy(total.sin()) + (yield total.cos())
        finally:
            print("closed")

    source = running(x)
    results = [next(source), source.send(1), source.send(x)]
    source.close()
    return results, results[-1].exp()


@breaking(min_ops=3)
def test_generator_is_suspended_while_its_consumer_breaks(x):
    def produce():
        for k in range(3):
            yield x.sin() * k

    for item in produce():
        print(item.shape)
        x = x + item
    return x


@breaking_program(min_ops=4)
def test_hooks_that_break(compile):
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    model[0].register_forward_hook(lambda module, args, result: stage(result))
    return compile(model)(torch.randn(2))


@breaking(min_ops=3)
def test_random_tensors_keep_their_order(x):
    first = torch.rand(3) + x
    state = torch.get_rng_state()
    second = torch.rand(3)
    torch.set_rng_state(state)
    return first, second, torch.rand(3) + torch.randint(9, ()).item()


@breaking(min_ops=2)
def test_frame_is_visible_at_a_break(x):
    y = x.sin()
    frame = inspect.currentframe()
    return y.cos(), frame.f_code.co_name, frame.f_globals is globals(), sys._getframe().f_lineno, sorted(locals())


@breaking_program(min_ops=2)
def test_callee_sees_its_callers_frames(compile):
    def callers(x):
        y = x.sin()
        return y, [sys._getframe(depth).f_code.co_name for depth in range(3)]

    def middle(x):
        return callers(x.cos())

    def outer(x):
        return middle(x)

    return compile(outer)(torch.ones(2))


@breaking_program(min_ops=2)
def test_eager_code_at_a_break_changes_what_was_read(compile):
    state = {"scale": 2}

    @torch.compiler.disable
    def bump(x):
        state["scale"] += 1
        x.unsqueeze_(0)

    @compile
    def f(x):
        y = x * state["scale"]
        bump(x)
        return y + x * state["scale"], x.ndim

    return [f(torch.ones(2)) for _ in range(3)]


def test_is_compiling_only_in_the_trace():
    ask = torch.compiler.disable(torch.compiler.is_compiling)
    f = cdynamo.compile(lambda x: (torch.compiler.is_compiling(), ask(), torch.compiler.is_compiling()))
    assert f(torch.ones(1)) == (True, False, True)


def test_break_is_logged_with_line_cause_and_remedy(caplog):
    def f(x):
        return x + 1 if x.sum() > 0 else x

    with caplog.at_level(logging.INFO, "cdynamo.graph_breaks"):
        cdynamo.compile(f)(torch.ones(2))
    message = caplog.messages[0]
    assert f'breaks_resume_test.py", line {f.__code__.co_firstlineno + 1}' in message
    assert "branches on a tensor" in message
    assert "torch.where" in message


@breaking_program(min_ops=2)
def test_function_calls_itself_between_breaks(compile):
    @compile
    def f(x, n):
        y = x + n
        print(n)
        if n:
            y = y + f(y, n - 1)
        print(n)
        return y * 2

    return f(torch.ones(2), 12)


@breaking_program(min_ops=2)
def test_loop_over_a_list_that_grows(compile):
    @compile
    def f(x, row):
        for k in row:
            x = x + k
            print(k)
            if k < 3:
                row.append(k + 2)
        return x * 2

    row = [0, 1]
    return f(torch.ones(2), row), row


@breaking_program(min_ops=2)
def test_break_in_loop_over_given_dict_that_is_written(compile):
    @compile
    def f(x, table):
        for k, v in table.items():
            table[k] = x * v
            print(k)
            table[k] = table[k] + 1
        return x * 2

    table = {"a": 1, "b": 2, "c": 3}
    return f(torch.ones(2), table), table


@breaking_program(min_ops=2)
def test_star_arguments_change_across_a_break(compile):
    @compile
    def f(x, *args, **kwargs):
        k = kwargs.pop("k")
        x = x * k
        print(kwargs, args)
        kwargs["z"] = 1
        return x + len(kwargs), kwargs

    return f(torch.ones(2), 1, k=2, j=3), f(torch.ones(2), k=2)


@program(fullgraph=False)
def test_generator_breaks_inside_words_that_hold_several_instructions_and_inside_handlers(compile):
    def values(x, log):
        for k in range(3):
            a, b = x + k, x - k
            yield (a.sum() > 4) or b
            if a.sum() < b.sum() + 7:
                yield not not a.max()
            try:
                with contextlib.nullcontext():
                    raise KeyError(k)
            except KeyError:
                print(a.tolist())
                yield a * b
                if k == 2:
                    raise
            finally:
                log.append(bool(b.min() < 0))

    def consume(x, log):
        for value in values(x, log):
            log.append(value)

    f, logs = compile(consume), [[], []]
    return [repr(outcome(f, torch.ones(3), log)) for log in logs], logs
