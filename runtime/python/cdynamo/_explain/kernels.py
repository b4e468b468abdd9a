"""A graph's launches: a drawing of the fused groups and of what flows between them, and a table of their times."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cdynamo._explain.markup import Html, counted, duration, folded, table, tag
from cdynamo._explain.report import Launch

# In pixels. The rows' height is also in the style sheet.
_ROW, _LANE = 28, 12
_MOST_LANES = 10
_MOST_TIMES = 10
_DESCRIPTION = re.compile(r"(?P<kind>\w+) ?(?P<sizes>[^{]*)(?:\{ (?P<ops>.*) \})?")


def _group(launch: Launch) -> Html:
    """A box with the ops that one launch does."""
    parts = _DESCRIPTION.match(launch.description)
    if launch.is_aten or parts is None:
        return tag(
            "span",
            tag("b", "ATen"),
            tag("span", launch.description.removeprefix("call "), class_="op"),
            class_="group aten",
        )
    ops = [
        op
        for op in re.findall(r"\w+(?:\[.*?\])?(?:\*\d+)?", parts["ops"] or "")
        if not op.startswith(("load", "store"))
    ]
    chips = (tag("span", re.sub(r"\*(\d+)$", r" ×\1", op), class_="op") for op in ops)
    sizes = tag("span", parts["sizes"].rpartition("->")[2].strip(), class_="sizes")
    kind = "loops" if parts["kind"] == "loops" else "template"
    name = "copy" if kind == "loops" and not ops else parts["kind"]
    return tag("span", tag("b", name), sizes, *chips, class_=f"group {kind}", title=launch.description)


def _lanes(launches: Sequence[Launch]) -> dict[int, int]:
    """For each launch that others read, the column in which a line runs down to the last of them, if one is free."""
    last_reader = {producer: row for row, launch in enumerate(launches) for producer in launch.producers}
    busy_until = [0] * _MOST_LANES
    lanes = {}
    for row, end in sorted(last_reader.items()):
        lane = next((lane for lane, until in enumerate(busy_until) if until <= row), None)
        if lane is not None:
            lanes[row], busy_until[lane] = lane, end
    return lanes


def _wires(launches: Sequence[Launch]) -> Html:
    lanes = _lanes(launches)
    width = (max(lanes.values(), default=0) + 2) * _LANE
    paths = []
    for row, launch in enumerate(launches):
        for producer in (producer for producer in launch.producers if producer in lanes):
            x, start, end = width - (lanes[producer] + 1) * _LANE, producer * _ROW + 18, row * _ROW + 10
            paths.append(f"M{width},{start}H{x + 4}q-4,0 -4,4V{end - 4}q0,4 4,4H{width}m-4,-3l4,3l-4,3")
    return tag("svg", tag("path", d="".join(paths)), width=width, height=len(launches) * _ROW)


def drawing(launches: Sequence[Launch]) -> Html:
    """One row for each launch, so that a long graph is only long."""
    longest = max(launch.seconds for launch in launches) or 1

    def row(number: int, launch: Launch) -> Html:
        reads = ", ".join(str(producer + 1) for producer in launch.producers)
        return tag(
            "div",
            _group(launch),
            tag("span", f"{number}" + (f" ← {reads}" if reads else ""), class_="reads", title=reads or None),
            tag("span", tag("span", style=f"width:{launch.seconds / longest:.1%}"), class_="bar"),
            tag("span", duration(launch.seconds) if launch.runs else "not run", class_="time"),
            class_="launch",
        )

    rows = tag("div", *(row(number, launch) for number, launch in enumerate(launches, 1)), class_="launches")
    return tag("div", _wires(launches), rows, class_="drawing")


def times(launches: Sequence[Launch]) -> Iterator[Html]:
    """Equal launches are added up, and the costliest come first."""
    alike = defaultdict(list)
    for launch in launches:
        alike[launch.description].append(launch)
    total = sum(launch.seconds for launch in launches) or 1
    costs = sorted(((sum(each.seconds for each in same), same) for same in alike.values()), key=lambda cost: -cost[0])
    rows = [
        (_group(same[0]), len(same), sum(each.runs for each in same), duration(seconds), f"{seconds / total:.1%}")
        for seconds, same in costs
    ]
    heads = ("Kernel", "Places", "Runs", "Time", "Share")
    yield table(heads, rows[:_MOST_TIMES], "times")
    if rest := rows[_MOST_TIMES:]:
        yield folded(counted(len(rest), "cheaper kernel"), table(heads, rest, "times"))
