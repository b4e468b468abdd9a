"""Recipes, as `__reduce__` gives them, for objects that `pickle` cannot copy by itself."""

import dataclasses
from collections.abc import Callable
from types import CellType, FunctionType, GetSetDescriptorType, MappingProxyType, MemberDescriptorType
from typing import Any

import torch

Recipe = tuple[Any, ...]

_FUNCTION_FIELDS = "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Takes the place, in a replay record, of an object that cannot be saved."""

    class_name: str


def _set_attributes(target: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


MAKERS: dict[str, Callable[..., Any]] = {"set_attributes": _set_attributes, "unsaved": Unsaved}
"""By the names that stored files have for them."""


def _then_set(make: Callable[..., Any], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Recipe:
    """The attributes are set once the object exists, so they may lead back to it."""
    return make, arguments, attributes, None, None, _set_attributes


def of_function(function: FunctionType) -> Recipe:
    fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS} | vars(function)
    return _then_set(FunctionType, (function.__code__, function.__globals__, None, None, function.__closure__), fields)


def of_class(cls: type) -> Recipe:
    early = {name: vars(cls)[name] for name in ("__module__", "__slots__") if name in vars(cls)}
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if name != "_abc_impl" and not isinstance(value, GetSetDescriptorType | MemberDescriptorType)
    }
    return _then_set(type(cls), (cls.__name__, cls.__bases__, early | {"__qualname__": cls.__qualname__}), attributes)


def of_part(value: Any) -> Recipe | None:
    """For the parts of functions and classes, and for PyTorch's descriptions of dtypes."""
    kind = type(value)
    if kind is CellType:
        return _then_set(CellType, (), {} if value == CellType() else {"cell_contents": value.cell_contents})
    if kind in (staticmethod, classmethod):
        return kind, (value.__func__,)
    if kind is property:
        return kind, (value.fget, value.fset, value.fdel)
    if kind is MappingProxyType:
        return kind, (dict(value),)
    if kind in (torch.finfo, torch.iinfo):
        return kind, (getattr(torch, value.dtype),)
    return None
