"""A report as one HTML page, with no script and nothing to fetch."""

import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from cdynamo._explain import kernels, source
from cdynamo._explain.markup import Html, badge, counted, duration, folded, join, table, tag
from cdynamo._explain.report import Compilation, ExplainOutput

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_MOST_OPEN_GRAPHS = 4


def _summary(report: ExplainOutput) -> Html:
    launches = [launch for each in report.compilations for launch in each.launches]
    figures = {
        "Graphs": report.graph_count,
        "Breaks": len(report.break_reasons),
        "Recompilations": sum(bool(each.recompile_reasons) for each in report.compilations),
        "Ops": f"{report.op_count:,}",
        "Generated launches": f"{sum(not launch.is_aten for launch in launches):,}",
        "Ops left to ATen": sum(len(each.aten_calls) for each in report.compilations),
        "In launches": duration(sum(launch.seconds for launch in launches)),
    }
    return tag("div", *(tag("div", tag("b", value), name) for name, value in figures.items()), class_="summary")


def _breaks(report: ExplainOutput) -> Iterator[Html]:
    """Each once, with the longest stack that led to it."""
    alike = defaultdict(list)
    for reason in report.break_reasons:
        alike[reason.identity].append(reason)
    for same in alike.values():
        reason, count = max(same, key=lambda each: len(each.user_stack)), len(same)
        yield tag(
            "div",
            tag("b", reason.reason),
            f" ({count} times)" if count > 1 else "",
            tag("pre", "".join(traceback.format_list(reason.user_stack)).rstrip()),
            tag("p", tag("b", "Remedy: "), reason.remedy) if reason.remedy else "",
            class_="break",
        )


def _recompilations(report: ExplainOutput) -> Iterator[Html]:
    rows = [
        (each.compile_id, each.function, join(tag("div", tag("code", reason)) for reason in each.recompile_reasons))
        for each in report.compilations
        if each.recompile_reasons
    ]
    if rows:
        yield table(("Compile id", "Function", "Why no earlier entry served"), rows, "list")


def _guards(compilation: Compilation) -> Html:
    rows = (
        (
            tag("code", " and ".join(guard.code_list)),
            f"{Path(guard.origin[0]).name}:{guard.origin[1]}" if guard.origin else "",
        )
        for guard in compilation.guards
    )
    return folded(
        counted(len(compilation.guards), "guard"),
        tag("div", table(("Checked on each call", "Read at"), rows, "list"), class_="scroll"),
    )


def _details(compilation: Compilation) -> Iterator[Html]:
    if compilation.fallback_reason:
        yield tag(
            "p",
            "This graph, or a piece of it, runs on PyTorch's own kernels: ",
            compilation.fallback_reason,
            class_="break",
        )
    if compilation.aten_calls:
        calls = (f"{name} ×{count}" for name, count in Counter(compilation.aten_calls).most_common())
        yield tag("p", "No code is generated for ", tag("code", ", ".join(calls)), ".")
    if compilation.launches:
        yield tag("h3", "Time per kernel")
        yield from kernels.times(compilation.launches)
        yield tag("h3", "Fused groups")
        yield tag(
            "p",
            "Each box is one launch, with the ops fused into it. An arrow carries a result through memory.",
            class_="hint",
        )
        yield kernels.drawing(compilation.launches)
    yield _guards(compilation)


def _graphs(report: ExplainOutput) -> Iterator[Html]:
    compiled = [(each, each.graph) for each in report.compilations if each.graph is not None]
    spent = [sum(launch.seconds for launch in each.launches) for each, _ in compiled]
    costliest = sorted(range(len(compiled)), key=lambda index: -spent[index])[:_MOST_OPEN_GRAPHS]
    for index, ((each, graph), ops) in enumerate(zip(compiled, report.ops_per_graph, strict=True)):
        sizes = counted(len(ops), "op"), counted(len(each.launches), "launch")
        facts = " · ".join([each.compile_id, *sizes, duration(spent[index])])
        yield tag(
            "details",
            tag("summary", badge(index + 1), " ", tag("b", each.function), " ", tag("span", facts, class_="hint")),
            *_details(each),
            folded("The captured ops", tag("pre", graph.code.strip(), class_="scroll")),
            id=f"graph-{index + 1}",
            class_="graph",
            open="" if index in costliest else None,
        )


def render(report: ExplainOutput) -> str:
    sections = {
        "Breaks": list(_breaks(report)),
        "Recompilations": list(_recompilations(report)),
        "Source": list(source.listings(report)),
        "Graphs": list(_graphs(report)),
        "Compile time": [tag("pre", report.compile_times)],
    }
    style = Html(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    body = tag(
        "body",
        tag("h1", "cdynamo: ", report.title),
        _summary(report),
        tag("p", "Times are sums over the runs that were explained, the first and slowest included.", class_="hint"),
        *(tag("section", tag("h2", name), *parts) for name, parts in sections.items() if parts),
    )
    head = tag("head", _HEAD, tag("title", "cdynamo: ", report.title), tag("style", style))
    return "<!DOCTYPE html>" + tag("html", head, body, lang="en")
