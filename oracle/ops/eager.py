"""Runs a case's graph in eager, with a hook around each ATen call."""

import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from oracle.ops import schemas

Graph = Callable[..., Any]


class Undefined(BaseException):
    """Eager has no defined result for a call, so the case shows nothing."""


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class Call:
    """An op with all of its arguments, by name and in the order of its schema."""

    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op = op
        self.name = schemas.name_of(op._schema)
        self.arguments = {
            parameter.name: args[i] if i < len(args) else kwargs.get(parameter.name, schemas.default_of(parameter))
            for i, parameter in enumerate(op._schema.arguments)
        }

    def run(self, convert: Callable[[Any], Any] = lambda value: value) -> Any:
        """`convert` is applied to each argument, or to each item of a list."""
        values = {
            name: [*map(convert, value)] if isinstance(value, list) else convert(value)
            for name, value in self.arguments.items()
        }
        positional = [values.pop(parameter.name) for parameter in self.op._schema.arguments if not parameter.kwarg_only]
        return self.op(*positional, **values)

    def count(self, tensor_id: int) -> int:
        return sum(id(tensor) == tensor_id for tensor in tensors_in([*self.arguments.values()]))

    @property
    def is_pointwise(self) -> bool:
        family = self.name.partition(".")[0]
        packet = getattr(torch.ops.aten, family.removesuffix("_"), self.op.overloadpacket)
        return family not in ("max", "min") and any(
            torch.Tag.pointwise in getattr(packet, name).tags for name in packet
        )

    def written(self) -> Iterator[Tensor]:
        for parameter in self.op._schema.arguments:
            if parameter.is_write or (parameter.name.startswith("running_") and self.arguments.get("training")):
                yield from tensors_in(self.arguments[parameter.name])


class _Namespace:
    """Stands in for `torch.ops.aten`, or for one of its ops."""

    def __init__(self, target: Any, hook: Callable[[Call], Any]) -> None:
        self._target = target
        self._hook = hook

    def __getattr__(self, name: str) -> "_Namespace":
        return _Namespace(getattr(self._target, name), self._hook)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._hook(Call(self._target, args, kwargs))


def with_hook(graph: Graph, hook: Callable[[Call], Any]) -> Graph:
    """A copy of `graph` in which `hook` makes each call of the form `aten.<op>.<overload>(...)`."""
    scope = {**graph.__globals__, "aten": _Namespace(torch.ops.aten, hook)}
    return types.FunctionType(graph.__code__, scope, closure=graph.__closure__)


def _may_trap(call: Call) -> bool:
    """Whether the processor may be asked to divide the lowest integer by -1."""
    if not any(word in call.name for word in ("div", "fmod", "remainder", "gcd", "lcm")):
        return False
    operands = [torch.as_tensor(value) for value in [*call.arguments.values()][:2] if isinstance(value, Tensor | int)]
    if len(operands) < 2 or any(operand.is_floating_point() for operand in operands):
        return False
    return any(
        bool((operands[0].to(dtype) == torch.iinfo(dtype).min).any() and (operands[1].to(dtype) == -1).any())
        or ("gcd" in call.name or "lcm" in call.name)
        and any((x.to(dtype) == torch.iinfo(dtype).min).any() for x in operands)
        for dtype in (torch.int32, torch.int64)
    )


def _ignores_strides(call: Call) -> bool:
    """Whether eager's kernel assumes a layout that the tensor does not have, and so leaves its memory."""
    if call.name in ("tril.out", "triu.out"):  # One stride must lead from each matrix to the next.
        out = call.arguments["out"]
        return any(out.stride(dim) != out.stride(dim + 1) * out.size(dim + 1) for dim in range(out.dim() - 3))
    if call.name in ("median.dim", "nanmedian.dim"):  # A stride of 0 is taken for 1.
        tensor, dim = call.arguments["self"], call.arguments["dim"]
        return bool(-tensor.dim() <= dim < tensor.dim() and tensor.stride(dim) == 0 and tensor.size(dim) > 1)
    if "flash_attention" in call.name:  # It writes rows to a result that it lays out like the query.
        return torch.empty_like(call.arguments["query"]).stride()[-1:] != (1,)
    return False


def _may_crash_onednn(call: Call) -> bool:
    """Its grouped convolution of 16-bit floats can crash if a window lies wholly in the padding."""
    if call.name != "convolution" or call.arguments["input"].itemsize != 2 or call.arguments["groups"] == 1:
        return False
    paddings, dilations = (itertools.cycle(call.arguments[name]) for name in ("padding", "dilation"))
    axes = zip(call.arguments["weight"].shape[2:], paddings, dilations, strict=False)
    return any(padding > dilation * (taps - 1) for taps, padding, dilation in axes)


def _dilates_one_pixel(call: Call) -> bool:
    """Eager's dilated convolution can crash on channels-last tensors along an axis where the window is one pixel."""
    if call.name != "convolution":
        return False
    axes = zip(call.arguments["weight"].shape[2:], itertools.cycle(call.arguments["dilation"]), strict=False)
    return any(taps == 1 and dilation > 1 for taps, dilation in axes)


def _overflows_a_position(call: Call) -> bool:
    """Eager's interpolation divides positions by the scale, and reads wherever the quotient converts to."""
    scales = [value for name, value in call.arguments.items() if name.startswith("scale") and isinstance(value, float)]
    return "upsample" in call.name and any(0 < scale < 1e-9 for scale in scales)


def run_if_defined(call: Call) -> Any:
    faults = _may_trap, _ignores_strides, _may_crash_onednn, _dilates_one_pixel, _overflows_a_position
    if any(fault(call) for fault in faults):
        raise Undefined
    return call.run()
