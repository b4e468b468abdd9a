"""Gives an object a *reference*: a tuple by which another process finds its own counterpart. See `resolving`."""

import functools
import gc
import logging
import marshal
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, MethodWrapperType, ModuleType
from typing import Any

import torch

from cdynamo._C import PackageError
from cdynamo._C import storage as native
from cdynamo._storage.definitions import key_of
from cdynamo._storage.scope import Scope, with_replaced
from cdynamo._storage.signatures import SourceFiles, fingerprint, signature

Reference = tuple[Any, ...]

_HEAP_TYPE = 1 << 9
_AUTOGRAD_SETTINGS = "_backward_cls", "clear_saved_tensors_on_access", "boxed_grads_call"


def dict_of_class(cls: type) -> dict[str, Any]:
    """The dict itself, of which `vars` only gives a view."""
    attributes: dict[str, Any] = gc.get_referents(vars(cls))[0]
    return attributes


def _modules() -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Each namespace, with its module's name and its position among `Scope.namespaces`."""
    for name, module in list(sys.modules.items()):
        for layer, inner in enumerate(with_replaced(module) if issubclass(type(module), ModuleType) else ()):
            yield name, layer, ModuleType.__getattribute__(inner, "__dict__")


class Namer:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._references: dict[int, tuple[object, Reference]] = {}
        self._classes: set[type] = set()
        self._sources = SourceFiles()

    def note_classes(self, classes: Iterable[type]) -> None:
        """Makes the dicts and the attributes of these classes nameable."""
        self._classes.update(base for cls in classes for base in cls.__mro__)

    def known(self, value: object) -> Reference | None:
        """The reference that `value` has been given, if any."""
        return self._references.get(id(value), (None, None))[1]

    def name(self, value: object) -> Reference:
        """Raises `PackageError` if no other process could find `value`."""
        reference = self.known(value) or next(self._candidates(value), None)
        if reference is None:
            raise PackageError(_why_nameless(value))
        self._references[id(value)] = value, reference
        return reference

    def is_namespace(self, value: object) -> bool:
        return value is self.scope.home or id(value) in self._module_of_namespace

    @functools.cached_property
    def _module_of_namespace(self) -> dict[int, tuple[str, int]]:
        return {id(names): (name, layer) for name, layer, names in _modules() if names.get("__name__") == name}

    @functools.cached_property
    def _module_of_file(self) -> dict[object, str]:
        files = {names.get("__file__"): name for name, _, names in _modules() if names.get("__name__") == name}
        return files | {f"<frozen {name}>": name for name in files.values()}

    @functools.cached_property
    def _all_globals(self) -> dict[int, tuple[str, str]]:
        """The module with the shortest name wins, as the one most likely to be public."""
        modules = sorted(_modules(), key=lambda item: (item[0] == "__main__", len(item[0]), item[0]), reverse=True)
        return {id(value): (module, name) for module, _, names in modules for name, value in list(names.items())}

    def _candidates(self, value: Any) -> Iterator[Reference]:
        if type(value) is CodeType:
            yield self._name_code(value)
        yield from self._special(value)
        yield from self._by_own_name(value)
        yield from self._through_owner(value)
        yield from self._by_search(value)

    def _special(self, value: Any) -> Iterator[Reference]:
        kind = type(value)
        if value is self.scope.home:
            yield ("home",)
        elif value is sys.modules:
            yield ("modules",)
        elif id(value) in self._module_of_namespace:
            yield "namespace", *self._module_of_namespace[id(value)]
        elif issubclass(kind, ModuleType):
            yield from (("module", name) for name, module in list(sys.modules.items()) if module is value)
        elif kind in (torch.dtype, torch.layout, torch.memory_format):
            yield from self._if_global(value, "torch", str(value).removeprefix("torch."))
        elif issubclass(kind, torch._ops.OpOverload | torch._ops.OpOverloadPacket | torch._ops.HigherOrderOperator):
            prefix = "higher_order." if issubclass(kind, torch._ops.HigherOrderOperator) else ""
            yield from self._if_global(value, "torch", f"ops.{prefix}{value}")
        elif issubclass(kind, logging.Logger) and logging.getLogger(value.name) is value:
            yield "logger", value.name
        elif name := native.function_name(value):
            yield "native", name, value.__self__
        elif issubclass(kind, torch.autograd.function.FunctionMeta) and value.__module__ == "cdynamo":
            settings = {name: vars(value)[name] for name in _AUTOGRAD_SETTINGS if name in vars(value)}
            yield "autograd_stand_in", value.__name__, value.forward, settings

    def _by_own_name(self, value: object) -> Iterator[Reference]:
        module = getattr(value, "__module__", None)
        if not isinstance(module, str) or (module not in sys.modules and module != self.scope.home_name):
            return
        for attribute in ("__qualname__", "__name__"):
            if isinstance(path := getattr(value, attribute, None), str):
                yield from self._if_global(value, module, path)

    def _through_owner(self, value: Any) -> Iterator[Reference]:
        kind = type(value)
        if kind in (BuiltinFunctionType, MethodWrapperType) and value.__self__ is not None:
            if getattr(value.__self__, value.__name__, None) == value:
                yield "attribute", value.__self__, value.__name__, signature(value)
        elif kind is BuiltinFunctionType:
            yield from self._if_global(value, "torch._C", f"_VariableFunctions.{value.__name__}")
        elif issubclass(kind, type) and "_forward_cls" in vars(value):
            yield "attribute", value._forward_cls, "_backward_cls", signature(value)
        elif issubclass(kind, type) and _is_hidden(value):
            yield "hidden_class", value.__module__, value.__qualname__, signature(value)
        if not issubclass(kind, type):
            owner = getattr(value, "__objclass__", None)
            for cls in (owner, *self._classes) if isinstance(owner, type) else self._classes:
                yield from _within_class(value, cls)

    def _by_search(self, value: object) -> Iterator[Reference]:
        if key := key_of(value):
            module = getattr(value, "__module__", None)
            for place in (self.scope.stored_name(module), None) if module in sys.modules else (None,):
                if [id(found) for found in self.scope.definitions(place).named(key)] == [id(value)]:
                    yield "definition", place, *key, signature(value)
        if id(value) in self._all_globals:
            yield from self._if_global(value, *self._all_globals[id(value)])

    def _if_global(self, value: object, module: str, path: str) -> Iterator[Reference]:
        place = self.scope.stored_name(module)
        try:
            if self.scope.lookup(place, path) is value:
                yield "global", place, path, signature(value)
        except PackageError:
            return

    def _name_code(self, code: CodeType) -> Reference:
        """Code that is generated, or that may not be defined yet when the file is loaded, is stored too."""
        module = self._module_of_file.get(code.co_filename)
        for place in (None,) if module is None else (self.scope.stored_name(module), None):
            if any(found is code for found in self.scope.definitions(place).named(("code", code.co_qualname))):
                copy = marshal.dumps(code) if place is None else None
                identity = code.co_firstlineno, fingerprint(code), self._sources.digest(code)
                return "code", place, code.co_qualname, *identity, copy
        return "code_copy", marshal.dumps(code)


def _is_hidden(cls: type) -> bool:
    """Whether the class exists once its module is imported, although no module need have a name for it."""
    is_of_library = cls.__module__ in ("cdynamo", "pybind11_builtins") or type(sys.modules.get(cls.__module__)) is cls
    return is_of_library or not cls.__flags__ & _HEAP_TYPE


def _within_class(value: object, cls: type) -> Iterator[Reference]:
    if type(value) is dict and dict_of_class(cls) is value:
        yield "class_dict", cls
    for name, member in vars(cls).items():
        if member is value:
            yield "member", cls, name, signature(value)
        elif type(member) is staticmethod and member.__func__ is value:
            yield "attribute", cls, name, signature(value)


def _why_nameless(value: Any) -> str:
    if key := key_of(value):
        return f"the {key[0]} {key[1]} cannot be imported; define it at the top level of a module"
    return f"it depends on the identity of a {type(value).__qualname__} object, which is no global of any module"
