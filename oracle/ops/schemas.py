"""PyTorch's schemas, in the form that catalog.h describes."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from oracle.ops import _ops


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    optional: bool
    keyword_only: bool
    takes_sizes: bool
    length: int
    has_default: bool
    default: object


@dataclasses.dataclass(frozen=True)
class Schema:
    name: str
    parameters: list[Parameter]
    returns_sequence: bool
    takes_numbers: bool


def name_of(schema: Any) -> str:
    """As the op table has it, such as "add.Tensor" or "relu_"."""
    return ".".join(filter(None, [schema.name.removeprefix("aten::"), schema.overload_name]))


def default_of(argument: Any) -> object:
    value = argument.default_value
    if isinstance(value, int) and "ScalarType" in str(argument.real_type):
        return torch.ops.aten.empty([0], dtype=value).dtype
    if isinstance(value, int) and "MemoryFormat" in str(argument.real_type):
        return [torch.contiguous_format, torch.preserve_format][value]
    return value


def _parameter(argument: Any) -> Parameter:
    optional = isinstance(argument.real_type, torch.OptionalType)
    kind = str(argument.real_type.getElementType() if optional else argument.real_type)
    return Parameter(
        name=argument.name,
        type=kind.replace("SymInt", "int"),
        optional=optional,
        keyword_only=argument.kwarg_only,
        takes_sizes="SymInt" in kind or argument.name in ("size", "shape"),
        length=argument.N or 0,
        has_default=argument.has_default_value(),
        default=default_of(argument),
    )


def with_rows() -> Iterator[Schema]:
    """The schemas of all the ATen ops that the table has a row for, in-place and `out=` forms included."""
    for schema in torch._C._jit_get_all_schemas():
        name = name_of(schema)
        # TorchScript has schemas of its own, such as that of `add.Scalar` on two numbers.
        if schema.name.startswith("aten::") and _ops.has_row(name) and torch._C._dispatch_has_kernel(f"aten::{name}"):
            yield Schema(
                name,
                [_parameter(argument) for argument in schema.arguments],
                len(schema.returns) != 1 or isinstance(schema.returns[0].type, torch.ListType),
                torch._C._should_allow_numbers_as_tensors(name.partition(".")[0]),
            )
