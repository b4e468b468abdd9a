"""`compile` and what it returns."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, overload

import torch

from cdynamo import _C, _backends

_log = logging.getLogger("cdynamo")

_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@dataclasses.dataclass(frozen=True)
class _Settings:
    fullgraph: bool
    backend: _backends.Backend | None
    backend_keywords: dict[str, Any]

    def wrap(self, target: Callable[..., Any]) -> Callable[..., Any]:
        return _C.compile(target, self.fullgraph, self.backend, self.backend_keywords)


class OptimizedModule(torch.nn.Module):
    """A compiled module. Its only child is the original, `_orig_mod`, whose attributes it gets, sets and deletes."""

    _orig_mod: torch.nn.Module
    _settings: _Settings

    def __init__(self, module: torch.nn.Module, settings: _Settings) -> None:
        super().__init__()
        del vars(self)["training"]  # The original's is the only one.
        self._modules["_orig_mod"] = module
        vars(self).update(_settings=settings, forward=settings.wrap(module))
        self.register_load_state_dict_pre_hook(_add_missing_prefix)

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

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._orig_mod, self._settings)


def _add_missing_prefix(_module: OptimizedModule, state: dict[str, Any], prefix: str, *_: object) -> None:
    """Lets a compiled module load a checkpoint of the plain one."""
    full = f"{prefix}_orig_mod."
    for key in [key for key in state if key.startswith(prefix) and not key.startswith(full)]:
        state[full + key.removeprefix(prefix)] = state.pop(key)


def _make_settings(
    fullgraph: bool, backend: str | _backends.Backend, mode: str | None, options: Mapping[str, Any] | None
) -> _Settings:
    if mode is not None and options is not None:
        raise RuntimeError("Give either `mode` or `options`, not both.")
    resolved = _backends.resolve(backend)
    keywords: dict[str, Any] = {"mode": mode} if mode not in (None, "default") else {}
    if options:
        keywords["options"] = dict(options)
    if resolved is not None:
        return _Settings(fullgraph, resolved, keywords)
    if mode is not None and mode not in _MODES:
        raise RuntimeError(f"There is no mode {mode!r}. The modes are {', '.join(_MODES)}.")
    if keywords:
        _log.info("The native backend ignores %s.", keywords)
    return _Settings(fullgraph, None, {})


@overload
def compile[F: Callable[..., Any]](
    model: F,
    *,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    backend: str | _backends.Backend = ...,
    mode: str | None = ...,
    options: Mapping[str, Any] | None = ...,
    disable: bool = ...,
) -> F: ...
@overload
def compile[F: Callable[..., Any]](
    model: None = None,
    *,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    backend: str | _backends.Backend = ...,
    mode: str | None = ...,
    options: Mapping[str, Any] | None = ...,
    disable: bool = ...,
) -> Callable[[F], F]: ...
def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | _backends.Backend = "native",
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    disable: bool = False,
) -> Callable[..., Any]:
    """Wraps a function or a module, which is compiled on its first call. Without `model`, returns a decorator.

    Args:
        model: Any callable. A module gives an `OptimizedModule`.
        fullgraph: Raise `exc.Unsupported` at a graph break, instead of letting CPython run that instruction.
        dynamic: Sizes are always static, so `True` is logged as ignored.
        backend: `"native"`, `"eager"`, or a callable `backend(graph_module, example_inputs)` that returns a callable.
        mode: Passed to a callable backend. The native one logs it as ignored.
        options: Likewise.
        disable: Return `model` as it is.
    """
    settings = _make_settings(fullgraph, backend, mode, options)
    if dynamic:
        _log.info("dynamic=True is ignored: each new size is compiled anew.")

    def wrap(target: Callable[..., Any]) -> Callable[..., Any]:
        if disable:
            return target
        if isinstance(target, torch.nn.Module):
            return OptimizedModule(target._orig_mod if isinstance(target, OptimizedModule) else target, settings)
        return functools.update_wrapper(
            settings.wrap(target), target, updated=() if isinstance(target, type) else ("__dict__",)
        )

    return wrap if model is None else wrap(model)


def reset() -> None:
    """Forgets all compiled code, compile ids and compile callbacks."""
    _C.reset()
