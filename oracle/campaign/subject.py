"""What a campaign needs of each kind of case."""

from collections.abc import Iterator, Mapping
from typing import Protocol

DISCARDED = "discarded"  # A tally that makes a case count as neither passed nor failed.


class Case(Protocol):
    @property
    def text(self) -> str:
        """What is run, and what is printed if that fails: a test that is ready to paste."""

    def smaller(self) -> Iterator["Case"]:
        """Simpler cases, always in the same order."""


class Subject(Protocol):
    """A module. The same seed always gives the same case."""

    def generate(self, seed: int) -> Case: ...

    def run(self, text: str) -> Mapping[str, int]:
        """Raises if the case fails, and otherwise returns what to add to the campaign's tallies."""
