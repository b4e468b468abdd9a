"""What `compile` and `disable` make of a module."""

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol

import torch

from cdynamo._C import frames


class Wrapper(Protocol):
    """Says how the original is called. It is copied and pickled with the module."""

    def wrap(self, target: Callable[..., Any]) -> Callable[..., Any]: ...


class OptimizedModule(torch.nn.Module):
    """A compiled module. Its only child is the original, `_orig_mod`, whose attributes it gets, sets and deletes."""

    __module__ = "cdynamo.eval_frame"  # Pickles name it so.

    _orig_mod: torch.nn.Module
    _settings: Wrapper
    _passes_for_torchs: ClassVar[bool] = False

    def __init__(self, module: torch.nn.Module, settings: Wrapper) -> None:
        super().__init__()
        del vars(self)["training"]  # The original's is the only one.
        self._modules["_orig_mod"] = module
        vars(self).update(_settings=settings, forward=settings.wrap(module))
        self.register_load_state_dict_pre_hook(_add_missing_prefix)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Hooks for all modules see only the original."""
        if self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks:
            return super().__call__(*args, **kwargs)
        return self.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        original = vars(self).get("_modules", {}).get("_orig_mod")
        if original is None:  # Half made, as by pickle.
            raise AttributeError(name)
        return original if name == "_orig_mod" else getattr(original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod":
            super().__setattr__(name, value)
            vars(self)["forward"] = self._settings.wrap(value)
        elif name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __len__(self) -> int:
        return len(self._orig_mod)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._orig_mod)  # type: ignore[call-overload,no-any-return]

    def __getitem__(self, index: Any) -> Any:
        return self._orig_mod[index]  # type: ignore[index]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Under `install()` this is PyTorch's class, which `isinstance` then accepts as well as ours."""
        theirs = sys.modules.get("torch._dynamo.eval_frame") if self._passes_for_torchs else None
        return getattr(theirs, "OptimizedModule", type(self))

    def dynamo_ctx(self, target: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles `target` with this module's settings, as Lightning does with its steps."""
        return decorate(target, self._settings)

    def aot_compile(self, example_inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        """As for a compiled function."""
        return self.forward.aot_compile(example_inputs)  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._orig_mod, self._settings)


def _add_missing_prefix(_module: OptimizedModule, state: dict[str, Any], prefix: str, *_: object) -> None:
    """Lets a compiled module load a checkpoint of the plain one."""
    full = f"{prefix}_orig_mod."
    for key in [key for key in state if key.startswith(prefix) and not key.startswith(full)]:
        state[full + key.removeprefix(prefix)] = state.pop(key)


def unwrap(target: Callable[..., Any]) -> Callable[..., Any]:
    """What `compile`, `run` or `disable` was given, so that of several the outermost decides."""
    if isinstance(target, OptimizedModule):
        return target._orig_mod
    if frames.target(target) is not None:
        return target.__wrapped__  # type: ignore[attr-defined,no-any-return]
    attributes = vars(target) if isinstance(target, types.FunctionType) else {}
    original = attributes.get("_torchdynamo_orig_callable")
    # The address tells a wrapper, ours or PyTorch's, from a function that only copied its attributes. PyTorch 2.10
    # leaves none. There, a copy has the same original as what it wraps.
    if "_torchdynamo_wrapper_id" in attributes:
        is_wrapper = attributes["_torchdynamo_wrapper_id"] == id(target)
    else:
        is_wrapper = getattr(attributes.get("__wrapped__"), "_torchdynamo_orig_callable", None) is not original
    return unwrap(original) if original is not None and is_wrapper else target


def decorate(target: Callable[..., Any], wrapper: Wrapper) -> Callable[..., Any]:
    """Gives a module for a module, and otherwise a callable with the name, docstring and attributes of `target`."""
    target = unwrap(target)
    if isinstance(target, torch.nn.Module):
        return OptimizedModule(target, wrapper)
    wrapped = wrapper.wrap(target)
    own = dict(vars(wrapped))
    functools.update_wrapper(wrapped, target, updated=() if isinstance(target, type) else ("__dict__",))
    vars(wrapped).update(own)
    return wrapped
