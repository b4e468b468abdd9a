"""Turns the Python source that the compiler writes for a captured call into a function."""

import collections
import gc
import hashlib
import inspect
import linecache
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from cdynamo import _C


def _base_of(mapping: dict[Any, Any]) -> Any:
    return collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict


def _exact(value: object, expected: type) -> object:
    if type(value) is not expected:
        raise TypeError(f"The call was captured with a {expected.__name__}, and got a {type(value).__name__}.")
    return value


_HELPERS: dict[str, Callable[..., Any]] = {
    "set_item": lambda mapping, key, value: _base_of(mapping).__setitem__(mapping, key, value),
    "del_item": lambda mapping, key: _base_of(mapping).__delitem__(mapping, key),
    "exact": _exact,
    "referent": lambda holder: gc.get_referents(holder)[0],
    "class_attribute": inspect.getattr_static,
}


def build_forward(
    handle: object,
    original: FunctionType,
    compiled_fn: Callable[..., Any] | None,
    extra_globals: Mapping[str, Any],
    *,
    keep_source: bool,
) -> FunctionType:
    """A function with the signature of `original`. With `keep_source`, `inspect` and tracebacks show its lines."""

    def read_global(scope: dict[str, Any], name: str) -> Any:
        return extra_globals[name] if scope is original.__globals__ and name in extra_globals else scope[name]

    helpers = _HELPERS | {"read_global": read_global} | ({} if compiled_fn is None else {"compiled_fn": compiled_fn})
    namespace = {"__name__": __name__, **extra_globals}
    source = _C.capture.forward_source(handle, helpers, namespace)
    filename = f"<cdynamo forward {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    if keep_source:
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    defined: dict[str, FunctionType] = {}
    exec(compile(source, filename, "exec"), namespace, defined)
    forward = defined["forward"]
    for name in ("__name__", "__qualname__", "__doc__", "__annotations__", "__defaults__", "__kwdefaults__"):
        setattr(forward, name, getattr(original, name))
    return forward
