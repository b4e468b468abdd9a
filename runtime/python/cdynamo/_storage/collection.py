"""The entries and graphs of one function's compilations, as packages and the disk cache both keep them."""

import dataclasses
import functools
import secrets
from collections.abc import Mapping
from types import CodeType
from typing import Any

import torch

from cdynamo._C import PackageError
from cdynamo._C import storage as native
from cdynamo._storage import Data, container, entries, pickling
from cdynamo._storage.naming import Namer
from cdynamo._storage.resolving import Resolver
from cdynamo._storage.scope import Scope
from cdynamo._storage.signatures import fingerprint


class StoredGraph:
    """A captured graph in the form that files hold. Calling it runs its `graph_module`."""

    def __init__(self, data: Data) -> None:
        self.data = data

    @functools.cached_property
    def graph_module(self) -> torch.fx.GraphModule:
        """The graph as a backend would get it."""
        return native.graph_module(self.data)

    def __call__(self, *inputs: torch.Tensor) -> Any:
        return self.graph_module(*inputs)

    def __repr__(self) -> str:
        return f"<StoredGraph of {len(self.data['calls'])} calls>"


@dataclasses.dataclass
class Collection:
    code: CodeType
    """That of the compiled function. Entries may belong to its callees too."""
    entries: list[Data] = dataclasses.field(default_factory=list)
    graphs: dict[str, StoredGraph] = dataclasses.field(default_factory=dict)

    def add(self, entry: Data, graph: Data | None) -> None:
        if graph is not None:
            entry["graph"] = f"__compiled_fn_{len(self.entries)}_{secrets.token_hex(6)}"
            self.graphs[entry["graph"]] = StoredGraph(graph)
        self.entries.append(entry)

    def drop(self, index: int) -> None:
        self.graphs.pop(self.entries.pop(index).get("graph", ""), None)

    def to_bytes(self, scope: Scope) -> bytes:
        namer = Namer(scope)
        body = {
            "entries": [entries.storable(entry, namer) for entry in list(self.entries)],
            "graphs": {name: graph.data for name, graph in list(self.graphs.items())},
        }
        summary = {"function": self.code.co_qualname, "fingerprint": fingerprint(self.code)}
        return container.seal("package", pickling.join(summary, pickling.Writer(namer).write(body)))

    @classmethod
    def from_bytes(cls, content: bytes, code: CodeType, scope: Scope) -> "Collection":
        summary, body = pickling.split(container.unseal("package", content))
        if summary["function"] != code.co_qualname:
            raise PackageError(f"it was built from the source of {summary['function']}, not of {code.co_qualname}")
        if summary["fingerprint"] != fingerprint(code):
            raise PackageError(f"the source code of {code.co_qualname} has changed")
        resolver = Resolver(scope)
        data = pickling.read(body, resolver)
        # No frame runs a copy of its code, so an entry on one would never be used.
        usable = [entry for entry in data["entries"] if id(entry["code"]) not in resolver.copied_code]
        for entry in usable:
            entries.accept_equal_code(entry, resolver)
        names = [entry["graph"] for entry in usable if "graph" in entry]
        return cls(code, usable, {name: StoredGraph(data["graphs"][name]) for name in names})

    def prepare(self, graphs: Mapping[str, object], options: object = None) -> list[object]:
        """Makes every entry runnable, and installs none. With `options`, their backend compiles the graphs."""
        prepared = []
        for entry in list(self.entries):
            graph = _graph_for(entry, graphs)
            examples = [] if graph is None or options is None else entries.example_inputs(entry, graph)
            prepared.append(native.load_entry(entry, graph, options, examples))
        return prepared


def _graph_for(entry: Data, graphs: Mapping[str, object]) -> Data | None:
    if "graph" not in entry:
        return None
    if entry["graph"] not in graphs:
        raise PackageError(f"The backends lack the graph {entry['graph']} of {entry['code'].co_qualname}.")
    return as_graph(graphs[entry["graph"]]).data


def as_graph(graph: object) -> StoredGraph:
    if not isinstance(graph, StoredGraph):
        raise TypeError(f"expected a graph from `cached_backends` or `load_package`, not a {type(graph).__name__}")
    return graph
