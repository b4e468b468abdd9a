"""The globals of the home module that a stored function needs."""

import dis
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType

from cdynamo._C import PackageError
from cdynamo._storage.scope import Namespace


def _names_in(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def mentioned(home: FunctionType, codes: Iterable[CodeType]) -> Namespace:
    """The globals of `home` that those of `codes` which are in its file may read."""
    names = {name for code in codes if code.co_filename == home.__code__.co_filename for name in _names_in(code)}
    return {name: home.__globals__[name] for name in sorted(names) if name in home.__globals__}


def is_definition(value: object) -> bool:
    """Files bring such globals with them. Any other is state, which has to be there when they are loaded."""
    return type(value) is FunctionType or issubclass(type(value), ModuleType)


def choose_home(given: Namespace, required: Iterable[str], brought: Iterable[str]) -> Namespace:
    """`given` itself if it is complete, so that later changes show, and otherwise a copy to add the brought ones to."""
    if missing := [name for name in required if name not in given]:
        raise PackageError(f"these globals are missing: {', '.join(missing)}. Pass them in `f_globals`")
    return given if all(name in given and not _is_from_original(given[name], given) for name in brought) else {**given}


def _is_from_original(value: object, given: Namespace) -> bool:
    """Whether `given` is a copy of some of a module's globals, and `value` a function that still reads the module's."""
    if not isinstance(value, FunctionType) or value.__globals__ is given:
        return False
    return "__name__" not in given or bool(given["__name__"] == value.__globals__.get("__name__"))


def complete_home(home: Namespace, brought: Namespace) -> None:
    """Adds what is missing, and makes the home module's functions read `home`."""
    for name, value in brought.items():
        if name not in home or getattr(home[name], "__code__", None) is getattr(value, "__code__", False):
            home[name] = value
