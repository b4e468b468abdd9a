"""Another backend or other settings for chosen compilations, to bisect a fault.

Both settings are rules `FRAMES:VALUE` with semicolons between them. `FRAMES` lists frame ids, ranges and comparisons,
as in `0,3-5,>=9`. `VALUE` is a backend's name, or settings as in `specialize_int=True,recompile_limit=2`.
"""

import ast
import contextlib
import operator
import re
from collections.abc import Iterator
from typing import Any

import cdynamo
from cdynamo import _backends
from cdynamo.exc import InvalidBackend

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "": operator.eq}


def _selects(term: str, frame_id: int) -> bool:
    if match := re.fullmatch(r"\s*([<>]=?|)\s*(\d+)\s*", term):
        return bool(_COMPARISONS[match[1]](frame_id, int(match[2])))
    if match := re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", term):
        return int(match[1]) <= frame_id <= int(match[2])
    raise ValueError(f"{term!r} is not a frame id, a range such as 3-5 or a comparison such as >=9")


def _rules(text: str, frame_id: int) -> Iterator[tuple[bool, str]]:
    """Each rule's value, after whether the rule applies."""
    for rule in filter(str.strip, text.split(";")):
        frames, colon, value = rule.partition(":")
        if not colon or not value.strip():
            raise ValueError(f"the rule {rule!r} does not have the form FRAMES:VALUE")
        verdicts = [_selects(term, frame_id) for term in frames.split(",")]
        yield any(verdicts), value.strip()


def _chosen_backends(text: str, frame_id: int) -> tuple[_backends.Backend | None, ...]:
    chosen = {}
    for applies, name in _rules(text, frame_id):
        backend = _backends.resolve(name)
        if applies:
            chosen[name] = backend
    if len(chosen) > 1:
        raise ValueError(f"frame {frame_id} is given conflicting backends: {', '.join(chosen)}")
    return tuple(chosen.values())


def _parse_value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _chosen_settings(text: str, frame_id: int) -> dict[str, Any]:
    chosen: dict[str, Any] = {}
    for applies, assignments in _rules(text, frame_id):
        for assignment in assignments.split(","):
            name, equals, written = (part.strip() for part in assignment.partition("="))
            if not equals:
                raise ValueError(f"{assignment!r} does not have the form NAME=VALUE")
            getattr(cdynamo.config, name)
            value = _parse_value(written)
            if applies and chosen.setdefault(name, value) != value:
                raise ValueError(f"frame {frame_id} is given conflicting values for {name}")
    return chosen


@contextlib.contextmanager
def _blamed_on(setting: str) -> Iterator[str]:
    text = getattr(cdynamo.config, setting)
    try:
        yield text or ""
    except (AttributeError, InvalidBackend, TypeError, ValueError) as error:
        raise ValueError(f"config.{setting} = {text!r} has a mistake: {error}") from None


@contextlib.contextmanager
def applied(frame_id: int) -> Iterator[tuple[_backends.Backend | None, ...]]:
    """Patches the settings for one compilation, and gives a tuple of the backend that it must use, if there is one."""
    with _blamed_on("debug_backend_override") as text:
        backends = _chosen_backends(text, frame_id)
    with contextlib.ExitStack() as patched:
        with _blamed_on("debug_dynamo_config_override") as text:
            patched.enter_context(cdynamo.config.patch(_chosen_settings(text, frame_id)))
        yield backends
