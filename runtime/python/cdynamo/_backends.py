"""The backends that have names."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cdynamo.exc import InvalidBackend

if TYPE_CHECKING:
    import torch

type Backend = Callable[..., Callable[..., Any]]


def eager(graph_module: torch.fx.GraphModule, _example_inputs: object, **_settings: object) -> Callable[..., Any]:
    """Runs the captured ATen ops one by one, which tells a fault in capture from one in code generation."""
    return graph_module.forward


# The code generator takes the graph inside the compiler, so it has no Python callable.
_BY_NAME: dict[str, Backend | None] = {"native": None, "eager": eager}


def resolve(backend: str | Backend) -> Backend | None:
    if not isinstance(backend, str):
        if not callable(backend):
            raise InvalidBackend(f"A backend is a name or a callable, not {type(backend).__name__}.")
        return backend
    if backend not in _BY_NAME:
        hint = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(backend, _BY_NAME, n=1))
        raise InvalidBackend(f"There is no backend {backend!r}. The backends are {', '.join(_BY_NAME)}.{hint}")
    return _BY_NAME[backend]
