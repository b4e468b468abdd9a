"""HTML in which text stays text: whatever is not an `Html` is escaped."""

import html
from collections.abc import Iterable


class Html(str):
    """Markup, made by `tag`."""


def join(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """An underscore at the end of an attribute's name is dropped, as in `class_`. One that is None is left out."""
    pairs = (
        f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items() if value is not None
    )
    return Html(f"<{name}{''.join(pairs)}>{join(children)}</{name}>")


def table(heads: Iterable[str], rows: Iterable[Iterable[object]], kind: str) -> Html:
    head = tag("tr", *(tag("th", text) for text in heads))
    return tag("table", head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows), class_=kind)


def folded(summary: str, *children: object, is_open: bool = False) -> Html:
    return tag("details", tag("summary", summary), *children, open="" if is_open else None)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def duration(seconds: float) -> str:
    value, unit = (
        (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    )
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.1f} {unit}"


def badge(number: int, text: str = "") -> Html:
    """Names a graph in its colour, and leads to it."""
    return tag("a", text or f"Graph {number}", href=f"#graph-{number}", class_=f"badge colour{number % 6}")
