"""Gets cache entries ready to be stored, and ready to run again, without weakening a guard."""

import sys
from collections.abc import Iterator
from typing import Any

import torch

from cdynamo._C import PackageError
from cdynamo._C import storage as native
from cdynamo._storage import Data
from cdynamo._storage.naming import Namer
from cdynamo._storage.pickling import Writer
from cdynamo._storage.resolving import Resolver

_SINGLETONS = type(None), bool, type(Ellipsis), type(NotImplemented)
_VALUES = str, int, float, complex, bytes, range, torch.device, torch.Size, torch.finfo, torch.iinfo
_SHARED_INTS = range(-5, 257)
_OF_IDENTITY = "is", "type", "layout", "usable"


def _require_same(value: Any, namer: Namer) -> None:
    """A copy of anything mutable would not see the changes that the guards are there to notice."""
    if type(value) in (tuple, frozenset):
        for item in value:
            _require_same(item, namer)
    elif type(value) not in _SINGLETONS + _VALUES:
        namer.name(value)
    _require_copy(value, namer)


def _require_copy(value: object, namer: Namer) -> None:
    if type(value) not in (str, int, type(None)) and namer.known(value) is None:
        Writer(namer).write(value)


def _require_check(check: Data, sources: list[Data], namer: Namer) -> None:
    (_require_same if check["kind"] in _OF_IDENTITY else _require_copy)(check.get("expected"), namer)
    if check["kind"] in ("same", "distinct"):
        for source in (sources[index] for index in _sources_of(check)):
            if source["kind"] == "constant" and _has_many_addresses(source["object"]):
                raise PackageError(f"it depends on the address of {source['object']!r}")


def _has_many_addresses(value: Any) -> bool:
    if type(value) is int:
        return value not in _SHARED_INTS
    return type(value) in _VALUES and not (type(value) is str and value.isidentifier() and sys.intern(value) is value)


def _sources_of(check: Data) -> list[int]:
    return [*([check["source"]] if "source" in check else []), *check.get("others", ())]


def _inspected_sources(entry: Data) -> set[int]:
    """Those that are checked, looked into or handed to the replay."""
    guards = entry["guards"]
    replayed = {id(constant) for constant in entry.get("replay", {}).get("constants", ())}
    return {
        *entry["loaded"],
        *entry["graph_inputs"],
        *(index for check in guards["checks"] for index in _sources_of(check)),
        *(source["parent"] for source in guards["sources"] if "parent" in source),
        *(index for index, source in enumerate(guards["sources"]) if id(source.get("object", source)) in replayed),
    }


def _storable_sources(entry: Data, namer: Namer) -> Iterator[Data]:
    """A constant that nothing uses need not be storable."""
    sources = entry["guards"]["sources"]
    inspected = _inspected_sources(entry)
    arguments = {index for source in sources for index in source.get("arguments", ())}
    for index, source in enumerate(sources):
        is_constant = source["kind"] == "constant"
        if is_constant and index not in inspected and index not in arguments:
            yield source | {"object": None}
            continue
        try:
            (_require_same if is_constant and index in inspected else _require_copy)(source.get("object"), namer)
        except PackageError as error:
            names, _ = native.describe_guards(entry["guards"])
            raise _unsavable(entry, f"the guard on `{names[index]}`", error) from error
        yield source


def _unsavable(entry: Data, what: str, cause: object) -> PackageError:
    return PackageError(f"Cannot save {what} of {entry['code'].co_qualname}: {cause}")


def storable(entry: Data, namer: Namer) -> Data:
    """The entry to give to a writer that has this `namer`. Raises a `PackageError` that names an unsavable guard."""
    guards = entry["guards"]
    objects = (part.get("object", part.get("expected")) for part in (*guards["sources"], *guards["checks"]))
    namer.note_classes(value for value in objects if issubclass(type(value), type))
    for condition in guards["conditions"]:
        try:
            if not condition["kind"]:
                raise PackageError("it holds only in this process")
            _require_copy(condition.get("arguments"), namer)
        except PackageError as error:
            raise _unsavable(entry, f"the guard `{condition['text']}`", error) from error
    for index, check in enumerate(guards["checks"]):
        try:
            _require_check(check, guards["sources"], namer)
        except PackageError as error:
            _, texts = native.describe_guards(guards)
            raise _unsavable(entry, f"the guard `{texts[index]}`", error) from error
    sources = list(_storable_sources(entry, namer))
    try:
        _require_copy(entry.get("replay", {}).get("constants"), namer)
    except PackageError as error:
        raise _unsavable(entry, "the results or side effects", error) from error
    return entry | {"guards": guards | {"sources": sources}}


def accept_equal_code(entry: Data, resolver: Resolver) -> None:
    """Where the very code object was not found, its guard accepts any that is equal to it."""
    for check in entry["guards"]["checks"]:
        if check["kind"] == "is" and id(check["expected"]) in resolver.uncertain_code:
            check["kind"] = "equals"


def example_inputs(entry: Data, graph: Data) -> list[torch.Tensor]:
    """Zeros with the shapes that the graph takes."""
    facts = {check["source"]: check["tensor"] for check in entry["guards"]["checks"] if "tensor" in check}
    passed = [graph["tensors"][item["tensor"]] for item in graph["inputs"] if "constant" not in item]
    examples = []
    for source, tensor in zip(entry["graph_inputs"], passed, strict=True):
        example = torch.empty_strided(tensor["sizes"], tensor["strides"], dtype=tensor["dtype"], device="cpu")
        example.as_strided([example.untyped_storage().nbytes() // example.itemsize], [1]).zero_()
        examples.append(example.requires_grad_(facts.get(source, {}).get("requires_grad", False)))
    return examples
