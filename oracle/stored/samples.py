"""Small programs that between them fill every part of a stored file."""

import collections
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.while_loop import while_loop
from torch.utils.checkpoint import checkpoint

import cdynamo

Tensor = torch.Tensor
SCALE = 2


@dataclasses.dataclass(slots=True)
class Pair:
    first: Tensor
    second: int


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient * ctx.saved_tensors[0] * 2


def views_and_writes(x: Tensor, y: Tensor) -> object:
    x.t()[0].add_(torch.tensor([1.0, 2.0]))
    joined = torch.cat([x, y.to(torch.float32)])[:, [1, 0]]
    return joined.max(dim=1), joined.split(2)[1].unsqueeze_(0), torch.rand(2), torch.sort(y).values


def layers(image: Tensor, kernel: Tensor) -> object:
    features = torch.conv2d(image, kernel, padding=1).contiguous(memory_format=torch.channels_last)
    pooled = torch.max_pool2d(features, 2).flatten(2)
    return torch.layer_norm(pooled @ pooled.mT, [2]).softmax(-1)


def effects(pair: Pair, log: list[object], table: dict[str, object]) -> object:
    pair.second += SCALE
    log.append(pair.first * len(table))
    table["new"] = table.pop("old")
    warnings.warn("a sample", PendingDeprecationWarning, stacklevel=1)
    return Pair(pair.first, 1), list(table)


def control_flow(x: Tensor, count: Tensor) -> object:
    y = torch.cond(x.sum() > 0, lambda z: z.sin(), lambda z: z * 2, (x,))
    return while_loop(lambda i, _: i < 2, lambda i, z: (i + 1, z + x), (count, y))


def rows(x: Tensor) -> object:
    def scaled(row: Any, *_: Any) -> Any:
        return row * x[0]

    return associative_scan(lambda a, b: a + b, map_rows(scaled, x), 0, combine_mode="generic")


def autograd(x: Tensor) -> object:
    return checkpoint(lambda y: y.sin(), Square.apply(x), use_reentrant=False)


def _doubles(x: Tensor) -> Iterator[Tensor]:
    yield x + 1
    cdynamo.graph_break()
    yield x * 2


def breaks(x: Tensor, scale: int) -> object:
    def shifted() -> Tensor:
        return x + scale

    try:
        total = torch.add(shifted(), x.sin().tolist()[0])
    finally:
        cdynamo.graph_break()
    return [total + part for part in _doubles(x)]


def stops_late(x: Tensor, sizes: list[int]) -> object:
    """The op that rejects its input comes after a break, so its record starts in the middle of the frame."""

    def shifted() -> Tensor:
        return x + 1

    return torch.add(x.tolist()[0], shifted().view(sizes))


ARGUMENTS: dict[Callable[..., object], Callable[[], tuple[Any, ...]]] = {
    views_and_writes: lambda: (torch.ones(2, 2), torch.arange(4).view(2, 2)),
    layers: lambda: (torch.ones(1, 2, 4, 4), torch.ones(2, 2, 3, 3)),
    effects: lambda: (Pair(torch.ones(3), 1), [], collections.OrderedDict(old=1)),
    control_flow: lambda: (torch.ones(3), torch.tensor(0)),
    rows: lambda: (torch.ones(3, 2),),
    autograd: lambda: (torch.ones(3, requires_grad=True),),
    breaks: lambda: (torch.ones(3), 2),
    stops_late: lambda: (torch.ones(3), [2, 2]),
}
