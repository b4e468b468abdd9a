"""Judges gradients by how far eager's own move when its every op rounds another way."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from oracle.ops.eager import Graph, tensors_in
from oracle.ops.observation import Inputs, Observation, observe

_DISTURBED_RUNS = 6
# How many times further than any disturbed run a gradient may be from eager's.
_MARGIN = 8
# Where these carry a NaN or an infinity depends on the kernel: on whether it multiplies by the zeros of padding or of a
# mask, and on how its scalar and vector paths compare.
_PATH_DEPENDENT = re.compile("convolution|attention|(hard[a-z]+|shrink|:elu)_backward")
_MIXING = re.compile("convolution|attention|mm|mv|dot|prod|norm|softmax|upsample|logit")


def _finite_magnitude(tensor: Tensor) -> Tensor:
    return tensor.detach().double().abs().nan_to_num(0, 0)


class _Disturbed(TorchDispatchMode):
    """Adds about one rounding error, of the largest number involved, to each result."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed
        self._source = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        returned = op(*args, **(kwargs or {}))
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return returned
        if "empty" in op.name() and 0 not in returned.stride():  # It may hold anything.
            returned.data.copy_(8 * torch.randn(returned.shape, generator=self._source))
            return returned
        if _PATH_DEPENDENT.search(op.name()) and not all(x.isfinite().all() for x in tensors_in(list(args))):
            for result in tensors_in(returned):
                result.data.fill_(math.nan if self._seed % 2 else 0)
        operands = [x for x in tensors_in(list(args)) if x.is_floating_point() and x.numel()]
        for result in tensors_in(returned):
            if not operands or not result.is_floating_point() or result.itemsize < 2 or 0 in result.stride():
                continue
            scale = _finite_magnitude(result)
            is_pointwise = torch.Tag.pointwise in op.tags
            for magnitude in map(_finite_magnitude, [*operands, result] if result.numel() else []):
                scale = scale.maximum(magnitude if is_pointwise and magnitude.shape == scale.shape else magnitude.max())
            if not is_pointwise:  # Each term of a sum may add an error.
                scale = scale * max(1, operands[0].numel() / max(result.numel(), 1)) ** 0.5
            noise = torch.randn(result.shape, generator=self._source, dtype=torch.float64)
            # The float32 statistics of attention are only as precise as its scores.
            coarsest = operands[0] if "attention" in op.name() else result
            result.data.copy_(result.double() + noise * scale * torch.finfo(coarsest.dtype).eps)
        return returned


class _Watcher(TorchDispatchMode):
    """Notes whether an op meets an infinity or a NaN, where which of them comes out depends on its order or path."""

    has_met = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        returned = op(*args, **(kwargs or {}))
        if _MIXING.search(op.name()):
            self.has_met |= not all(x.isfinite().all() for x in tensors_in([*args, returned]) if x.itemsize > 1)
        return returned


def _mixes_non_finite(graph: Graph, inputs: Inputs) -> bool:
    with _Watcher() as watcher:
        observe(graph, functools.partial(_unobserved, inputs))
    return bool(watcher.has_met)


def _unobserved(inputs: Inputs, memories: Any) -> Sequence[Tensor]:
    with torch._C._DisableTorchDispatch():
        return inputs(memories)


def _distance(a: Tensor, b: Tensor) -> Tensor:
    alike = (a == b) | (a.isnan() & b.isnan())
    return (a.double() - b.double()).abs().nan_to_num(math.inf, math.inf).masked_fill(alike, 0)


def _spread(want: Observation, graph: Graph, inputs: Inputs) -> dict[str, Tensor]:
    spread = {name: torch.zeros(gradient.shape, dtype=torch.float64) for name, gradient in want.gradients.items()}

    for seed in range(_DISTURBED_RUNS):
        with _Disturbed(seed):
            disturbed = observe(graph, functools.partial(_unobserved, inputs)).gradients
        for name, gradient in want.gradients.items():
            other = disturbed.get(name, torch.full_like(gradient, math.nan))
            spread[name] = spread[name].maximum(_distance(other, gradient))
    return spread


def ignore_writes(graph: Graph, inputs: Inputs) -> bool:
    """Whether eager's gradients are the same from the tensors as they were saved, and as they were left."""
    runs = []
    for pack in (Tensor.detach, lambda tensor: tensor.detach().clone()):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):  # They turn the check off.
            runs.append(observe(graph, inputs).gradients)
    return not any(_distance(runs[0][name], gradient).any() for name, gradient in runs[1].items())


def judge(got: Observation, want: Observation, graph: Graph, inputs: Inputs) -> None:
    """Raises an AssertionError unless the gradients of `got` are those of `want`, up to rounding."""
    spread = None
    for name, expected in want.gradients.items():
        if not expected.is_floating_point() or expected.itemsize < 2 or not expected.numel():
            continue
        distance = _distance(got.gradients[name], expected)
        if expected.itemsize == 2:  # Eager rounds some formulas' epsilons to 0 in 16 bits, and then divides by them.
            distance.masked_fill_(got.gradients[name].isfinite() & ~expected.isfinite(), 0)
        rounding = 2 * torch.finfo(expected.dtype).eps * _finite_magnitude(expected).max()
        if (distance <= rounding).all():
            continue
        finite = got.gradients[name].isfinite() & expected.isfinite()
        if not finite.all() and _mixes_non_finite(graph, inputs):
            distance.masked_fill_(~finite, 0)
        spread = spread or _spread(want, graph, inputs)
        # A few runs say little about one element, so each is also allowed what is usual among the others.
        allowed = rounding + _MARGIN * spread[name].maximum(_finite_magnitude(spread[name]).mean())
        if len(wrong := (distance > allowed).nonzero()):
            at = tuple(wrong[0].tolist())
            raise AssertionError(
                f"{name} is wrong in {len(wrong)} of {expected.numel()} elements. At {list(at)} it is "
                f"{got.gradients[name][at].item()!r}; eager gives {expected[at].item()!r}, give or take "
                f"{allowed[at].item():.1e}"
            )
