"""`explain` and its report."""

from __future__ import annotations

import contextlib
import dataclasses
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from cdynamo import _C, _metrics, eval_frame
from cdynamo._optimized_module import unwrap
from cdynamo.callback import callback_handler

if TYPE_CHECKING:
    from torch.fx import GraphModule
    from torch.fx.node import Target

    from cdynamo.guards import Guard


@dataclasses.dataclass
class GraphCompileReason:
    """Why a graph ends. `user_stack` starts at the compiled frame."""

    reason: str
    user_stack: list[traceback.FrameSummary]
    graph_break: bool = True

    def __str__(self) -> str:
        return "".join([self.reason, "\n", *traceback.format_list(self.user_stack)]).rstrip()


@dataclasses.dataclass
class ExplainOutput:
    """What one call was compiled to. It is meant to be printed."""

    graphs: list[GraphModule]
    graph_count: int
    graph_break_count: int
    break_reasons: list[GraphCompileReason]
    op_count: int
    ops_per_graph: list[list[Target]]
    out_guards: list[Guard]
    compile_times: str

    def __str__(self) -> str:
        ops = (", ".join(op.__name__ if callable(op) else op for op in graph) for graph in self.ops_per_graph)
        return "\n".join(
            [
                f"Graph Count: {self.graph_count}",
                f"Graph Break Count: {self.graph_break_count}",
                f"Op Count: {self.op_count}",
                *_numbered("Break Reasons", self.break_reasons),
                *_numbered("Ops per Graph", ops),
                *_numbered("Out Guards", (" and ".join(guard.code_list) for guard in self.out_guards)),
                "Compile Times:",
                textwrap.indent(self.compile_times, "  "),
            ]
        )


def _numbered(title: str, items: Iterable[object]) -> Iterator[str]:
    yield f"{title}:"
    for number, item in enumerate(items, 1):
        yield f"  {number}. " + str(item).replace("\n", "\n   ")


class _Collector:
    """Is the backend and the listener of one explained call."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self._graphs: list[GraphModule] = []
        self._breaks: list[tuple[GraphCompileReason, bool]] = []
        self._earlier_runs = {phase: len(times) for phase, times in _metrics.phase_times().items()}

    def add_graph(self, graph: GraphModule, _example_inputs: object) -> Callable[..., Any]:
        self._graphs.append(graph)
        return graph.forward

    def add_break(self, cause: str, stack: Iterable[tuple[str, int, str]], ends_graph: bool) -> None:
        self._breaks.append((GraphCompileReason(cause, [traceback.FrameSummary(*line) for line in stack]), ends_graph))

    def report(self) -> ExplainOutput:
        ops = [[node.target for node in graph.graph.nodes if node.op == "call_function"] for graph in self._graphs]
        reasons = list(self._reasons())
        times = {phase: times[self._earlier_runs.get(phase, 0) :] for phase, times in _metrics.phase_times().items()}
        return ExplainOutput(
            graphs=self._graphs,
            graph_count=len(self._graphs),
            graph_break_count=max(len(self._graphs) - 1, len(reasons)),
            break_reasons=reasons,
            op_count=sum(map(len, ops)),
            ops_per_graph=ops,
            out_guards=self.guards,
            compile_times=_metrics.format_times(times),
        )

    def _reasons(self) -> Iterator[GraphCompileReason]:
        """A break in a callee is met once by each caller. It is listed for each graph that it ends, or else once."""

        def identity(reason: GraphCompileReason) -> object:
            return reason.reason, *((frame.filename, frame.lineno) for frame in reason.user_stack[-1:])

        listed = {identity(reason) for reason, ends_graph in self._breaks if ends_graph}
        for reason, ends_graph in self._breaks:
            if ends_graph or identity(reason) not in listed:
                listed.add(identity(reason))
                yield reason


@contextlib.contextmanager
def _clean_state() -> Iterator[None]:
    start, end = callback_handler.start_callbacks.copy(), callback_handler.end_callbacks.copy()
    eval_frame.reset()
    try:
        yield
    finally:
        eval_frame.reset()
        callback_handler.start_callbacks, callback_handler.end_callbacks = start, end


def explain(f: Callable[..., Any], *extra_args: Any, **extra_kwargs: Any) -> Any:
    """Returns a function that calls `f`, a function or a module, and returns an `ExplainOutput` in place of its result.

    That function calls `reset()` before and after, but keeps the compile callbacks, which do not hear of it. Arguments
    after `f` are PyTorch's deprecated form, which makes the call at once.
    """
    if not callable(f):
        raise TypeError(f"explain() needs a callable, not {type(f).__name__}")

    def run(*args: Any, **kwargs: Any) -> ExplainOutput:
        collector = _Collector()
        settings = eval_frame._Settings(
            backend=collector.add_graph,
            guard_export_fn=collector.guards.extend,
            listener=_C.reports.break_listener(collector.add_break),
        )
        with _clean_state():
            settings.wrap(unwrap(f))(*args, **kwargs)
        return collector.report()

    if not extra_args and not extra_kwargs:
        return run
    warnings.warn("explain(f, *args) is deprecated: write explain(f)(*args).", FutureWarning, stacklevel=2)
    return run(*extra_args, **extra_kwargs)
