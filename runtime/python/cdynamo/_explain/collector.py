"""Listens to the compiler, and makes a report of what it hears."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import TYPE_CHECKING

from cdynamo import _C, _metrics
from cdynamo._explain.report import Compilation, ExplainOutput, GraphCompileReason, Launch

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from cdynamo.eval_frame import _Settings
    from cdynamo.guards import Guard


class Collector:
    """Kernels that are generated inside its `with` block time themselves."""

    def __init__(self) -> None:
        self._compilations: list[Compilation] = []
        self._pending_guards: list[Guard] = []
        # By identity. The code is kept because its entries, which have the timings, die with it.
        self._reasons_seen: dict[int, tuple[CodeType, list[str]]] = {}
        self._earlier_runs = {phase: len(times) for phase, times in _metrics.phase_times().items()}

    def __enter__(self) -> Collector:
        _C.profile_new_code(True)
        return self

    def __exit__(self, *_: object) -> None:
        _C.profile_new_code(False)

    def observe(self, settings: _Settings) -> _Settings:
        """The same settings, under which this hears of each compilation."""

        def export(guards: Iterable[Guard]) -> None:
            self._pending_guards = list(guards)
            if settings.guard_export_fn is not None:
                settings.guard_export_fn(guards)

        return dataclasses.replace(
            settings, guard_export_fn=export, listener=settings.listener or _C.reports.observer(self._add)
        )

    def _add(
        self,
        compile_id: str,
        code: CodeType,
        graph: GraphModule | None,
        obstacle: tuple[str, str, Iterable[tuple[str, int, str]]] | None,
    ) -> None:
        reason = None
        if obstacle is not None:
            cause, remedy, stack = obstacle
            reason = GraphCompileReason(cause, [traceback.FrameSummary(*line) for line in stack], remedy=remedy)
        misses = list(_C.reports.recompile_reasons(code))
        _, earlier = self._reasons_seen.get(id(code), (code, []))
        self._reasons_seen[id(code)] = code, misses
        new_misses = misses[len(earlier) :] if misses[: len(earlier)] == earlier else misses
        guards, self._pending_guards = self._pending_guards, []
        self._compilations.append(Compilation(compile_id, code.co_qualname, graph, reason, guards, new_misses))

    def report(self, title: str) -> ExplainOutput:
        self._add_launches()
        graphs = [each.graph for each in self._compilations if each.graph is not None]
        ops = [[node.target for node in graph.graph.nodes if node.op == "call_function"] for graph in graphs]
        reasons = list(self._reasons())
        times = {phase: times[self._earlier_runs.get(phase, 0) :] for phase, times in _metrics.phase_times().items()}
        return ExplainOutput(
            graphs=graphs,
            graph_count=len(graphs),
            graph_break_count=max(len(graphs) - 1, len(reasons)),
            break_reasons=reasons,
            op_count=sum(map(len, ops)),
            ops_per_graph=ops,
            out_guards=[guard for each in self._compilations for guard in each.guards],
            compile_times=_metrics.format_times(times),
            compilations=self._compilations,
            title=title,
        )

    def _add_launches(self) -> None:
        latest = {each.compile_id: each for each in self._compilations}  # reset() makes the ids start again.
        for compile_id, (_, aten_calls, fallback_reason), launches in _C.take_graph_reports():
            if (compilation := latest.get(compile_id)) is None:
                continue
            compilation.aten_calls, compilation.fallback_reason = list(aten_calls), fallback_reason
            compilation.launches = [
                Launch(name, is_aten, seconds, runs, [position - distance for distance in distances])
                for position, (name, is_aten, seconds, runs, distances) in enumerate(launches)
            ]

    def _reasons(self) -> Iterator[GraphCompileReason]:
        """A break in a callee is met once by each caller. It is listed for each graph that it ends, or else once."""
        breaks = [(each.break_reason, each.graph is not None) for each in self._compilations if each.break_reason]
        listed = {reason.identity for reason, ends_graph in breaks if ends_graph}
        for reason, ends_graph in breaks:
            if ends_graph or reason.identity not in listed:
                listed.add(reason.identity)
                yield reason
