"""What tells whether an object that is found by name is still the one that was traced.

Stored files hold these strings, so the way that they are computed never changes.
"""

import hashlib
import re
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType

from cdynamo._C import storage as native


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _spell(constant: object) -> str:
    if isinstance(constant, CodeType):
        return fingerprint(constant)
    if isinstance(constant, tuple):
        return f"({','.join(map(_spell, constant))})"
    if isinstance(constant, frozenset):
        return f"{{{','.join(sorted(map(_spell, constant)))}}}"
    return hex(constant) if type(constant) is int else ascii(constant)


def fingerprint(code: CodeType) -> str:
    """Covers all that the code does, but not its file or its lines."""
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_qualname, code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    return _digest(_spell((counts, names, code.co_code, code.co_exceptiontable, code.co_consts)).encode())


class SourceFiles:
    """Reads each file once."""

    def __init__(self) -> None:
        self._lines: dict[str, list[bytes]] = {}

    def digest(self, code: CodeType) -> str | None:
        """Covers the code's lines as they are on disk now. `None` if they are not there."""
        if code.co_filename not in self._lines:
            path = Path(code.co_filename)
            try:
                self._lines[code.co_filename] = path.read_bytes().splitlines() if path.is_file() else []
            except OSError:
                return None
        last = max(end or 0 for _, end, _, _ in code.co_positions())
        lines = self._lines[code.co_filename][code.co_firstlineno - 1 : last]
        return _digest(b"\n".join(lines)) if lines else None


def is_ours(module: str | None) -> bool:
    """Our own definitions keep their meaning from release to release, but not their code."""
    return str(module).partition(".")[0] == "cdynamo"


def signature(value: object) -> str:
    """Guards read fields at fixed offsets, so this covers the size of a class and the offset of a slot."""
    if isinstance(value, type):
        return f"class {value.__qualname__}" + ("" if is_ours(value.__module__) else f" of {value.__basicsize__} bytes")
    if isinstance(value, FunctionType) and not is_ours(value.__globals__.get("__name__")):
        return f"function {value.__code__.co_qualname} {fingerprint(value.__code__)}"
    if isinstance(value, MemberDescriptorType):
        return f"slot {value.__qualname__} at {native.field_offset(value)}"
    name = getattr(value, "__name__", None)
    text = name if isinstance(name, str) else re.sub(r" at 0x[0-9a-f]+", "", repr(value))
    return f"{type(value).__qualname__} {text}"
