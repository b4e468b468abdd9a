"""Turns data into bytes and back. Definitions and namespaces become references, and all else is copied."""

import abc
import copyreg
import inspect
import io
import json
import marshal
import operator
import pickle
import types
from typing import Any

import torch

from cdynamo._C import PackageError
from cdynamo._storage import copies
from cdynamo._storage.naming import Namer, Reference
from cdynamo._storage.resolving import Resolver
from cdynamo._storage.scope import uncompiled

_PROTOCOL = 5
_DATA = frozenset((str, int, bool, float, bytes, tuple, type(None)))
_NAMED = (
    type,
    types.ModuleType,
    types.CodeType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodWrapperType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    torch.dtype,
    torch.layout,
    torch.memory_format,
    torch._ops.OperatorBase,
    torch._ops.OpOverloadPacket,
)
_MAKER_NAMES = {id(maker): name for name, maker in copies.MAKERS.items()}


class Writer(pickle.Pickler):
    """For files that are loaded beside the function that they belong to."""

    def __init__(self, namer: Namer) -> None:
        self._buffer = io.BytesIO()
        self._namer = namer
        super().__init__(self._buffer, _PROTOCOL)

    def write(self, data: object) -> bytes:
        """Raises `PackageError` if something cannot be saved. Each writer writes once."""
        try:
            self.dump(data)
        except PackageError:
            raise
        except Exception as error:
            raise PackageError(f"{type(error).__name__}: {error}") from error
        return self._buffer.getvalue()

    def copies(self, value: Any) -> bool:
        """Whether a function or a class is stored itself, in place of its name."""
        return False

    def persistent_id(self, value: Any) -> Reference | None:
        kind = type(value)
        if kind in _DATA:
            return None
        if id(value) in _MAKER_NAMES:
            return "maker", _MAKER_NAMES[id(value)]
        if known := self._namer.known(value):
            return known
        is_named = self._namer.is_namespace(value) if kind is dict else issubclass(kind, _NAMED)
        return self._namer.name(value) if is_named and not self.copies(value) else None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.FunctionType:
            return copies.of_function(value)
        if issubclass(type(value), type):
            return copies.of_class(value)
        return copies.of_part(value) or NotImplemented


class FunctionWriter(Writer):
    """For files that bring their own functions: the local ones, and those of the home module."""

    def copies(self, value: Any) -> bool:
        if type(value) is not types.FunctionType:
            return False
        return value.__globals__ is self._namer.scope.home or bool(value.__code__.co_flags & inspect.CO_NESTED)


class RecordWriter(FunctionWriter):
    """Brings classes too, and saves what it can: any other object becomes an `Unsaved`."""

    def copies(self, value: Any) -> bool:
        if type(value) in (type, abc.ABCMeta):
            return value.__module__ == self._namer.scope.home_name or "<locals>" in value.__qualname__
        return super().copies(value)

    def persistent_id(self, value: Any) -> Reference | None:
        if type(value) is types.CodeType:
            return "code_copy", marshal.dumps(value)
        try:
            return super().persistent_id(value)
        except PackageError:
            return "unsaved", type(value).__qualname__

    def reducer_override(self, value: Any) -> Any:
        if uncompiled(value) is not value:
            return operator.getitem, ([uncompiled(value)], 0)
        recipe = super().reducer_override(value)
        if recipe is not NotImplemented or type(value) in copyreg.dispatch_table:
            return recipe
        try:
            return value.__reduce_ex__(_PROTOCOL)
        except Exception:
            return copies.Unsaved, (type(value).__qualname__,)


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, resolver: Resolver) -> None:
        super().__init__(io.BytesIO(content))
        self._resolver = resolver

    def persistent_load(self, reference: Reference) -> object:
        return self._resolver.resolve(reference)


def read(content: bytes, resolver: Resolver) -> Any:
    return _Reader(content, resolver).load()


def join(summary: dict[str, Any], body: bytes) -> bytes:
    """The payload of a file. The summary has only strings and lists, and says in which scope to read the body."""
    return json.dumps(summary).encode() + b"\n" + body


def split(payload: bytes) -> tuple[dict[str, Any], bytes]:
    summary, _, body = payload.partition(b"\n")
    return json.loads(summary), body
