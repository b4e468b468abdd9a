"""`install` and `uninstall`."""

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from cdynamo import eval_frame
from cdynamo._optimized_module import OptimizedModule
from cdynamo._stance import set_stance

_originals: dict[tuple[object, str], Any] = {}

# The modules of PyTorch that call `torch.compile` on the user's behalf. The others use it to implement an operator,
# such as `torch.cond`, and rely on the internals of their own compiler.
_FORWARDING_MODULES = ("torch.compiler", "torch.nn.modules.module")


def _is_for_torch_itself(caller: str) -> bool:
    return caller.startswith("torch.") and caller not in _FORWARDING_MODULES


def _replace_compile(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def compile(model: Any = None, **arguments: Any) -> Any:
        if not _originals or _is_for_torch_itself(str(sys._getframe(1).f_globals.get("__name__"))):
            return original(model, **arguments)
        is_default = arguments.get("backend") == "inductor"
        compiled = eval_frame.compile(model, **(arguments | {"backend": "native"} if is_default else arguments))
        if isinstance(compiled, OptimizedModule):  # Lightning's Fabric compiles again with these.
            vars(compiled)["_compile_kwargs"] = copy.copy(arguments)
        return compiled

    return compile


def _replace_reset(original: Callable[[], None]) -> Callable[[], None]:
    @functools.wraps(original)
    def reset() -> None:
        eval_frame.reset()
        if "torch._dynamo" in sys.modules:
            original()

    return reset


def install() -> None:
    """Makes `torch.compile`, `nn.Module.compile`, `torch.compiler.reset` and `torch.compiler.set_stance` ours.

    The backend `"inductor"` then means `"native"`, and libraries take our compiled modules for PyTorch's. What has
    been compiled before stays as it is, and so does a name that was imported from `torch` before.
    """
    if _originals:
        return
    replacements = {
        (torch, "compile"): _replace_compile(torch.compile),
        (torch.compiler, "reset"): _replace_reset(torch.compiler.reset),
        (torch.compiler, "set_stance"): set_stance,
    }
    for (owner, name), replacement in replacements.items():
        _originals[owner, name] = getattr(owner, name)
        setattr(owner, name, replacement)
    OptimizedModule._passes_for_torchs = True


def uninstall() -> None:
    """Undoes `install()`, if it is in effect. What has been compiled meanwhile goes on working."""
    while _originals:
        (owner, name), original = _originals.popitem()
        setattr(owner, name, original)
    OptimizedModule._passes_for_torchs = False
