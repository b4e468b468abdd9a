"""Writes docs/ops.md, and reads it back."""

import re
import textwrap

import torch

from oracle.op_db.classification import Entry, Kind

_INTRODUCTION = """\
# Operators

What the native backend does with each op of PyTorch {version}'s operator database, on a CPU and without gradients.
[`oracle/op_db`](../oracle/op_db/README.md) writes this page: `tools/dev python -m oracle.op_db --write docs/ops.md`.

Each of an op's samples is compiled alone, and the op is filed by what then ran. The samples are those for float32, or
for the op's first dtype if it has no float32. In every class the results must be eager's. A name is `op_db`'s, with its
variant after the last dot where it has one.

| Class | Ops | Meaning |
|---|---|---|
"""

_MEANINGS = {
    Kind.GENERATED: "Every sample that computes anything runs as generated kernels, with no ATen call and no break",
    Kind.PARTLY_GENERATED: "Some samples do, and the others call ATen or break",
    Kind.VIEW: "Captured, with nothing to compute: the result is a view, the argument itself or a constant",
    Kind.ATEN: "Captured without a break, and the graph calls ATen",
    Kind.BREAK: "CPython runs the op, for some samples or for all",
    Kind.UNTESTED: "Only the exception is compared",
}


def _names(ops: list[str]) -> str:
    return ", ".join(f"`{op}`" for op in ops)


def _section(entries: dict[str, Entry]) -> str:
    """A table by cause if there are causes."""
    rows: dict[str, list[str]] = {}
    for op, entry in entries.items():
        rows.setdefault(entry.cause, []).append(op)
    if list(rows) == [""]:
        return textwrap.fill(_names(rows[""]), 120, break_long_words=False) + "\n"
    ordered = sorted(rows.items(), key=lambda row: (-len(row[1]), row[0]))
    return "| Most frequent cause | Ops |\n|---|---|\n" + "".join(
        f"| {why} | {_names(ops)} |\n" for why, ops in ordered
    )


def render(entries: dict[str, Entry]) -> str:
    classes = {kind: {op: entry for op, entry in entries.items() if entry.kind == kind} for kind in Kind}
    classes = {kind: members for kind, members in classes.items() if members}
    counts = [f"| {kind.value} | {len(members)} | {_MEANINGS[kind]} |\n" for kind, members in classes.items()]
    sections = [f"\n## {kind.value}\n\n{_section(members)}" for kind, members in classes.items()]
    return "".join([_INTRODUCTION.format(version=torch.__version__), *counts, *sections])


def parse(text: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for section in text.split("\n## ")[1:]:
        heading, *lines = section.splitlines()
        for line in lines:
            cause, _, names = line.removeprefix("| ").rpartition(" | ")
            entries |= dict.fromkeys(re.findall("`(.+?)`", names), Entry(Kind(heading), cause))
    return dict(sorted(entries.items()))
