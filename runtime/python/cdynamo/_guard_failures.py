"""Why code was compiled again."""

from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from cdynamo import _C


class GuardFailures(Mapping[CodeType, list[str]]):
    """For each code object, one reason for each entry that failed ahead of a recompilation.

    Like a `defaultdict`, it gives an empty list for any other code. It keeps no code alive, and `reset()` empties it.
    """

    def __getitem__(self, code: CodeType) -> list[str]:
        return _C.reports.recompile_reasons(code)

    def __iter__(self) -> Iterator[CodeType]:
        return iter(_C.reports.recompiled_code())

    def __len__(self) -> int:
        return len(_C.reports.recompiled_code())

    def __contains__(self, code: object) -> bool:
        return any(known is code for known in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def get(self, code: CodeType, default: Any = None) -> Any:
        return self[code] if code in self else default

    def clear(self) -> None:
        for reasons in self.values():
            reasons.clear()


guard_failures = GuardFailures()
