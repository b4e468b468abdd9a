"""Runs one case in eager and compiled, and says what the compiler made of it."""

import dataclasses
import enum
import re
from collections.abc import Callable
from typing import Any

import torch

import cdynamo
from oracle.op_db import database
from oracle.op_db.cases import Case, call_of
from oracle.op_db.comparison import difference
from oracle.op_db.observation import Call, Observation, observe

# These return uninitialised memory too, but op_db does not flag them.
_UNINITIALISED = ("resize_", "resize_as_")


class Route(enum.Enum):
    GENERATED = enum.auto()  # Generated kernels ran, and no ATen op.
    NO_WORK = enum.auto()  # It was captured, and there was nothing to compute.
    ATEN = enum.auto()
    BREAK = enum.auto()
    UNKNOWN = enum.auto()  # Eager raises, or the case did not finish.


@dataclasses.dataclass(frozen=True)
class Outcome:
    case: Case
    failure: str = ""
    route: Route = Route.UNKNOWN
    cause: str = ""  # The ATen ops, or the reason for the break.


def _compiled(call: Call, *, fullgraph: bool, dynamic: bool | None) -> Call:
    function: Callable[..., Any] = call.function

    def apply(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    cdynamo.reset()
    return dataclasses.replace(call, function=cdynamo.compile(apply, fullgraph=fullgraph, dynamic=dynamic))


def _reason(unsupported: Exception) -> str:
    """The gist of a break's report, which ops that break alike share."""
    report = str(unsupported).removeprefix("No graph break is allowed here.").split("Remedy:")[0].strip()
    gist = re.sub(r"^This tensor operation cannot be part of a graph: (\w+::\S+ )?", "", report)
    gist = re.split(r"[:,.]\s|\.$", re.sub("^`.*?`", "it", gist))[0]
    return gist[0].upper() + gist[1:]


def _captured_route(launches: list[bool]) -> tuple[Route, str]:
    """`launches` says of each launch that a call made whether it was ATen's."""
    summaries = cdynamo._C.graph_summaries()
    if calls := {name.split(".")[0] for _, names, _ in summaries for name in names}:
        return Route.ATEN, ", ".join(sorted(calls))
    if not any(kernels or fallback for kernels, _, fallback in summaries):
        return Route.NO_WORK, ""
    return (
        (Route.GENERATED, "") if launches and not any(launches) else (Route.ATEN, "The whole graph runs through ATen")
    )


def _observe_compiled(
    call: Call, eager_raises: bool, dynamic: bool | None = None
) -> tuple[list[Observation], Route, str]:
    """Observes the call that compiles, and then one that finds the cache."""
    reason = None
    if not eager_raises:
        compiled = _compiled(call, fullgraph=True, dynamic=dynamic)
        first = observe(compiled)
        if not isinstance(first.exception, cdynamo.exc.Unsupported):
            cdynamo._C.start_profile()
            second = observe(compiled)
            return [first, second], *_captured_route(
                [is_aten for _, is_aten, time in cdynamo._C.take_profile() if time]
            )
        reason = _reason(first.exception)
    compiled = _compiled(call, fullgraph=False, dynamic=dynamic)
    observations = [observe(compiled), observe(compiled)]
    return (observations, Route.UNKNOWN, "") if reason is None else (observations, Route.BREAK, reason)


def run(case: Case) -> Outcome:
    torch.set_warn_always(True)  # Otherwise only the first of the calls would warn.
    call = call_of(case)
    want = observe(call)
    dynamic = True if case.variant == "symbolic" else None
    observations, route, cause = _observe_compiled(call, want.exception is not None, dynamic)
    if dynamic and route is Route.BREAK and _observe_compiled(call, eager_raises=False)[1] is not Route.BREAK:
        return Outcome(case, f"it breaks only with symbolic sizes: {cause}", route, cause)
    defined = (
        not getattr(database.ops()[case.op], "has_nondeterministic_output", "empty" in case.op)
        and case.op not in _UNINITIALISED
    )
    failures = (difference(call, want, got, compare_values=defined) for got in observations)
    return Outcome(case, next(filter(None, failures), ""), route, cause)
