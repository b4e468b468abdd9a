"""Random programs and their histories, as a subject of a campaign."""

from collections.abc import Mapping
from typing import Any

from oracle.programs import differential
from oracle.programs._generator import generate

__all__ = ["generate", "run"]


def run(text: str) -> Mapping[str, int]:
    test: dict[str, Any] = {}
    exec(text, test)
    tallies: dict[str, int] = {}
    test["check"] = lambda source, **options: tallies.update(differential.check(source, **options))
    test["test_program"]()
    return tallies
