"""Importing this gives PyTorch's CUDA ops kernels for a pretend GPU, whose memory is the host's.

Most are the CPU's, so they lay out their results as the CPU does. PyTorch still chooses among its CUDA ops by itself.
"""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree

aten = torch.ops.aten

# These launch nothing.
_NATIVE = {"empty", "empty_strided", "resize_", "set_", "is_set_to", "record_stream", "is_pinned", "_fused_sdp_choice"}


def _on_cpu(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if isinstance(value, torch.Generator):
        return None
    if not isinstance(value, Tensor) or not value.is_cuda:
        return value
    storage = value.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
    if not value.numel():
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)
    alias = torch.empty(0, dtype=value.dtype).set_(memory, value.storage_offset(), value.shape, value.stride())
    torch._C._set_conj(alias, value.is_conj())
    torch._C._set_neg(alias, value.is_neg())
    return alias


def _on_gpu(tensor: Tensor, like: Tensor | None = None) -> Tensor:
    like = tensor if like is None else like
    copy = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cuda")
    if tensor.shape == like.shape and 0 not in like.stride():
        _on_cpu(copy).copy_(tensor)
    return copy


@contextlib.contextmanager
def _random_stream_of_gpu() -> Iterator[None]:
    source, state = torch.cuda.default_generators[0], torch.get_rng_state()
    torch.default_generator.manual_seed(source.initial_seed() + source.get_offset())
    source.set_offset(source.get_offset() + 4)
    try:
        yield
    finally:
        torch.set_rng_state(state)


def _require_one_device(op: Any, operands: list[Tensor]) -> None:
    if torch.Tag.pointwise in op.tags and "copy" not in op.name() and any(x.is_cpu and x.dim() for x in operands):
        raise RuntimeError("Expected all tensors to be on the same device, but found at least two devices")


