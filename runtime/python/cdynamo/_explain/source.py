"""The user's source, marked with the graphs that each line went into and the breaks at it."""

import dataclasses
import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from cdynamo._explain.markup import Html, badge, counted, folded, tag
from cdynamo._explain.report import ExplainOutput, GraphCompileReason

_CONTEXT = 3  # Lines around each mark.
_MOST_BADGES = 3
_MOST_OPEN_LINES = 60  # Beyond these, a listing without a break starts folded.
_PLACE = re.compile(r'\s*File "(.*)", line (\d+)')


@dataclasses.dataclass
class _Marks:
    ops: Counter[int] = dataclasses.field(default_factory=Counter)  # By graph.
    breaks: dict[str, GraphCompileReason] = dataclasses.field(default_factory=dict)


def _marks(report: ExplainOutput) -> dict[str, dict[int, _Marks]]:
    files: dict[str, dict[int, _Marks]] = defaultdict(lambda: defaultdict(_Marks))
    for reason in report.break_reasons:
        for frame in reason.user_stack[-1:]:
            files[frame.filename][frame.lineno or 0].breaks[reason.reason] = reason
    for number, graph in enumerate(report.graphs, 1):
        for node in graph.graph.nodes:
            if place := _PLACE.match(node.stack_trace or ""):
                files[place[1]][int(place[2])].ops[number] += 1
    return files


def _rows(file: str, marked: dict[int, _Marks]) -> Iterator[Html]:
    lines = linecache.getlines(file)
    near = {n for line in marked for n in range(line - _CONTEXT, line + _CONTEXT + 1) if 0 < n <= len(lines)}
    shown = sorted(near | set(marked))
    for previous, number in zip([shown[0] - 1, *shown], shown, strict=False):
        if number > previous + 1:
            yield tag("tr", tag("td", "⋯", colspan=3), class_="gap")
        marks = marked.get(number) or _Marks()
        badges: list[object] = [
            badge(graph, f"G{graph} · {counted(count, 'op')}") for graph, count in marks.ops.items()
        ]
        if len(badges) > _MOST_BADGES:
            badges[_MOST_BADGES:] = [f"+{len(badges) - _MOST_BADGES}"]
        text = lines[number - 1].rstrip() if 0 < number <= len(lines) else "(The source is not available.)"
        kind = "broken" if marks.breaks else f"captured colour{min(marks.ops) % 6}" if marks.ops else None
        yield tag("tr", tag("td", number), tag("td", tag("code", text)), tag("td", *badges), class_=kind)
        for reason in marks.breaks.values():
            note = tag("td", tag("b", "Break: "), reason.reason, " ", tag("i", reason.remedy), colspan=2)
            yield tag("tr", tag("td"), note, class_="note")


def listings(report: ExplainOutput) -> Iterator[Html]:
    """One for each file, those with breaks first."""
    room = _MOST_OPEN_LINES
    for file, marked in _marks(report).items():
        rows = list(_rows(file, marked))
        is_open = len(rows) <= room or any(marks.breaks for marks in marked.values())
        room -= len(rows) * is_open
        yield folded(file, tag("table", *rows, class_="source"), is_open=is_open)
