"""The name of one compilation."""

import dataclasses
import re
from typing import Self

_TEXT = re.compile(r"(?:!(?P<autograd>\d+)/)?(?P<frame>\d+)/(?P<count>\d+)|!(?P<alone>\d+)")


@dataclasses.dataclass(frozen=True, slots=True)
class CompileId:
    """`frame_id` numbers code objects in order of first compilation, and `frame_compile_id` the compilations of each.

    It prints as `0/1`, or as `!2/0/1` with a `compiled_autograd_id`.
    """

    frame_id: int | None
    frame_compile_id: int | None
    compiled_autograd_id: int | None = None

    def __str__(self) -> str:
        frame = f"{self.frame_id}/{self.frame_compile_id}"
        if self.compiled_autograd_id is None:
            return frame
        return f"!{self.compiled_autograd_id}" + ("" if self.frame_id is None else f"/{frame}")

    @classmethod
    def from_string(cls, compile_id: str | None) -> Self | None:
        """Undoes `str()`. Raises ValueError for any other text."""
        if compile_id is None:
            return None
        match = _TEXT.fullmatch(compile_id)
        if match is None:
            raise ValueError(f"{compile_id!r} is not a compile id, such as '0/1'.")
        parts = match["frame"], match["count"], match["autograd"] or match["alone"]
        return cls(*(None if part is None else int(part) for part in parts))
