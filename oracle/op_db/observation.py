"""Makes a call on copies of its arguments, and notes everything that a program could see of it."""

import dataclasses
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oracle.op_db.tensors import copied, is_plain, memory_of, storage_id, tensors_in

_SEED = 1


@dataclasses.dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autocast: bool = False


@dataclasses.dataclass(frozen=True)
class Observation:
    result: Any
    exception: Exception | None
    facts: dict[str, Any]  # What must be exactly eager's.
    values: dict[str, Tensor]  # Of the results, and of all the memory behind the arguments.
    is_random: bool


def _describe(value: Any) -> Any:
    """All about a value but the numbers that may be rounded."""
    if isinstance(value, list | tuple):
        return type(value).__name__, [_describe(item) for item in value]
    if isinstance(value, float | complex):
        return type(value).__name__
    if not isinstance(value, Tensor):
        return repr(value)
    place = (value.stride(), value.storage_offset()) if is_plain(value) else (value.layout, value.device)
    return (
        type(value).__name__,
        value.dtype,
        tuple(value.shape),
        place,
        value.requires_grad,
        value.is_conj(),
        value.is_neg(),
    )


def _values(result: Any) -> list[Tensor]:
    if isinstance(result, list | tuple):
        return [value for item in result for value in _values(item)]
    if isinstance(result, float | complex):
        return [torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else torch.complex128)]
    if not isinstance(result, Tensor) or result.is_meta:
        return []
    return [result.detach().to_dense().resolve_conj().resolve_neg()]


def _first_with_same(key: Callable[[Tensor], int], tensors: list[Tensor]) -> list[int]:
    keys = [key(tensor) for tensor in tensors]
    return [keys.index(each) for each in keys]


def _memory(tensor: Tensor) -> Tensor:
    return memory_of(tensor) if is_plain(tensor) else tensor.detach().to_dense().flatten()


def _random_state() -> int:
    return zlib.crc32(torch.get_rng_state().numpy().data)


def observe(call: Call) -> Observation:
    args, kwargs = copied((call.args, call.kwargs))
    inputs = tensors_in((args, kwargs))
    versions = [tensor._version for tensor in inputs]
    lengths = [len(_memory(tensor)) for tensor in inputs]
    torch.default_generator.manual_seed(_SEED)
    initial_state = _random_state()
    result = exception = None
    with warnings.catch_warnings(record=True, action="always") as caught, torch.autocast("cpu", enabled=call.autocast):
        try:
            result = call.function(*args, **kwargs)
        except Exception as raised:
            exception = raised
    tensors = inputs + tensors_in(result)
    facts = {
        "exception": exception and (type(exception).__name__, str(exception)),
        "result": _describe(result),
        "arguments": _describe(inputs),
        "storage sizes": [len(_memory(tensor)) for tensor in inputs],
        "identity": _first_with_same(id, tensors),
        "aliasing": _first_with_same(storage_id, tensors),
        "version bumps": [tensor._version - before for tensor, before in zip(inputs, versions, strict=True)],
        "warnings": [(warning.category.__name__, str(warning.message)) for warning in caught],
        "random state": _random_state(),
    }
    # What a resize adds is uninitialised, unless it is also a result.
    memories = [_memory(tensor)[:length] for tensor, length in zip(inputs, lengths, strict=True)]
    values = {f"result {i}": value for i, value in enumerate(_values(result))}
    values |= {f"argument {i}": value for i, value in enumerate(_values(memories))}
    return Observation(result, exception, facts, values, facts["random state"] != initial_state)
