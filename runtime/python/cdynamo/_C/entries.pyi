from types import CodeType
from typing import Any

def of(code: CodeType, /) -> tuple[object, ...]:
    """A handle to each entry for the start of `code`."""

def describe(entry: object, /) -> tuple[CodeType, CodeType, int, int, str, Any]:
    """The original code, the entry's, the two parts of its id, its region's name, and what a frame callback gave."""

def state(code: CodeType, /) -> tuple[int | None, dict[Any, Any], bool]:
    """The frame id, the frame callbacks' dict, and the skip mark."""

def mutated(code: CodeType, /) -> tuple[str, ...] | None: ...
def reset(code: CodeType, /) -> None: ...
