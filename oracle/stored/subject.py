"""The campaign's subject: stored files with random damage. See README.md."""

import collections
import dataclasses
import functools
import random
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from oracle.stored.damage import Copy, Drop, Edit, Path, Put, Repeat, Splice, Swap, at
from oracle.stored.files import FILES, File

# What lies below these is the program's own data.
_OBJECTS = {"object", "expected", "constant", "globals"}
# Names of code to import or to call. No other name is put in their place.
_NAMES = {"op", "module"}
_OPTIONAL = {
    "sources": ("parent", "index", "arguments", "immutable"),
    "checks": ("source", "length", "others", "origin"),
    "tensors": ("base",),
    "calls": ("written", "keeps_versions", "random", "external", "grad_enabled", "opaque", "location"),
}
_INTEGERS = [*map(str, range(-2, 9)), "64", "2**31 - 1", "2**31", "2**47", "2**62", "2**63 - 1", "-(2**63)", "2**64"]
_DTYPES = [f"torch.{name}" for name in ("bool", "uint8", "int64", "float16", "float64", "complex64", "qint8")]
_PLAIN = ["None", "True", "0", "1.5", "''", "'\\0\\ud800'", "[]", "[0]", "[1]", "[None]", "[[0]]", "{}"]
_ANY = [*_PLAIN, "b''", "(0, 1)", "int", "torch.float32", "torch.ones(2)", "endless_list()"]

_TEMPLATE = """\
from oracle.stored.damage import Copy, Drop, Put, Repeat, Splice, Swap
from oracle.stored.files import File
from oracle.stored.trial import check_bytes, check_structure


def test_damaged_file(note=print):
    note({check}(
        {arguments},
    ))
"""


@dataclasses.dataclass(frozen=True)
class Case:
    file: File
    damage: tuple[Edit | Splice, ...]

    @property
    def text(self) -> str:
        check = "check_bytes" if isinstance(self.damage[0], Splice) else "check_structure"
        return _TEMPLATE.format(check=check, arguments=",\n        ".join(map(repr, (self.file, *self.damage))))

    def smaller(self) -> Iterator["Case"]:
        if len(self.damage) > 1:
            for index in range(len(self.damage)):
                yield Case(self.file, self.damage[:index] + self.damage[index + 1 :])


def _paths(value: Any, path: Path) -> Iterator[Path]:
    yield path
    if path[-1] in _OBJECTS or path[-2:-1] == ("constants",) or path[:-1] == ("body", "values"):
        return
    if type(value) in (dict, list):
        for key in value if type(value) is dict else range(len(value)):
            yield from _paths(value[key], (*path, key))


def _role(path: Path) -> Path:
    """Which field of which part it is, wherever that part lies."""
    names = [key for key in path if isinstance(key, str)]
    if names[-2:-1] == ["graphs"] or names[-1] == "graph":
        return ("graph",)
    return *names[-2:], isinstance(path[-1], int)


@functools.cache
def _survey(file: File) -> tuple[dict[str, Any], list[list[Path]]]:
    """The parts, and their paths by role, so that a rare field is damaged as often as a common one."""
    parts = file.parts()
    roles = collections.defaultdict(list)
    for name, part in parts.items():
        for path in _paths(part, (name,)):
            if len(path) > 1:
                roles[_role(path)].append(path)
    return parts, list(roles.values())


def _value_like(rng: random.Random, value: object) -> str:
    if type(value) is bool:
        return repr(not value)
    if type(value) is int:
        return rng.choice([str(value + 1), str(value - 1), *rng.sample(_INTEGERS, 4)])
    return rng.choice(_DTYPES if isinstance(value, torch.dtype) else _PLAIN)


def _edit(rng: random.Random, file: File) -> Edit:
    parts, roles = _survey(file)
    alike = rng.choice(roles)
    path = rng.choice(alike)
    in_body = path[0] == "body"
    edits: list[Edit] = [Drop(path), Put(path, rng.choice(_ANY if in_body else _PLAIN))]
    edits += [Put(path, _value_like(rng, at(parts, path))) for _ in range(3 if type(at(parts, path)) is int else 1)]
    if path[-1] not in _NAMES and (others := [other for other in alike if other != path]):
        edits += [Copy(path, rng.choice(others)), Swap(path, rng.choice(others))]
    if isinstance(path[-1], int):
        edits.append(Repeat(path))
    if isinstance(path[-2], str) and path[-2] in _OPTIONAL:
        values = ["True", "0", "1", "3", "[0]", "[1]", "[0, 0]"]
        edits += [Put((*path, name), rng.choice(values)) for name in _OPTIONAL[path[-2]]]
    return rng.choice(edits)


def _splice(rng: random.Random) -> Splice:
    position = rng.choice([rng.randrange(120), -1 - rng.randrange(40), rng.randrange(2**20)])
    return Splice(position, rng.choice([0, 1, 1, 1, 8, 300, None]), rng.randbytes(rng.choice([0, 1, 1, 8])))


def generate(seed: int) -> Case:
    rng = random.Random(seed)
    file, count = rng.choice(FILES), rng.choice([1, 1, 1, 2, 3])
    if rng.random() < 0.1:
        return Case(file, tuple(_splice(rng) for _ in range(count)))
    return Case(file, tuple(_edit(rng, file) for _ in range(count)))


def run(text: str) -> Mapping[str, int]:
    names: dict[str, Any] = {}
    exec(text, names)
    outcomes: list[str] = []
    names["test_damaged_file"](outcomes.append)
    return collections.Counter(outcomes)
