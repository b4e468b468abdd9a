"""Hands code objects to the library."""

from collections.abc import Iterator
from types import CodeType


def parts(code: CodeType) -> tuple[object, ...]:
    """The form in which `bytecode_module` takes a code object."""
    return (
        code.co_code,
        code.co_exceptiontable,
        code.co_linetable,
        code.co_flags,
        code.co_firstlineno,
        code.co_argcount,
        code.co_posonlyargcount,
        code.co_kwonlyargcount,
        len(code.co_consts),
        code.co_names,
        code.co_varnames,
        code.co_cellvars,
        code.co_freevars,
    )


def walk(code: CodeType) -> Iterator[CodeType]:
    """Yields `code` and all the code defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk(constant)
