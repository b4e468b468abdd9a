"""The campaign's subject for graphs of ATen calls."""

import functools
import os
from collections.abc import Mapping
from typing import Any

# Cases ask for more threads than there may be cores, and threads that spin would starve the others.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import torch

from oracle.campaign.subject import Case
from oracle.ops import _ops, check, schemas


@functools.cache
def _catalog() -> object:
    return _ops.new_catalog(list(schemas.with_rows()))


def generate(seed: int) -> Case:
    return _ops.generate(_catalog(), seed)


def run(text: str) -> Mapping[str, int]:
    if torch.get_num_threads() != 1:
        torch.set_num_threads(1)
    tallies: dict[str, int] = {}
    scope: dict[str, Any] = {"__name__": "graph_case"}
    exec(compile(text, "<graph case>", "exec"), scope)
    scope["check"] = lambda *args, **kwargs: tallies.update(check.check(*args, **kwargs))
    scope["test_graph"]()
    return tallies
