"""Flattens a graph of Python objects into facts that can be compared between two runs of a program."""

import collections
import enum
import functools
import math
import types
from collections.abc import Iterator, MappingView
from typing import Any

import numpy
import torch

Facts = list[tuple[str, Any]]

_ATOMS = (type(None), bool, int, complex, str, bytes, range, type(...), type(NotImplemented))
_TORCH_ATOMS = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size)
_NAMED = (type, types.BuiltinFunctionType, types.ModuleType, types.MethodDescriptorType, types.GeneratorType)


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """The objects that `value` holds, each with the text that follows the path of `value` in its own."""
    if isinstance(value, dict):
        kind = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
        for position, (key, item) in enumerate(kind.items(value)):
            yield f".keys()[{position}]", key
            yield f"[{key!r}]" if type(key) in _ATOMS else f".values()[{position}]", item
    for kind in (list, tuple, collections.deque):
        if isinstance(value, kind):
            yield from ((f"[{position}]", item) for position, item in enumerate(kind.__iter__(value)))
    for kind, names in (
        (BaseException, "args __cause__ __context__ __suppress_context__"),
        (BaseExceptionGroup, "exceptions"),
        (collections.deque, "maxlen"),
        (collections.defaultdict, "default_factory"),
        (functools.partial, "func args keywords"),
        (slice, "start stop step"),
        (types.MethodType, "__func__ __self__"),
        (types.FunctionType, "__name__ __qualname__ __doc__ __defaults__ __kwdefaults__"),
    ):
        if isinstance(value, kind):
            yield from ((f".{name}", getattr(value, name)) for name in names.split())
    if isinstance(value, set | frozenset):  # Replay keeps a set's members, but not the history that orders them.
        yield ".sorted()", sorted(value, key=repr)
    if isinstance(value, MappingView):
        yield ".list()", list(value)
    if isinstance(value, types.MappingProxyType):
        yield ".dict()", dict(value)
    for owner in type(value).__mro__:
        for name, member in vars(owner).items():
            if "__slots__" in vars(owner) and isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                yield f".{name}", member.__get__(value)
    if type(value).__dictoffset__:
        yield ".__dict__", object.__getattribute__(value, "__dict__")


class _Walk:
    def __init__(self) -> None:
        self.facts: Facts = []
        # Holding each object keeps its id from being used again.
        self._first_paths: dict[int, tuple[str, Any]] = {}

    def _first_path(self, value: Any, path: str) -> str:
        return self._first_paths.setdefault(id(value), (path, value))[0]

    def visit(self, value: Any, path: str) -> None:
        self.facts.append((f"type({path})", type(value).__qualname__))
        if type(value) in _ATOMS + _TORCH_ATOMS or isinstance(value, enum.Enum | numpy.generic):
            self.facts.append((path, repr(value)))
        elif type(value) is float:
            self.facts.append((path, value))
        elif isinstance(value, _NAMED):
            self.facts.append((path, getattr(value, "__qualname__", value.__name__)))
        elif not isinstance(value, tuple | frozenset | slice) and (first := self._first_path(value, path)) != path:
            self.facts.append((path, f"the same object as {first}"))
        else:
            self._visit_contents(value, path)
            for suffix, part in _parts(value):
                self.visit(part, path + suffix)

    def _visit_contents(self, value: Any, path: str) -> None:
        if isinstance(value, torch.Tensor):
            self.facts.append((path, value.detach().clone()))
            self.facts.append((f"{path}.requires_grad", value.requires_grad))
            if value.layout == torch.strided:
                self.facts.append((f"{path}.storage", self._first_path(value.untyped_storage(), path)))
        elif isinstance(value, numpy.ndarray):
            self.facts.append((path, torch.tensor(value)))
        elif isinstance(value, int | float | str | bytes | bytearray):
            self.facts.append((path, repr(value)))


def facts_of(value: Any, path: str) -> Facts:
    """Types, values, order and aliasing of everything that `value` reaches."""
    walk = _Walk()
    walk.visit(value, path)
    return walk.facts


def assert_same(got: Facts, want: Facts) -> None:
    """Fails at the first fact that differs. Floats may differ by rounding, and nothing else may."""
    for (got_path, actual), (path, expected) in zip(got, want, strict=False):
        assert got_path == path, f"found {got_path} where eager has {path}"
        if isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor):
            tolerance = {"rtol": 1e-4, "atol": 1e-5} if expected.dtype == torch.float32 else {}
            if expected.dtype in (torch.float16, torch.bfloat16):
                tolerance = {"rtol": 2e-2, "atol": 2e-2}
            torch.testing.assert_close(actual, expected, equal_nan=True, msg=f"{path}: {{}}".format, **tolerance)
        elif type(expected) is float and type(actual) is float and math.isfinite(expected) and expected != 0:
            assert math.isclose(actual, expected, rel_tol=1e-5), f"{path} is {actual}, in eager {expected}"
        else:
            assert repr(actual) == repr(expected), f"{path} is {actual}, in eager {expected}"
    assert len(got) == len(want), f"only one run has {max(got, want, key=len)[min(len(got), len(want))][0]}"
