"""The ways in which a stored file is damaged. Each one's `repr` is the Python that makes it."""

import contextlib
import dataclasses
import functools
import operator
from typing import Any

import torch

Path = tuple[str | int, ...]
"""The keys that lead from a file's parts to one field or item."""


@dataclasses.dataclass(frozen=True)
class Splice:
    """Replaces `count` bytes, or all the rest. The position wraps around."""

    position: int
    count: int | None
    new: bytes

    def apply(self, content: bytes) -> bytes:
        start = self.position % (len(content) + 1)
        return content[:start] + self.new + (b"" if self.count is None else content[start + self.count :])


def at(parts: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, parts)


def _endless_list() -> list[Any]:
    endless: list[Any] = []
    endless.append(endless)
    return endless


@dataclasses.dataclass(frozen=True)
class Edit:
    """A change to the structure. It does nothing if an earlier one has removed its place."""

    path: Path

    def apply(self, parts: dict[str, Any]) -> None:
        with contextlib.suppress(LookupError, TypeError, AttributeError):
            self._change(parts, at(parts, self.path[:-1]), self.path[-1])

    def _change(self, parts: dict[str, Any], owner: Any, key: Any) -> None:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Drop(Edit):
    def _change(self, parts: dict[str, Any], owner: Any, key: Any) -> None:
        del owner[key]


@dataclasses.dataclass(frozen=True)
class Repeat(Edit):
    def _change(self, parts: dict[str, Any], owner: Any, key: Any) -> None:
        owner.insert(key, owner[key])


@dataclasses.dataclass(frozen=True)
class Put(Edit):
    """`value` is an expression, which may use `torch` and `endless_list()`."""

    value: str

    def _change(self, parts: dict[str, Any], owner: Any, key: Any) -> None:
        owner[key] = eval(self.value, {"torch": torch, "endless_list": _endless_list})


@dataclasses.dataclass(frozen=True)
class Copy(Edit):
    """`source` may hold `path`, which makes a cycle."""

    source: Path

    def _change(self, parts: dict[str, Any], owner: Any, key: Any) -> None:
        owner[key] = at(parts, self.source)


@dataclasses.dataclass(frozen=True)
class Swap(Edit):
    other: Path

    def _change(self, parts: dict[str, Any], owner: Any, key: Any) -> None:
        holder = at(parts, self.other[:-1])
        owner[key], holder[self.other[-1]] = holder[self.other[-1]], owner[key]
