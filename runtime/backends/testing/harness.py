"""Record a Python function by simply running it on stand-ins, and run the recording on any backend.

There are no guards, so a graph must be called with tensors like those it was recorded on.

    graph = Graph(lambda x: x * 2 + 1, torch.randn(8))  # Or a module, with keyword arguments too.
    print(graph.program_text(), graph.lowered_text())
    run = graph.compile("native")  # Or "aten", or a backend that takes an FX module.
    run(torch.randn(8))
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import _harness
import torch
from torch.utils import _pytree as pytree

Backend = str | Callable[[torch.fx.GraphModule, list[torch.Tensor]], Callable[..., Sequence[torch.Tensor]]]


class RerunEagerlyError(Exception):
    """The graph gave up, and has changed nothing."""


class Summary(NamedTuple):
    generated_kernels: int
    aten_calls: tuple[str, ...]
    fallback_reason: str


def _distinct_tensors(values: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    return tuple({id(value): value for value in values if isinstance(value, torch.Tensor)}.values())


def _state_slots(function: Any) -> list[tuple[dict[str, Any], str]]:
    modules = function.modules() if isinstance(function, torch.nn.Module) else ()
    tables = [table for module in modules for table in (module._parameters, module._buffers, vars(module))]
    return [(table, name) for table in tables for name, value in table.items() if isinstance(value, torch.Tensor)]


@contextlib.contextmanager
def _tracing(slots: list[tuple[dict[str, Any], str]], stand_ins: dict[int, torch.Tensor]) -> Iterator[None]:
    originals = [table[name] for table, name in slots]
    torch.compiler._is_compiling_flag = True
    try:
        for (table, name), original in zip(slots, originals, strict=True):
            table[name] = stand_ins[id(original)]
        yield
    finally:
        torch.compiler._is_compiling_flag = False
        for (table, name), original in zip(slots, originals, strict=True):
            table[name] = original


class Graph:
    """A recording. Raises ValueError where eager would raise, and NotImplementedError where capture is refused."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._slots = _state_slots(function)
        leaves, spec = pytree.tree_flatten((args, kwargs))
        inputs = self._inputs(args, kwargs)

        def traced(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            stand_ins = {id(real): stand_in for real, stand_in in zip(inputs, tensors, strict=True)}
            args, kwargs = pytree.tree_unflatten([stand_ins.get(id(leaf), leaf) for leaf in leaves], spec)
            with _tracing(self._slots, stand_ins):
                results, self._result_spec = pytree.tree_flatten(function(*args, **kwargs))
            outputs = _distinct_tensors(results)
            numbers = {id(output): number for number, output in enumerate(outputs)}
            self._results = [(numbers[id(r)], None) if id(r) in numbers else (None, r) for r in results]
            self.output_count = len(outputs)
            return outputs

        self._recording, self.used_inputs = _harness.record(traced, inputs)
        self.examples = self.flat_inputs(*args, **kwargs)

    def _inputs(self, args: Any, kwargs: Any) -> tuple[torch.Tensor, ...]:
        return _distinct_tensors(pytree.tree_leaves((args, kwargs)) + [table[name] for table, name in self._slots])

    def flat_inputs(self, /, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        inputs = self._inputs(args, kwargs)
        return tuple(inputs[number] for number in self.used_inputs)

    def rebuild(self, outputs: Sequence[torch.Tensor]) -> Any:
        leaves = [constant if number is None else outputs[number] for number, constant in self._results]
        return pytree.tree_unflatten(leaves, self._result_spec)

    def program_text(self) -> str:
        return _harness.program_text(self._recording)

    def lowered_text(self) -> str:
        return _harness.lowered_text(self._recording)

    def compile(self, backend: Backend = "native") -> Compiled:
        return Compiled(self, _harness.compile(self._recording, backend, self.examples))


class Compiled:
    def __init__(self, graph: Graph, handle: object) -> None:
        self._graph = graph
        self._handle = handle
        self.summary = Summary(*_harness.summary(handle))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._graph.rebuild(self.run_flat(*self._graph.flat_inputs(*args, **kwargs)))

    def run_flat(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Runs on `Graph.flat_inputs` or `Graph.examples`, with next to no overhead."""
        outputs = _harness.run(self._handle, self._graph.output_count, *inputs)
        if outputs is None:
            raise RerunEagerlyError
        return outputs

    def profile(self, runs: int = 1) -> tuple[tuple[str, bool, float], ...]:
        """Each launch's name, whether ATen makes it, and its seconds over all `runs` on the examples."""
        _harness.start_profile(self._handle)
        for _ in range(runs):
            self.run_flat(*self._graph.examples)
        return _harness.take_profile(self._handle)
