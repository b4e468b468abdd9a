"""Sums up what the compiler made of an op's samples."""

import collections
import dataclasses
import enum
from collections.abc import Iterable

from oracle.op_db.trial import Outcome, Route


class Kind(enum.Enum):
    """The values are the headings in docs/ops.md."""

    GENERATED = "Generated code"
    PARTLY_GENERATED = "Generated for some samples"
    VIEW = "Views"
    ATEN = "ATen calls"
    BREAK = "Graph breaks"
    UNTESTED = "Eager rejects every sample"


@dataclasses.dataclass(frozen=True)
class Entry:
    kind: Kind
    cause: str = ""  # What most often kept a sample from being generated.


def _kind(routes: set[Route]) -> Kind:
    if Route.GENERATED in routes:
        return Kind.PARTLY_GENERATED if routes & {Route.ATEN, Route.BREAK} else Kind.GENERATED
    if Route.BREAK in routes:
        return Kind.BREAK
    if Route.ATEN in routes:
        return Kind.ATEN
    return Kind.VIEW if Route.NO_WORK in routes else Kind.UNTESTED


def _entry(outcomes: list[Outcome]) -> Entry:
    kind = _kind({outcome.route for outcome in outcomes})
    telling = [outcome for outcome in outcomes if kind != Kind.BREAK or outcome.route == Route.BREAK]
    own_names = telling[0].case.op.split(".")
    own_names += ["_".join(own_names)]
    named = [
        "The ATen op of its name" if outcome.cause.strip("_") in own_names else outcome.cause for outcome in telling
    ]
    causes = collections.Counter(filter(None, named))
    return Entry(kind, min(causes, key=lambda cause: (-causes[cause], cause), default=""))


def classify(outcomes: Iterable[Outcome]) -> dict[str, Entry]:
    """By op. An entry is only as good as the samples that were run."""
    by_op = collections.defaultdict(list)
    for outcome in outcomes:
        if outcome.case.classifies:
            by_op[outcome.case.op].append(outcome)
    return {op: _entry(by_op[op]) for op in sorted(by_op)}
