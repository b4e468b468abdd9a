"""Random nests of control flow, with effects, exceptions and graph breaks anywhere, do what they do in eager."""

import contextlib
import functools
import random
import sys

import pytest
import torch

import cdynamo
from runtime.python.tests.testing.compare import outcome
from runtime.python.tests.testing.observations import assert_same, facts_of

SIMPLE = [
    "x = x * 0.5 + n",
    "x.add_(1)",
    "state.view = x[1:]",
    "state.view.mul_(2)",
    "n += 1",
    "n, m = m, n",
    "del m",
    "m = len(log)",
    "log.append((n, m))",
    "log.append(repr(sys.exception()))",
    "log.append(x.clone())",
    "log.append([n + k for k in range(2)])",
    "log.append(torch.is_grad_enabled())",
    "state.count += 1",
    "row = row + [n]",
    "row.append(state.count)",
    "state.row = row",
    "raise KeyError(n)",
    "raise ValueError from None",
    "row[5]",
    "raise",
    "return n",
]
BREAKS = ["opaque(log, n)", "n = int(x[0]) % 3", "log.append([opaque(log, k) for k in range(2)])"]
CONDITIONS = ["n % 2", "len(row) > 1", "state.count < 2"]


class State:
    def __init__(self):
        self.count, self.view = 0, torch.zeros(1)


class Manager:
    def __init__(self, log, swallow):
        self.log, self.swallow = log, swallow

    def __enter__(self):
        self.log.append("enter")

    def __exit__(self, kind, error, traceback):
        self.log.append(repr(error))
        return self.swallow


@contextlib.contextmanager
def section(log):
    try:
        yield
    finally:
        log.append("section")


@torch.compiler.disable
def opaque(log, value):
    log.append((len(log), repr(sys.exception())))
    return value


class Writer:
    """Writes the source of one random function `f(x, log, state)`."""

    def __init__(self, seed, breaks):
        self._random = random.Random(seed)
        self._simple = SIMPLE + (BREAKS * 2 if breaks else [])
        self._conditions = CONDITIONS + (["x.sum() > 3"] if breaks else [])

    def source(self):
        body = ["n, m, row = 0, 1, []", *self._block(3, []), *self._block(3, []), "return x, n, row"]
        return "\n".join(self._under("def f(x, log, state):", body))

    @staticmethod
    def _under(header, lines):
        return [header, *(f"    {line}" for line in lines)]

    def _block(self, depth, extra):
        return [line for _ in range(self._random.randint(1, 3)) for line in self._statement(depth, extra)]

    def _statement(self, depth, extra):
        """`extra` holds the statements that only the enclosing loop or generator allows."""
        pick = self._random.choice
        if depth == 0 or self._random.random() < 0.45:
            return [pick(self._simple + extra * 3)]

        def clause(header, allowed=extra):
            return self._under(header, self._block(depth - 1, allowed))

        def function(name, allowed, *ending):
            body = ["nonlocal x, n, m, row", *self._block(depth - 1, allowed), *ending]
            return self._under(f"def {name}():", body)

        in_loop = [*extra, "break", "continue"]
        match self._random.randrange(8):
            case 0:
                return clause(f"if {pick(self._conditions)}:") + clause("else:")
            case 1:
                return clause(f"for _ in {pick(['range(2)', 'row[:2]', 'enumerate((1, 2))'])}:", in_loop)
            case 2 | 3:
                handler = pick(["except KeyError as error:", "except LookupError:", "except Exception:"])
                return clause("try:") + clause(handler) + pick([[], clause("else:")])
            case 4:
                return clause("try:") + clause("finally:")
            case 5:
                manager = pick(["Manager(log, True)", "Manager(log, False)", "section(log)", "torch.no_grad()"])
                return clause(f"with {manager}:")
            case 6:
                return [*function("inner", []), "log.append(inner())"]
            case _:
                return function("produce", ["yield n"], "yield 0") + clause("for m in produce():", in_loop)


def observe(source, compile):
    scope = {"sys": sys, "torch": torch, "Manager": Manager, "section": section, "opaque": opaque}
    exec(source, scope)
    f, log, state = compile(scope["f"]), [], State()
    inputs = [torch.full((2,), value) for value in (0.0, 2.0, 0.0)]
    with torch.enable_grad():
        results = [(outcome(f, x, log, state), torch.is_grad_enabled()) for x in inputs]
    return facts_of((results, inputs, log, state, sys.exception()), "result")


def check_program(seed, breaks):
    source = Writer(seed, breaks).source()
    try:
        assert_same(observe(source, functools.partial(cdynamo.compile, backend="eager")), observe(source, lambda f: f))
    except AssertionError as error:
        error.add_note(source)
        raise


# A generator that a program abandons may raise as it is closed, in eager too.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("breaks", [False, True])
def test_random_programs(breaks):
    for seed in range(150):
        check_program(seed, breaks)
