"""Tests that run a program eagerly and compiled, and require that no user could tell the runs apart.

    @traced()
    def test_unpacking(x):  # The function itself is compiled. Each parameter is a tensor.
        first, *rest = x
        return first + sum(rest)

    @program(max_graphs=1)
    def test_unread_entry(compile):  # The function compiles what it likes, and returns all that it observed.
        f = compile(lambda batch: batch["x"] + 1)
        return [f({"x": torch.ones(2), "id": k}) for k in range(3)]

Results are compared by type, value, order and aliasing, and so are printed text, random state and grad mode.
"""

import contextlib
import functools
import io
import random
from collections.abc import Callable
from typing import Any

import torch

import cdynamo
from runtime.python.tests.testing.observations import Facts, assert_same, facts_of

Function = Callable[..., Any]
Program = Callable[[Function], Any]


class CountingBackend:
    """Runs each graph as it is, and keeps the number of ops of each and how often they ran."""

    def __init__(self) -> None:
        self.op_counts: list[int] = []
        self.runs = 0

    @property
    def graphs(self) -> int:
        return len(self.op_counts)

    @property
    def ops(self) -> int:
        return sum(self.op_counts)

    def __call__(self, module: torch.fx.GraphModule, _example_inputs: Any) -> Function:
        self.op_counts.append(sum(node.op.startswith("call_") for node in module.graph.nodes))

        def run(*inputs: Any) -> Any:
            self.runs += 1
            return module.forward(*inputs)

        return run


def outcome(function: Function, *args: Any, **kwargs: Any) -> Any:
    """What the call returns, or the exception that it raises. The compiler's own exceptions propagate."""
    try:
        return function(*args, **kwargs)
    except (cdynamo.exc.TorchDynamoException, cdynamo.exc.FailOnRecompileLimitHit):
        raise
    except Exception as error:
        return error


def _leave_eager(target: Any = None, **_: Any) -> Any:
    return _leave_eager if target is None else target


def _observe(run: Program, compile: Function) -> Facts:
    cdynamo.reset()
    torch.manual_seed(0)
    random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = run(compile)
    return [
        *facts_of(result, "result"),
        ("the printed text", printed.getvalue()),
        ("Python's next random number", random.getrandbits(40)),
        ("PyTorch's next random number", torch.randint(1 << 40, ()).item()),
        ("the grad mode", torch.is_grad_enabled()),
    ]


def check(run: Program, *, fullgraph: bool = True, min_ops: int = 1, max_graphs: int | None = None) -> None:
    """Compares `run(compile)` in eager with the same under a counting backend, and then under the native one.

    Args:
        run: Returns everything that it observed.
        fullgraph: Whether a graph break is an error.
        min_ops: The graphs must hold this many ops between them, so that running eagerly does not pass.
        max_graphs: No more graphs than this may be compiled.
    """
    want = _observe(run, _leave_eager)
    counting = CountingBackend()
    for backend in (counting, "native"):
        assert_same(_observe(run, functools.partial(cdynamo.compile, fullgraph=fullgraph, backend=backend)), want)
    assert counting.ops >= min_ops, f"captured {counting.op_counts} ops, expected at least {min_ops}"
    assert max_graphs is None or counting.graphs <= max_graphs, f"{counting.graphs} graphs, expected {max_graphs}"


def program(**expectations: Any) -> Callable[[Program], Callable[[], None]]:
    """Makes a test of `run(compile)`. The keywords are those of `check`."""
    return lambda run: lambda: check(run, **expectations)


def traced(**expectations: Any) -> Callable[[Function], Callable[[], None]]:
    """Makes a test of a function of tensors, called once to compile it and once more from the cache."""

    def call_twice(function: Function, compile: Function) -> Any:
        compiled = compile(function)
        calls = [[torch.randn(3) for _ in range(function.__code__.co_argcount)] for _ in range(2)]
        return [compiled(*inputs) for inputs in calls], calls

    return lambda function: program(**expectations)(functools.partial(call_twice, function))
