"""Kinds of program, each of which takes another path through the compiler and the runtime."""

import contextlib
import dataclasses
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

import cdynamo


@dataclasses.dataclass
class Program:
    function: Callable[..., object]
    arguments: tuple[object, ...]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    raises: type[Exception] | None = None
    context: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    shared: tuple[object, ...] = ()  # Other objects that it uses.

    def compile(self) -> Callable[[], None]:
        """Returns a function that calls the compiled program once, and checks that it ends as it should."""
        compiled = cdynamo.compile(self.function, **self.options)
        expected: tuple[type[Exception], ...] = (self.raises,) if self.raises else ()

        def call() -> None:
            try:
                compiled(*self.arguments)
            except expected:
                return
            assert self.raises is None

        return call

    def watched(self) -> dict[str, object]:
        """The objects whose reference counts must not grow."""
        values = [self.function, *self.arguments, *self.options.values(), *self.shared]
        values += [getattr(self.function, name, None) for name in ("__code__", "__globals__")]
        values += [torch, torch.Tensor, torch.float32, torch.ops.aten.add.Tensor, cdynamo.exc.Unsupported]
        return {f"{type(value).__name__} {position}": value for position, value in enumerate(values)}


@dataclasses.dataclass
class Pair:
    first: torch.Tensor
    second: object


def _vector() -> torch.Tensor:
    return torch.arange(4.0)


def native() -> Program:
    return Program(lambda x, y: (x + y).view(2, 2), (_vector(), _vector()), {"fullgraph": True})


def aten_call() -> Program:
    return Program(lambda x: torch.sort(x).values + torch.rand(4), (_vector(),), {"fullgraph": True})


def autograd() -> Program:
    return Program(lambda x: (x + 1).sum(), (_vector().requires_grad_(),), {"fullgraph": True})


def side_effects() -> Program:
    def function(x: torch.Tensor, holder: Any, row: list[object], table: dict[str, object]) -> object:
        holder.value = Pair(x.add_(1), row)
        row[0] = table["key"] = (x, holder)
        return {"closure": lambda: x, "set": {1, 2}}

    arguments = _vector(), types.SimpleNamespace(value=None), [None], {"key": None}
    return Program(function, arguments, {"fullgraph": True, "backend": "eager"}, shared=(Pair,))


def graph_breaks() -> Program:
    def pieces(x: torch.Tensor) -> Iterator[torch.Tensor]:
        yield x + 1
        cdynamo.graph_break()
        yield x + 2

    def function(x: torch.Tensor) -> object:
        with torch.no_grad():
            for piece in pieces(x):
                if piece.sum() > 0:
                    x = x + piece
        return x

    return Program(function, (_vector(),), {"backend": "eager"}, shared=(pieces, pieces.__code__))


def failing_kernel() -> Program:
    return Program(lambda x, index: x[index], (_vector(), torch.tensor([9])), raises=IndexError)


def rejected_op() -> Program:
    return Program(lambda x, y: x + y, (_vector(), torch.ones(3)), raises=RuntimeError)


def exceptions() -> Program:
    def function(x: torch.Tensor, table: dict[str, int]) -> None:
        try:
            x = x + table["absent"]
        except KeyError as error:
            raise ValueError(x + 1) from error

    return Program(function, (_vector(), {}), {"backend": "eager"}, raises=ValueError)


def module() -> Program:
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).requires_grad_(False)
    model[0].register_forward_hook(lambda _module, _inputs, output: output + 1)
    shared = (*model, *model.parameters(), nn.Linear, nn.Linear.forward.__code__)
    return Program(model, (_vector(),), {"fullgraph": True}, shared=shared)


def user_backend() -> Program:
    def backend(graph_module: torch.fx.GraphModule, _examples: object) -> object:
        return graph_module.forward

    return Program(lambda x: x + 1, (_vector(),), {"backend": backend})


def failing_backend() -> Program:
    def backend(_graph_module: torch.fx.GraphModule, _examples: object) -> object:
        raise NotImplementedError

    return Program(lambda x: x + 1, (_vector(),), {"backend": backend}, raises=cdynamo.exc.BackendCompilerFailed)


def hooks() -> Program:
    def keep_all(entries: list[object]) -> list[bool]:
        return [True] * len(entries)

    @contextlib.contextmanager
    def installed() -> Iterator[None]:
        cdynamo.on_compile_start(lambda: None)
        cdynamo.eval_frame.set_profiler_hooks(lambda name: [name], lambda _token: None)
        with cdynamo.convert_frame.register_bytecode_hook(lambda _code, new_code: new_code.replace()):
            yield
        cdynamo.eval_frame.set_profiler_hooks(None, None)

    options = {"backend": "eager", "options": {"guard_filter_fn": keep_all}}
    return Program(lambda x: x + 1, (_vector(),), options, context=installed, shared=(keep_all,))


def refused() -> Program:
    return Program(lambda x: print(x + 1), (_vector(),), {"fullgraph": True}, raises=cdynamo.exc.Unsupported)
