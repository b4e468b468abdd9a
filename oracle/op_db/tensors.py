"""Finds and copies the tensors in arguments and results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        tree = list(tree.values())
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, list | tuple) else [tree]


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)([map_leaves(function, item) for item in tree])
    return function(tree)


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """A tensor that appears twice is mapped once."""
    mapped = {id(tensor): function(tensor) for tensor in tensors_in(tree)}
    return map_leaves(lambda leaf: mapped.get(id(leaf), leaf), tree)


def is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.is_cpu and not tensor.is_quantized


def storage_id(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if is_plain(tensor) else id(tensor)


def memory_of(tensor: Tensor) -> Tensor:
    """The whole storage of a plain tensor, as a vector."""
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())


def copied(tree: Any, convert: Callable[[Tensor], Tensor] = lambda memory: memory) -> Any:
    """A copy with the same strides, offsets and aliasing, in which `convert` has been applied to each storage."""
    memories: dict[tuple[int, torch.dtype], Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if not is_plain(tensor):
            return tensor.detach().clone()
        key = storage_id(tensor), tensor.dtype
        if key not in memories:
            memories[key] = convert(memory_of(tensor)).clone()
        memory = memories[key]
        result = memory.new_empty(0).set_(
            memory.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        torch._C._set_conj(result, tensor.is_conj())
        torch._C._set_neg(result, tensor.is_neg())
        return result.requires_grad_(tensor.requires_grad)

    return map_tensors(copy, tree)
