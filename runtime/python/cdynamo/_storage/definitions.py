"""Finds the code objects, functions and classes that a module or a callable leads to, local ones included."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

_LONGEST_SEARCHED = 512  # A longer container holds data, not definitions.


def cell_contents(function: FunctionType) -> list[object]:
    contents = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            contents.append(cell.cell_contents)
    return contents


def _attributes(value: object) -> dict[str, Any]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if type(attributes) is dict else {}


def _parts(value: Any, module: str | None) -> Iterable[object]:
    """Runs none of the user's code. It does not enter a class that another module can name."""
    kind = type(value)
    if kind is CodeType:
        return [constant for constant in value.co_consts if type(constant) is CodeType]
    if kind is FunctionType:
        return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), *cell_contents(value)
    if issubclass(kind, type):
        is_ours = vars(value).get("__module__") == module or "<locals>" in value.__qualname__
        return (*value.__bases__, *vars(value).values()) if is_ours else ()
    if kind in (tuple, list, dict):
        return () if len(value) > _LONGEST_SEARCHED else value.values() if kind is dict else value
    if kind is MethodType:
        return value.__func__, value.__self__
    if issubclass(kind, staticmethod | classmethod):
        return (value.__func__,)
    if issubclass(kind, property):
        return value.fget, value.fset, value.fdel
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if issubclass(kind, ModuleType | torch.Tensor):
        return (kind,)
    attributes = _attributes(value)
    children = attributes.get("_modules", {}).values() if issubclass(kind, torch.nn.Module) else ()
    return kind, *children, *filter(callable, attributes.values())


class Definitions:
    """Those that `roots` lead to, by qualified name."""

    def __init__(self, roots: Iterable[object], module: str | None) -> None:
        self._found: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
        seen: dict[int, object] = {}
        pending = list(roots)
        while pending:
            value = pending.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                if key := key_of(value):
                    self._found[key].append(value)
                pending.extend(_parts(value, module))

    def named(self, key: tuple[str, str]) -> list[Any]:
        return self._found.get(key, [])


def key_of(value: Any) -> tuple[str, str] | None:
    """The sort of a definition and its qualified name, or `None` if `value` is no definition."""
    if type(value) is CodeType:
        return "code", value.co_qualname
    if type(value) is FunctionType:
        return "function", value.__code__.co_qualname
    return ("class", value.__qualname__) if issubclass(type(value), type) else None