def _call(function: Any, args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        if "can't allocate memory" in str(error):
            raise torch.OutOfMemoryError("The pretend GPU is out of memory") from None
        if "Unable to cast" not in str(error):
            raise
    return function.overloadpacket(*args, **kwargs)  # A tensor that wraps a number has arrived as that number.


def _kernel(op: Any, reference: Callable[..., Any] | None) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = _pytree.tree_leaves((args, kwargs))
        _require_one_device(op, [x for x in given if isinstance(x, Tensor)])
        local_args, local_kwargs = _pytree.tree_map(_on_cpu, (args, kwargs))
        originals = {id(x): y for x, y in zip(_pytree.tree_leaves((local_args, local_kwargs)), given, strict=True)}

        def give_back(result: Any) -> Any:
            if not isinstance(result, Tensor) or id(result) not in originals:
                return _on_gpu(result) if isinstance(result, Tensor) else result
            original = originals[id(result)]
            if original.shape != result.shape:
                _on_cpu(original.resize_(result.numel()).as_strided_(result.shape, result.stride())).copy_(result)
            return original

        draws = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name()
        with _random_stream_of_gpu() if draws else contextlib.nullcontext(), torch.autocast("cpu", enabled=False):
            results = _call(reference or op, local_args, local_kwargs)
        if reference is None or op is aten._softmax.default or op is aten._log_softmax.default:
            return _pytree.tree_map(give_back, results)
        return _laid_out_for_cuda(op, args, kwargs, results)

    return kernel


def _laid_out_for_cuda(op: Any, args: Any, kwargs: Any, results: list[Tensor | None]) -> Any:
    """PyTorch's fake tensors know the forms. Results that the reference does not give stay uninitialised."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        forms = op(*args, **kwargs)
    padded = [*results, *[torch.empty(0)] * len(forms)]
    return tuple(
        form if not isinstance(form, Tensor) else None if value is None else _on_gpu(value, form)
        for form, value in zip(forms, padded, strict=False)
    )


def _weights(q: Tensor, k: Tensor, bias: Tensor | None, causal: bool, scale: float | None) -> tuple[Tensor, Tensor]:
    scores = q.float() @ _per_head(k, q).mT * (scale or q.shape[-1] ** -0.5) + (0 if bias is None else bias)
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores.softmax(-1).nan_to_num(), scores.logsumexp(-1)


def _per_head(x: Tensor, q: Tensor) -> Tensor:
    return x.float().repeat_interleave(q.shape[1] // x.shape[1], 1)


def _attention(op: Any) -> Callable[..., Any]:
    """Any of the fused ops, forward or backward. It drops nothing out."""

    def reference(*args: Any, **kwargs: Any) -> list[Tensor | None]:
        given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
        q, k, v = given["query"], given["key"], given["value"]
        weights, totals = _weights(q, k, given.get("attn_bias"), given.get("is_causal", False), given.get("scale"))
        if "backward" not in op.name():
            return [weights @ _per_head(v, q), totals]
        outer = args[0].float() @ _per_head(v, q).mT
        scores = weights * (outer - (outer * weights).sum(-1, keepdim=True))
        scaled = scores * (given.get("scale") or q.shape[-1] ** -0.5)
        shared = [
            x.unflatten(1, (k.shape[1], -1)).sum(2) for x in (scaled.mT @ q.float(), weights.mT @ args[0].float())
        ]
        return [scaled @ _per_head(k, q), *shared, scores if given.get("grad_input_mask", [0] * 4)[3] else None]

    return reference


def _batch_norm(x: Tensor, w: Any, b: Any, mean: Any, variance: Any, training: bool, *rest: float) -> list[Tensor]:
    results = list(aten.native_batch_norm(x, w, b, mean, variance, training, *rest))
    return results if training else [results[0], mean, (variance + rest[1]).rsqrt()]


def _batch_norm_backward(*args: Any) -> list[Tensor | None]:
    wide = [x.float() if isinstance(x, Tensor) and x.itemsize == 2 else x for x in args]
    return list(aten.native_batch_norm_backward(*wide))


def _cudnn_batch_norm_backward(x: Tensor, dy: Tensor, w: Tensor, *rest: Any) -> list[Tensor | None]:
    return _batch_norm_backward(dy, x, w, *rest[:4], True, rest[4], [True] * 3)


def _rms_norm(x: Tensor, sizes: list[int], w: Tensor | None, eps: float | None) -> list[Tensor | None]:
    squares = x.float().square().mean(list(range(-len(sizes), 0)), keepdim=True)
    factor = (squares + (torch.finfo(torch.float32).eps if eps is None else eps)).rsqrt()
    return [x * factor * (1 if w is None else w), factor]


def _rms_norm_backward(dy: Tensor, x: Tensor, sizes: list[int], factor: Tensor, w: Any, _: Any) -> list[Tensor | None]:
    normal, scaled = x * factor, dy.float() * (1 if w is None else w)
    mean = (scaled * normal).mean(list(range(-len(sizes), 0)), keepdim=True)
    return [(scaled - normal * mean) * factor, None if w is None else (dy * normal).sum_to_size(sizes)]


def _widening(op: Any) -> Callable[..., Any]:
    return lambda x, dim, half_to_float: op(x.float() if half_to_float else x, dim, False)


_ATTENTION = [f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")]
_REFERENCES: dict[Any, Callable[..., Any]] = {
    aten.native_batch_norm.default: _batch_norm,
    aten.cudnn_batch_norm.default: _batch_norm,
    aten.native_batch_norm_backward.default: _batch_norm_backward,
    aten.cudnn_batch_norm_backward.default: _cudnn_batch_norm_backward,
    aten._fused_rms_norm.default: _rms_norm,
    aten._fused_rms_norm_backward.default: _rms_norm_backward,
    aten._softmax.default: _widening(aten._softmax),
    aten._log_softmax.default: _widening(aten._log_softmax),
}
for _name in [*_ATTENTION, *(f"{name}_backward" for name in _ATTENTION)]:
    _REFERENCES[getattr(aten, _name).default] = _attention(getattr(aten, _name).default)


def _replace_kernels() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    for name in {*names, "aten::copy_", "aten::convolution", "aten::convolution_backward"}:
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten" and packet not in _NATIVE:
            op = getattr(getattr(aten, packet), overload or "default")
            if not op.is_view:
                library.impl(op, _kernel(op, _REFERENCES.get(op)), "CUDA")
    return library


with warnings.catch_warnings(action="ignore"):
    _library = _replace_kernels()
