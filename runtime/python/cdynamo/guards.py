"""Guards as users see them: to check a frame against, to list, and to filter."""

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from cdynamo import _C

_Description: TypeAlias = Mapping[str, Any]

T = TypeVar("T")


class GuardSource(enum.Enum):
    """Where a guarded value comes from."""

    LOCAL = enum.auto()
    GLOBAL = enum.auto()
    NN_MODULE = enum.auto()
    BUILTIN_NN_MODULE = enum.auto()
    PROCESS = enum.auto()

    def is_unspecialized_nn_module(self) -> bool:
        """Whether the value is an `nn.Module` or lies in one."""
        return self in (GuardSource.NN_MODULE, GuardSource.BUILTIN_NN_MODULE)

    def is_unspecialized_builtin_nn_module(self) -> bool:
        """Whether the nearest such module is of one of PyTorch's own classes."""
        return self is GuardSource.BUILTIN_NN_MODULE


@dataclasses.dataclass(frozen=True)
class Guard:
    """All that compiled code checks about one value. It does not keep the value alive.

    Attributes:
        name: The value's, such as `self.scale`. Empty for a fact about the process.
        guard_type: PyTorch's name for the most specific check, such as `TENSOR_MATCH`.
        guard_types: The same for each check.
        code_list: What each check requires.
        source: Where the value comes from.
        origin: The file and line that first relied on it, if known.
    """

    name: str
    guard_type: str
    guard_types: tuple[str, ...]
    code_list: tuple[str, ...]
    source: GuardSource
    origin: tuple[str, int] | None

    @classmethod
    def described_by(cls, description: _Description) -> "Guard":
        return cls(
            name=description["name"],
            guard_type=description["guard_type"],
            guard_types=tuple(description["guard_types"]),
            code_list=tuple(description["code_list"]),
            source=_source_of(description),
            origin=description["origin"],
        )

    def create_fn_name(self) -> str:
        return self.guard_type

    def __str__(self) -> str:
        return f"{self.guard_type}: {' and '.join(self.code_list)}"


def _source_of(description: _Description) -> GuardSource:
    if (module := description["module"]) is not None:
        builtin = str(module.__module__).startswith(("torch.nn.", "torch.ao."))
        return GuardSource.BUILTIN_NN_MODULE if builtin else GuardSource.NN_MODULE
    if not description["name"]:
        return GuardSource.PROCESS
    return GuardSource.GLOBAL if description["is_global"] else GuardSource.LOCAL


@dataclasses.dataclass(frozen=True)
class GuardFilterEntry:
    """What `guard_filter_fn` is told of a guard. `value` is a placeholder, never None, unless `has_value`."""

    name: str
    has_value: bool
    value: object
    guard_type: str
    derived_guard_types: tuple[str, ...]
    is_global: bool
    orig_guard: Guard


def _filter_entry(description: _Description) -> GuardFilterEntry:
    guard = Guard.described_by(description)
    return GuardFilterEntry(
        name=guard.name,
        has_value="value" in description,
        value=description.get("value", dataclasses.MISSING),
        guard_type=guard.guard_type,
        derived_guard_types=guard.guard_types,
        is_global=description["is_global"],
        orig_guard=guard,
    )


@dataclasses.dataclass(frozen=True)
class _Adapter(Generic[T]):
    """Calls a user's hook with objects made from the compiler's descriptions. Those of one hook are equal."""

    hook: Callable[[list[T]], object]
    convert: Callable[[_Description], T]

    def __call__(self, descriptions: Sequence[_Description]) -> object:
        return self.hook([self.convert(description) for description in descriptions])


def filter_adapter(guard_filter_fn: Callable[[list[GuardFilterEntry]], Iterable[object]]) -> Callable[..., object]:
    """The form of a user's `guard_filter_fn` that the compiler calls."""
    return _Adapter(guard_filter_fn, _filter_entry)


def export_adapter(guard_export_fn: Callable[[list[Guard]], object]) -> Callable[..., object]:
    """The form of a user's `guard_export_fn` that the compiler calls."""
    return _Adapter(guard_export_fn, Guard.described_by)


class GuardFn:
    """The guards of one compilation.

    Attributes:
        cache_entry: The entry that they belong to, or None.
        extra_state: The state of that entry's code object, or None.
    """

    def __init__(self, handle: object, *, cache_entry: Any = None, extra_state: Any = None) -> None:
        self._handle = handle
        self.cache_entry = cache_entry
        self.extra_state = extra_state

    def check(self, f_locals: Mapping[str, object]) -> bool:
        """Whether a frame with these variables passes. A free variable that is left out has its closure's value."""
        return _C.guards.check(self._handle, f_locals if type(f_locals) is dict else dict(f_locals))

    __call__ = check

    @property
    def code_parts(self) -> list[str]:
        """What each check requires."""
        return list(_C.guards.code_parts(self._handle))

    @property
    def verbose_code_parts(self) -> list[str]:
        """The same, each with the file and line that first relied on it."""
        return list(_C.guards.verbose_code_parts(self._handle))

    @property
    def args(self) -> list[str]:
        """The names that `check` looks up, apart from free variables."""
        return list(_C.guards.names(self._handle))

    @property
    def closure_vars(self) -> dict[str, object]:
        """The free variables of the function that was compiled, while it lives."""
        function, _ = _C.guards.scope(self._handle)
        variables: dict[str, object] = {}
        if function is not None:
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # The cell is empty.
                    variables[name] = cell.cell_contents
        return variables

    @property
    def global_scope(self) -> dict[str, object]:
        """The function's globals under the key `"G"`, while they live."""
        _, scope = _C.guards.scope(self._handle)
        return {} if scope is None else {"G": scope}

    @property
    def guard_fail_fn(self) -> Callable[..., object] | None:
        """The one that the entry was compiled with."""
        hook = _C.guards.failure_hook(self._handle)
        return getattr(hook, "__wrapped__", hook)

    def __str__(self) -> str:
        return "\n".join(self.verbose_code_parts)
