"""Everything that can be seen of one run of a graph."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence

import torch
from torch import Tensor

from oracle.ops.eager import Graph, tensors_in
from oracle.ops.memory import Memories

Inputs = Callable[[Memories], Sequence[Tensor]]

BACKWARD_ERROR = "the error of the backward pass"  # The subject of a fact.
_ERRORS = RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError


@dataclasses.dataclass
class Observation:
    error: str  # Empty if the graph returned.
    facts: dict[str, object]  # What must be exactly eager's.
    data: dict[str, Tensor]  # The outputs, and the inputs' whole storages afterwards.
    gradients: dict[str, Tensor]  # Those of the inputs, after a backward pass from all outputs.


def _facts(tensors: dict[str, Tensor]) -> dict[str, object]:
    names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    owners: dict[Hashable, str] = {}
    facts: dict[str, object] = {"tensors": list(tensors)}
    for name, tensor in tensors.items():
        facts[f"{name}: dtype and sizes"] = tensor.dtype, tuple(tensor.shape)
        facts[f"{name}: strides"] = tensor.stride()
        facts[f"{name}: offset"] = tensor.storage_offset()
        facts[f"{name}: identity"] = names[id(tensor)]
        facts[f"{name}: requires_grad and is_leaf"] = tensor.requires_grad, tensor.is_leaf
        facts[f"{name}: storage"] = owners.setdefault(tensor.untyped_storage()._cdata, name)
        facts[f"{name}: _base"] = None if tensor._base is None else names.get(id(tensor._base), "a hidden tensor")
        if not name.startswith("output"):
            facts[f"{name}: version"] = tensor._version
    return facts


def _layout(tensor: Tensor) -> object:
    return tensor.dtype, [
        (size, stride if size > 1 else 0) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]


def _run_backward(outputs: Iterable[Tensor]) -> str:
    """Returns the start of an error's message, the rest of which names autograd's nodes."""
    roots = [output for output in outputs if output.requires_grad]
    source = torch.Generator().manual_seed(0)
    tangents = [torch.randn(root.shape, generator=source).to(root.dtype) for root in roots]
    try:
        if roots:
            torch.autograd.backward(roots, tangents)
    except _ERRORS as raised:
        return f"{type(raised).__name__}: {str(raised)[:40]}"
    return ""


def observe(graph: Graph, inputs: Inputs, flush_with_end: bool = True) -> Observation:
    memories = Memories(flush_with_end)
    arguments = inputs(memories)
    torch.default_generator.manual_seed(0)
    try:
        returned, error = graph(*arguments), ""
    except _ERRORS as raised:
        returned, error = None, f"{type(raised).__name__}: {raised}"
    storages = {f"memory {k}": tensor for k, tensor in enumerate(memories.made)}
    outputs = {f"output {k}": tensor for k, tensor in enumerate(tensors_in(returned))}
    try:
        facts = _facts(storages | {f"input {k}": tensor for k, tensor in enumerate(arguments)} | outputs)
    except RuntimeError as raised:  # Autograd refuses to describe some views whose base has been written.
        facts = {"the error of reading the outputs": str(raised)[:40]}
    facts[BACKWARD_ERROR] = failure = _run_backward(outputs.values())
    gradients = {f"gradient {k}": x.grad for k, x in enumerate(arguments) if x.is_leaf and x.grad is not None}
    if failure:  # How far the engine got depends on how the work is divided among its nodes.
        gradients = {}
    facts["the sparse gradients"] = [name for name, gradient in gradients.items() if gradient.is_sparse]
    gradients = {name: gradient.to_dense() for name, gradient in gradients.items()}
    facts["the gradients' layouts"] = {name: _layout(gradient) for name, gradient in gradients.items()}
    facts["the random state"] = hash(torch.get_rng_state().numpy().tobytes())
    return Observation(error, facts, {name: x.detach() for name, x in (storages | outputs).items()}, gradients)


def _same_elements(a: Tensor, b: Tensor) -> bool:
    if a.is_complex():
        return _same_elements(a.real, b.real) and _same_elements(a.imag, b.imag)
    if not a.is_floating_point():
        return torch.equal(a, b)
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[a.itemsize]
    return torch.equal(a.view(bits), b.view(bits)) or bool(
        ((a.view(bits) == b.view(bits)) | a.isnan() & b.isnan()).all()
    )


def are_identical(a: Observation, b: Observation) -> bool:
    """To the bit, except that all NaNs are alike. The gradients' values are left out."""
    return a.error == b.error and a.facts == b.facts and all(map(_same_elements, a.data.values(), b.data.values()))
