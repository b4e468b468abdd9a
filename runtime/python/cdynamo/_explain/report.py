"""What `explain` finds."""

from __future__ import annotations

import dataclasses
import html
import os
import textwrap
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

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
    remedy: str = ""

    @property
    def identity(self) -> tuple[object, ...]:
        """The same for one break, whichever caller has met it."""
        return self.reason, *((frame.filename, frame.lineno) for frame in self.user_stack[-1:])

    def __str__(self) -> str:
        return "".join([self.reason, "\n", *traceback.format_list(self.user_stack), self.remedy]).rstrip()


@dataclasses.dataclass
class Launch:
    """One kernel of a graph, or one call of ATen. `seconds` is the sum over its `runs`."""

    description: str
    is_aten: bool
    seconds: float
    runs: int
    producers: list[int]  # The positions of the launches whose results it reads.


@dataclasses.dataclass
class Compilation:
    """One frame, or the part of one that follows a break."""

    compile_id: str
    function: str
    graph: GraphModule | None
    break_reason: GraphCompileReason | None
    guards: list[Guard]
    recompile_reasons: list[str]
    launches: list[Launch] = dataclasses.field(default_factory=list)
    aten_calls: list[str] = dataclasses.field(default_factory=list)  # The ops for which no code was generated.
    fallback_reason: str = ""  # Why the graph, or a piece of it, runs through ATen.


@dataclasses.dataclass
class ExplainOutput:
    """What one call was compiled to. Print it, or save it as a page."""

    graphs: list[GraphModule]
    graph_count: int
    graph_break_count: int
    break_reasons: list[GraphCompileReason]
    op_count: int
    ops_per_graph: list[list[Target]]
    out_guards: list[Guard]
    compile_times: str
    compilations: list[Compilation] = dataclasses.field(default_factory=list)
    title: str = ""

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the report as one page that needs no other file and no network."""
        from cdynamo._storage.container import write_atomically

        write_atomically(Path(path), self._page().encode(errors="backslashreplace"))

    def _page(self) -> str:
        from cdynamo._explain.page import render  # It imports this module.

        return render(self)

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles out of the notebook."""
        return f'<iframe sandbox srcdoc="{html.escape(self._page())}" style="width:100%;height:80vh;border:0"></iframe>'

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
