"""The generator and the interval interpreter."""

from collections.abc import Sequence

from oracle.campaign.subject import Case
from oracle.ops.reference import Packed
from oracle.ops.schemas import Schema

def op_names() -> tuple[str, ...]:
    """The names that have a row, without the in-place and `out=` forms of pointwise ops."""

def has_row(name: str, /) -> bool: ...
def new_catalog(schemas: Sequence[Schema], /) -> object: ...
def generate(catalog: object, seed: int, /) -> Case: ...
def bound(
    name: str, arguments: Sequence[object], operands: Sequence[Packed], /
) -> tuple[bool, bool, tuple[tuple[str, tuple[int, ...], tuple[int, ...], bytearray], ...]] | None:
    """What generated code may give for a call, or None if there would be none.

    Among the arguments, an object with an `index` stands for that operand. The result says whether the call may pass
    and whether it may fail, and has each result and then each operand afterwards.
    """
