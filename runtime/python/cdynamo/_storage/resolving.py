"""Finds the object for a reference that `naming` made, and refuses one that is not what it was."""

import contextlib
import importlib
import logging
import marshal
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import torch

from cdynamo._C import PackageError
from cdynamo._C import storage as native
from cdynamo._storage import copies
from cdynamo._storage.naming import Reference, dict_of_class
from cdynamo._storage.scope import Scope
from cdynamo._storage.signatures import SourceFiles, fingerprint, is_ours, signature

_HEAP_TYPE = 1 << 9
_static_classes: dict[tuple[str, str], type] = {}
"""Those found so far. They never die or change their names, and a search visits every class in the process."""


def _all_classes() -> Iterator[type]:
    pending: list[type] = [object]
    while pending:
        cls = pending.pop()
        yield cls
        pending.extend(child for child in type.__subclasses__(cls) if child.__base__ is cls)


def _unchanged(value: object, expected: str, name: str) -> object:
    if signature(value) != expected:
        raise PackageError(f"the source has changed: `{name}` was a {expected}, and is now a {signature(value)}")
    return value


def _autograd_stand_in(name: str, forward: Callable[..., Any], settings: dict[str, Any]) -> type:
    attributes = {"forward": staticmethod(forward), "__module__": "cdynamo"}
    stand_in: type = torch.autograd.function.FunctionMeta(name, (torch.autograd.Function,), attributes)
    for setting, value in settings.items():
        setattr(stand_in, setting, value)
    return stand_in


class Resolver:
    def __init__(self, scope: Scope) -> None:
        self.uncertain_code: set[int] = set()
        """The ids of code objects that are equal to those that will run, but may not be the very same."""
        self.copied_code: set[int] = set()
        """Those among them that came out of the file."""
        self._scope = scope
        self._sources = SourceFiles()
        self._resolved: dict[int, tuple[Reference, object]] = {}
        self._finders: dict[str, Callable[..., object]] = {
            "home": lambda: scope.home,
            "modules": lambda: sys.modules,
            "module": lambda name: sys.modules.get(name) or importlib.import_module(name),
            "namespace": lambda module, layer: scope.namespaces(module)[layer],
            "logger": logging.getLogger,
            "class_dict": dict_of_class,
            "global": lambda module, path, expected: _unchanged(scope.lookup(module, path), expected, path),
            "attribute": lambda owner, name, expected: _unchanged(getattr(owner, name, None), expected, name),
            "member": lambda cls, name, expected: _unchanged(vars(cls).get(name), expected, name),
            "hidden_class": self._find_hidden_class,
            "definition": self._find_definition,
            "code": self._find_code,
            "code_copy": self._copy_code,
            "native": native.find_function,
            "autograd_stand_in": _autograd_stand_in,
            "unsaved": copies.Unsaved,
            "maker": copies.MAKERS.__getitem__,
        }

    def resolve(self, reference: Reference) -> object:
        if id(reference) not in self._resolved:
            sort, *arguments = reference
            if sort not in self._finders:
                raise PackageError(f"this release knows no reference `{sort}`")
            self._resolved[id(reference)] = reference, self._finders[sort](*arguments)
        return self._resolved[id(reference)][1]

    def _find_hidden_class(self, module: str, name: str, expected: str) -> object:
        with contextlib.suppress(ImportError):  # A class written in C may name a module that does not exist.
            importlib.import_module(module)
        for cls in [_static_classes[module, name]] if (module, name) in _static_classes else _all_classes():
            if cls.__qualname__ == name and cls.__module__ == module:
                if not cls.__flags__ & _HEAP_TYPE:
                    _static_classes[module, name] = cls
                return _unchanged(cls, expected, name)
        raise PackageError(f"the class {module}.{name} is missing")

    def _find_definition(self, module: str | None, sort: str, name: str, expected: str) -> object:
        found = self._scope.definitions(module).named((sort, name))
        if len(found) != 1:
            raise PackageError(f"the source has changed: the {sort} {name} is {'ambiguous' if found else 'missing'}")
        return _unchanged(found[0], expected, name)

    def _find_code(
        self, module: str | None, name: str, line: int, expected: str, text: str | None, copy: bytes | None
    ) -> CodeType:
        candidates: list[CodeType] = self._scope.definitions(module).named(("code", name))
        if len(candidates) == 1 and is_ours(module):
            return candidates[0]
        if not candidates and copy is not None:
            return self._copy_code(copy)
        same = [code for code in candidates if fingerprint(code) == expected and self._has_text(code, text)]
        if not same:
            raise PackageError(f"the source code of {name} in {module or self._scope.home_name} has changed")
        nearest = [code for code in same if code.co_firstlineno == line] or same
        if len(nearest) > 1:
            self.uncertain_code.add(id(nearest[0]))
        return nearest[0]

    def _has_text(self, code: CodeType, text: str | None) -> bool:
        return text is None or self._sources.digest(code) in (text, None)

    def _copy_code(self, copy: bytes) -> CodeType:
        code: CodeType = marshal.loads(copy)
        self.uncertain_code.add(id(code))
        self.copied_code.add(id(code))
        return code
