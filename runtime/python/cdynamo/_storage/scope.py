"""Where the names in a stored file are looked up.

The module of the compiled function is its *home*. Files call it `None`, so that it may have another name when they are
loaded, as a script has once it is imported.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from cdynamo._C import PackageError
from cdynamo._storage.definitions import Definitions

Namespace = dict[str, Any]


def uncompiled(target: Any) -> Any:
    """What `compile` was given, if `target` is its result."""
    while True:
        if isinstance(target, torch.nn.Module) and "_orig_mod" in target._modules:
            target = target._orig_mod
        elif (type(target).__module__, type(target).__name__) == ("cdynamo", "CompiledFunction"):
            target = target.__wrapped__
        else:
            return target


def function_of(target: object) -> FunctionType:
    """The Python function that does the work of a call of `target`, inside any decorators."""
    inner = uncompiled(target)
    if isinstance(inner, torch.nn.Module):
        return function_of(inner.forward)
    if isinstance(inner, MethodType):
        return function_of(inner.__func__)
    if isinstance(inner, functools.partial):
        return function_of(inner.func)
    if isinstance(inner, FunctionType):
        original = inspect.unwrap(inner)
        return original if isinstance(original, FunctionType) else inner
    call = inspect.getattr_static(type(inner), "__call__", None)
    if isinstance(call, FunctionType):
        return function_of(call)
    raise TypeError(f"expected a Python function, a method or a module, not {target!r}")


def namespace_if_present(module: str | None, *, may_import: bool) -> Namespace:
    """Empty if there is no module of that name."""
    if module is None or not (may_import or module in sys.modules):
        return {}
    try:
        return vars(importlib.import_module(module))
    except ModuleNotFoundError:
        return {}


def with_replaced(module: ModuleType) -> list[ModuleType]:
    """Some modules, such as `torch.backends`, put a wrapper in their place. This gives the wrapped one too."""
    if type(module) is ModuleType:
        return [module]
    names = ModuleType.__getattribute__(module, "__dict__")
    inner = (value for value in list(names.values()) if type(value) is ModuleType)
    return [module, *(value for value in inner if vars(value).get("__name__") == names.get("__name__"))]


class Scope:
    """`home` is the compiled function's globals. Local functions and classes are found from `roots`.

    If `home` only stands in for the module `original`, the definitions that it lacks are taken from there.
    """

    def __init__(self, home: Namespace, *, original: str | None = None, roots: Sequence[object] = ()) -> None:
        self.home = home
        self.home_name: str | None = original or home.get("__name__")
        self._original = original
        self._roots = roots
        self._definitions: dict[str | None, Definitions] = {}

    @classmethod
    def around(cls, target: object) -> "Scope":
        return cls(function_of(target).__globals__, roots=[uncompiled(target)])

    def stored_name(self, module: str) -> str | None:
        return None if module == self.home_name else module

    def namespaces(self, module: str | None) -> list[Namespace]:
        if module is None:
            return [self.home, namespace_if_present(self._original, may_import=False)]
        try:
            return list(map(vars, with_replaced(sys.modules.get(module) or importlib.import_module(module))))
        except ImportError as error:
            raise PackageError(f"it needs the module {module}, which cannot be imported: {error}") from error

    def lookup(self, module: str | None, path: str) -> object:
        first, *rest = path.split(".")
        for names in self.namespaces(module):
            if first in names:
                try:
                    return functools.reduce(getattr, rest, names[first])
                except AttributeError:
                    break
        raise PackageError(f"the global `{path}` of {module or self.home_name or 'the function'} is missing")

    def definitions(self, module: str | None) -> Definitions:
        if module not in self._definitions:
            values = [value for names in self.namespaces(module) for value in list(names.values())]
            roots = self._roots if module is None else ()
            self._definitions[module] = Definitions([*values, *roots], module or self.home_name)
        return self._definitions[module]
