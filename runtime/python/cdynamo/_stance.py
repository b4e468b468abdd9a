"""`set_stance`, which changes what all compiled callables do."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from cdynamo import _backends
from cdynamo._C import frames

# In the order of the compiler's `Stance::Kind`.
_NAMES = (
    "default",
    "force_eager",
    "eager_on_recompile",
    "fail_on_recompile",
    "eager_then_compile",
    "aot_eager_then_compile",
)

P = ParamSpec("P")
R = TypeVar("R")


@dataclasses.dataclass(frozen=True)
class _Stance:
    kind: int = 0
    forced_backend: tuple[_backends.Backend | None, ...] = ()


_current = _Stance()


def _exchange(stance: _Stance) -> _Stance:
    global _current
    frames.set_stance(stance.kind, *stance.forced_backend)
    previous, _current = _current, stance
    return previous


class set_stance:
    """Sets the stance of all threads: from now on, or for a block or a function if used as such.

    Args:
        stance: `"default"`; `"force_eager"`; `"eager_on_recompile"`, which only uses the cache; `"fail_on_recompile"`,
            where a miss raises RuntimeError; `"eager_then_compile"` or `"aot_eager_then_compile"`, which run a frame's
            first call without compiling it.
        skip_guard_eval_unsafe: Logged as ignored: guards are always checked.
        force_backend: Replaces each callable's backend. It needs the default stance.
    """

    def __init__(
        self,
        stance: str = "default",
        *,
        skip_guard_eval_unsafe: bool = False,
        force_backend: str | _backends.Backend | None = None,
    ) -> None:
        if stance not in _NAMES:
            raise RuntimeError(f"There is no stance {stance!r}. The stances are {', '.join(_NAMES)}.")
        if force_backend is not None and stance != "default":
            raise RuntimeError("Only the default stance can have a force_backend.")
        if skip_guard_eval_unsafe:
            logging.getLogger("cdynamo").info("skip_guard_eval_unsafe is ignored: guards are always checked.")
        forced = () if force_backend is None else (_backends.resolve(force_backend),)
        self._stance = _Stance(_NAMES.index(stance), forced)
        self._before_call: _Stance | None = _exchange(self._stance)
        self._before_blocks: list[_Stance] = []

    def _undo_call(self) -> None:
        if self._before_call is not None:
            _exchange(self._before_call)
        self._before_call = None

    def __enter__(self) -> None:
        self._undo_call()
        self._before_blocks.append(_exchange(self._stance))

    def __exit__(self, *_: object) -> None:
        _exchange(self._before_blocks.pop())

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        self._undo_call()

        @functools.wraps(function)
        def with_stance(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return with_stance
