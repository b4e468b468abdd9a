"""Packages: what compiling a function produced, saved so that another process can use it without tracing.

A package holds code. Load only one that you trust. See docs/stored_files.md.
"""

import dataclasses
import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cdynamo._C import PackageError
from cdynamo._C import storage as native
from cdynamo._storage import Data, container, disk_cache
from cdynamo._storage.collection import Collection, StoredGraph, as_graph
from cdynamo._storage.scope import Scope, function_of
from cdynamo.eval_frame import _Settings

__all__ = ["CompilePackage", "DiskDynamoStore", "StoredGraph"]

_FILE_NAME = "entry"


class CompilePackage:
    """Collects each compilation that `optimize(..., package=self)(fn)` makes, those of callees and continuations too.

    `fn` is a function, a method or a module. If it is `None`, the first one to be compiled takes its place.
    """

    def __init__(self, fn: Callable[..., Any] | None) -> None:
        self._target = fn
        self._collection = None if fn is None else Collection(function_of(fn).__code__)
        self._installed: list[object] = []

    @property
    def cached_backends(self) -> dict[str, StoredGraph]:
        """The graphs by their ids."""
        return {} if self._collection is None else self._collection.graphs

    def install(self, backends: Mapping[str, StoredGraph]) -> None:
        """Serves the entries to every compiled callable, until `uninstall()` or `reset()`. Installs all or none."""
        prepared = self._contents().prepare(backends)
        self.uninstall()
        native.install(prepared)
        self._installed = prepared

    def uninstall(self) -> None:
        native.uninstall(self._installed)
        self._installed = []

    def _contents(self) -> Collection:
        if self._collection is None:
            raise PackageError("This package belongs to no function yet. Pass it to `optimize` first.")
        return self._collection

    def _listen_to(self, target: Callable[..., Any]) -> object:
        code = function_of(target).__code__
        if self._collection is None:
            self._target, self._collection = target, Collection(code)
        if self._collection.code is not code:
            raise PackageError(f"This package belongs to another function, {self._collection.code.co_qualname}.")
        collection = weakref.ref(self._collection)  # Cache entries hold the listener, and must not keep it alive.

        def add(entry: Data, graph: Data | None) -> None:
            if (alive := collection()) is not None:
                alive.add(entry, graph)

        return native.new_listener(add)


class DiskDynamoStore:
    """Keeps each package in a directory of its own. Relative paths start from `path_prefix`."""

    def __init__(self, path_prefix: str | os.PathLike[str] = "") -> None:
        self._prefix = Path(path_prefix)
        self._recorded: dict[str, StoredGraph] = {}

    def record_eager_backend(self, backend_id: str, backend: StoredGraph) -> None:
        """Sets the graph that is saved under this id. For any other id, the package's own graph is saved."""
        self._recorded[backend_id] = as_graph(backend)

    def save_package(self, package: CompilePackage, key: str | os.PathLike[str]) -> None:
        """Raises `PackageError` for a guard that cannot be saved. Any failure leaves the former file whole."""
        collection = package._contents()
        graphs = {name: self._recorded.get(name, graph) for name, graph in collection.graphs.items()}
        content = dataclasses.replace(collection, graphs=graphs).to_bytes(Scope.around(package._target))
        (self._prefix / key).mkdir(parents=True, exist_ok=True)
        container.write_atomically(self._prefix / key / _FILE_NAME, content)

    def load_package(
        self, fn: Callable[..., Any], key: str | os.PathLike[str]
    ) -> tuple[CompilePackage, dict[str, StoredGraph]]:
        """Returns the package and the backends to install it with, or raises a `PackageError` with the cause."""
        package, path = CompilePackage(fn), self._prefix / key / _FILE_NAME
        with container.refusing("package", path):
            package._collection = Collection.from_bytes(path.read_bytes(), package._contents().code, Scope.around(fn))
        return package, dict(package.cached_backends)


def attach(target: Callable[..., Any], settings: _Settings, package: CompilePackage | None) -> _Settings:
    """The settings with which compilations of `target` reach `package`, or the disk cache if that is `None`."""
    if package is None:
        return disk_cache.attach(target, settings)
    if not isinstance(package, CompilePackage):
        raise TypeError(f"package must be a CompilePackage, not {type(package).__name__}.")
    return dataclasses.replace(settings, listener=package._listen_to(target))
