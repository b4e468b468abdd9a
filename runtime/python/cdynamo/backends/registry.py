"""The backends that have names.

A name is looked for among those registered here, then among those that libraries have registered with
`torch._dynamo`, if they have imported it, and then among the entry points of the group `torch_dynamo_backends`.
"""

from __future__ import annotations

import difflib
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, overload

from cdynamo.backends import builtin
from cdynamo.exc import InvalidBackend

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Backend: TypeAlias = Callable[..., Callable[..., Any]]
CompilerFn: TypeAlias = Backend
CompiledFn: TypeAlias = builtin.CompiledFn

F = TypeVar("F", bound=Backend)


class _Row(NamedTuple):
    backend: Backend
    tags: tuple[str, ...] = ()


_registered = {
    "native": _Row(builtin.native),
    "inductor": _Row(builtin.inductor),
    "eager": _Row(builtin.eager, ("debug",)),
    "aot_eager": _Row(builtin.aot_eager, ("debug",)),
}


@overload
def register_backend(fn: F, name: str | None = ..., tags: Sequence[str] = ...) -> F: ...
@overload
def register_backend(*, compiler_fn: F, name: str | None = ..., tags: Sequence[str] = ...) -> F: ...
@overload
def register_backend(fn: None = None, name: str | None = ..., tags: Sequence[str] = ...) -> Callable[[F], F]: ...
def register_backend(
    fn: Backend | None = None, name: str | None = None, tags: Sequence[str] = (), *, compiler_fn: Backend | None = None
) -> Callable[..., Any]:
    """Lets `compile(backend=name)` find `fn`, and returns `fn`. Without `fn`, returns a decorator.

    Args:
        fn: Called as `fn(graph_module, example_inputs)` for each graph.
        name: By default `fn.__name__`. One that is taken raises AssertionError, as in PyTorch.
        tags: For `list_backends` to filter by.
        compiler_fn: PyTorch's name for `fn`.
    """
    backend = compiler_fn if fn is None else fn
    if backend is None:
        return functools.partial(register_backend, name=name, tags=tags)
    if not callable(backend):
        raise AssertionError(f"A backend must be callable, which {backend!r} is not.")
    name = name or getattr(backend, "__name__", None)
    if not isinstance(name, str):
        raise TypeError(f"{backend!r} needs a string as its `name`.")
    if name in _registered:
        raise AssertionError(f"The backend name {name!r} is a duplicate.")
    _registered[name] = _Row(backend, (tags,) if isinstance(tags, str) else tuple(tags))
    return backend


register_debug_backend = functools.partial(register_backend, tags=("debug",))
register_experimental_backend = functools.partial(register_backend, tags=("experimental",))


def lookup_backend(name: str | Backend) -> Backend:
    """The backend of this name. A callable is returned as it is. Raises `exc.InvalidBackend` for anything else."""
    if not isinstance(name, str):
        if not callable(name):
            raise InvalidBackend(f"A backend is a name or a callable, not {type(name).__name__}.")
        return name
    if row := _registered.get(name) or _registered_with_torch().get(name):
        return row.backend
    if entry_point := _entry_points().get(name):
        return _load(entry_point)
    nearest = difflib.get_close_matches(name, list_backends(exclude_tags=()), n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(list_backends(exclude_tags=("experimental",)))
    raise InvalidBackend(f"There is no backend {name!r}. The backends are {listed}.{hint}")


def list_backends(exclude_tags: Iterable[str] | None = ("debug", "experimental")) -> list[str]:
    """The names that `compile(backend=...)` takes, sorted, less those with one of `exclude_tags`."""
    rows = _registered_with_torch() | _registered
    excluded = set(exclude_tags or ())
    return sorted(
        name for name in {*rows, *_entry_points()} if name not in rows or excluded.isdisjoint(rows[name].tags)
    )


def _registered_with_torch() -> dict[str, _Row]:
    backends = getattr(sys.modules.get("torch._dynamo.backends.registry"), "_COMPILER_FNS", {})
    return {name: _Row(backend, getattr(backend, "_tags", ())) for name, backend in backends.items()}


def _entry_points() -> dict[str, EntryPoint]:
    from importlib import metadata  # Slow to import.

    return {point.name: point for point in metadata.entry_points(group="torch_dynamo_backends")}


def _load(entry_point: EntryPoint) -> Backend:
    try:
        backend = entry_point.load()
    except Exception as error:
        raise InvalidBackend(f"The backend {entry_point.name!r} cannot be loaded: {error!r}") from error
    # Importing it may have registered it.
    return _registered.setdefault(entry_point.name, _Row(lookup_backend(backend))).backend
