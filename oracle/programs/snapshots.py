"""Flattens all that a program can reach into facts, which are equal between two runs only if the runs are."""

import collections
import contextlib
import contextvars
import enum
import functools
import itertools
import operator
import random
import threading
import types
from collections.abc import Iterator, MappingView
from typing import Any

import torch

Fact = tuple[str, str]  # An expression, and what it gives.

FILENAME = "<program>"
MODULE_NAME = "program"

_ATOMS = {
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    torch.device,
    torch.Size,
    torch.dtype,
    itertools.count,
}
_CONTAINERS = {list, tuple, dict, set}
_ATTRIBUTES: dict[type, list[str]] = {
    BaseException: ["args", "__cause__", "__context__", "__suppress_context__"],
    collections.deque: ["maxlen"],
    collections.defaultdict: ["default_factory"],
    functools.partial: ["func", "args", "keywords"],
    slice: ["start", "stop", "step"],
    types.CellType: ["cell_contents"],
    types.MethodType: ["__func__", "__self__"],
    types.BuiltinMethodType: ["__name__", "__self__"],
    types.FunctionType: ["__qualname__", "__defaults__", "__kwdefaults__", "__closure__"],
    types.GeneratorType: ["__qualname__", "gi_suspended"],
}
# Values without an identity that a program may rely on.
_IMMUTABLE = (tuple, frozenset, slice, types.MethodType, types.BuiltinMethodType)


@functools.lru_cache(maxsize=256)
def _attributes(kind: type) -> list[str]:
    slots = [name for owner in kind.__mro__ for name in vars(owner).get("__slots__", ()) if name[0] != "_"]
    return [name for owner in kind.__mro__ for name in _ATTRIBUTES.get(owner, ())] + slots


def _key(key: Any) -> str:
    return repr(key) if type(key) in _ATOMS else f"a {type(key).__name__}"


def _items(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (dict, types.MappingProxyType)):
        yield from ((f"[{_key(key)}]", item) for key, item in value.items())
    elif isinstance(value, (list, tuple, collections.deque, MappingView)):
        yield from ((f"[{position}]", item) for position, item in enumerate(value))  # type: ignore[arg-type]
    elif isinstance(value, set | frozenset):  # Replay keeps a set's members, but not the history that orders them.
        yield ".sorted()", repr(sorted(value, key=repr))
    elif isinstance(value, bytearray):
        yield ".hex()", value.hex()
    elif isinstance(value, enumerate | zip):
        yield ".__reduce__()", value.__reduce__()[1:]
    elif isinstance(value, contextvars.ContextVar):
        yield ".get()", value.get()
    elif isinstance(value, threading.local):
        yield ".size", value.size
    elif isinstance(value, torch.Generator):
        yield ".get_state()", hash(value.get_state().numpy().tobytes())
    elif isinstance(value, random.Random):
        yield ".getstate()", hash(value.getstate()[1])
    elif type(value).__name__.endswith("iterator"):
        yield ".__length_hint__()", operator.length_hint(value)


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    kind: type = type(value)
    for name in _attributes(kind):
        try:
            yield f".{name}", getattr(value, name)
        except (AttributeError, ValueError):
            yield f".{name}", "unset"
    if kind.__dictoffset__:
        is_module = isinstance(value, torch.nn.Module)
        for name, field in object.__getattribute__(value, "__dict__").items():
            if not (is_module and "hook" in name):  # The ids of hooks differ from run to run.
                yield f".{name}", field


class Observer:
    """Takes the snapshots of one run. An object has one name in all of them: the path on which it was first seen."""

    def __init__(self) -> None:
        self.facts: list[Fact] = []
        self._names: dict[int, tuple[str, Any]] = {}  # Holding each object keeps its id from being used again.
        self._versions: dict[int, int] = {}
        self._visited: set[int] = set()
        self._moment = ""

    def snapshot(self, moment: str, roots: dict[str, Any]) -> None:
        self._moment, self._visited = moment, set()
        self.facts.append(("", moment))
        for name, value in roots.items():
            self._visit(value, name)

    def forget(self) -> None:
        """Lets the observed objects die."""
        self._names.clear()

    def _name(self, value: Any, path: str) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = (f"{path} {self._moment}", value)
        return self._names[id(value)][0]

    def _visit(self, value: Any, path: str) -> None:
        kind = type(value)
        if kind in _ATOMS or isinstance(value, enum.Enum):
            self.facts.append((path, repr(value)))
            return
        if isinstance(value, _IMMUTABLE):
            self.facts.append((path, f"a {kind.__name__}"))
        else:
            self.facts.append((path, f"the {kind.__name__} first seen as {self._name(value, path)}"))
            if id(value) in self._visited:
                return
            self._visited.add(id(value))
        for suffix, part in self._parts(value, path):
            self._visit(part, path + suffix)

    def _parts(self, value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if type(value) in _CONTAINERS:
            yield from _items(value)
        elif isinstance(value, torch.Tensor):
            yield from self._tensor_parts(value, path)
            yield from _fields(value)
        elif isinstance(value, type):
            yield ".__qualname__", value.__qualname__
            if value.__module__ == MODULE_NAME:
                yield from ((f".{name}", item) for name, item in vars(value).items() if type(item) is int)
        elif isinstance(value, types.ModuleType) and hasattr(value, "__file__"):
            yield ".__name__", value.__name__
        elif isinstance(value, types.FunctionType) and value.__code__.co_filename != FILENAME:
            yield ".__qualname__", value.__qualname__
        else:
            yield from _items(value)
            yield from _fields(value)

    def _tensor_parts(self, tensor: torch.Tensor, path: str) -> Iterator[tuple[str, Any]]:
        layout = f"{tensor.dtype} {tuple(tensor.shape)} with strides {tensor.stride()} from {tensor.storage_offset()}"
        is_leaf = None
        with contextlib.suppress(RuntimeError):  # A view made without gradients has no answer once its base is written.
            is_leaf = tensor.is_leaf
        autograd = f"requires_grad={tensor.requires_grad} is_leaf={is_leaf} is_inference={tensor.is_inference()}"
        self.facts.append((path, f"{tensor.tolist()}, {layout}, {autograd}"))
        self.facts.append((path, f"in the storage of {self._name(tensor.untyped_storage(), path)}"))
        with contextlib.suppress(RuntimeError):  # What was born an inference tensor has no version.
            # Autograd asks only whether a version has moved, and fused writes move it once.
            version = tensor._version
            self.facts.append((f"{path}._version moved", str(self._versions.get(id(tensor), version) != version)))
            self._versions[id(tensor)] = version
        if is_leaf and tensor.grad is not None:
            yield ".grad", tensor.grad


def assert_same(got: list[Fact], want: list[Fact], backend: str) -> None:
    """Fails at the first fact that differs."""
    if got == want:
        return
    moment = ""
    for actual, expected in itertools.zip_longest(got, want, fillvalue=("nothing", "left")):
        if actual != expected:
            raise AssertionError(f"{moment}\n{backend}: {' is '.join(actual)}\neager: {' is '.join(expected)}")
        moment = moment if actual[0] else actual[1]
