"""Programs that the tests of stored files save in one process and load in another, so they must be importable.

Each of `PROGRAMS` makes a callable and its arguments, the same in every process.
"""

import abc
import collections
import dataclasses
import enum
import functools
import logging
import random
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import cdynamo
from runtime.python.tests.testing.observations import assert_same, facts_of

Call = tuple[Callable[..., Any], tuple[Any, ...]]
PROGRAMS: dict[str, Callable[[], Call]] = {}


def program(make: Callable[[], Call]) -> Callable[[], Call]:
    PROGRAMS[make.__name__] = make
    return make


def start(name: str) -> Call:
    torch.manual_seed(0)
    random.seed(0)
    return PROGRAMS[name]()


@program
def views_writes_and_constants():
    def f(x, y):
        x.t()[0].add_(torch.tensor([1.0, 2.0]))
        return torch.cat([x, y.to(torch.float32)])[:, [1, 0]].max(dim=1), torch.rand(2), x.sum(dtype=torch.float64)

    return f, (torch.randn(2, 2), torch.arange(4).view(2, 2))


def _noisy_callee(x):
    y = x.cos()
    cdynamo.graph_break()
    return y * 2


@program
def breaks_in_frame_and_callee():
    def f(x):
        y = _noisy_callee(x.sin()) + 1
        if y.sum() > 0:
            return y - x
        return y + x

    return f, (torch.randn(3),)


def _doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) * 2

    return wrapper


@torch.no_grad()
@_doubled
def _decorated(x, scale=3):
    return x * scale


@program
def decorated():
    return _decorated, (torch.randn(3, requires_grad=True),)


@program
def closure_with_local_class():
    class Scale:
        factor = 3

    offset, scale = torch.randn(3), Scale()
    return lambda x: (lambda y: y * scale.factor)(x) + offset, (torch.randn(3),)


@dataclasses.dataclass(slots=True)
class Pair:
    first: torch.Tensor
    second: int


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Shape(abc.ABC):  # noqa: B024
    pass


Point = collections.namedtuple("Point", "x y")


@program
def objects_and_side_effects():
    def f(pair, colour, log, table):
        pair.second += 1
        log.append(pair.first * colour.value)
        table[colour.name] = Point(pair.first + random.random(), isinstance(pair, Shape))
        return Pair(log[-1], len(table)), {"a", "b"} & set(table), functools.partial(torch.add, log[-1]).args

    return f, (Pair(torch.randn(3), 1), Colour.BLUE, [], collections.OrderedDict(a=1))


@program
def conditions():
    def f(x):
        try:
            import a_module_that_is_not_there  # noqa: F401
        except ImportError:
            warnings.warn("falling back", PendingDeprecationWarning, stacklevel=1)
        with torch.autocast("cpu"):
            return x @ x, torch.finfo(x.dtype).eps

    return f, (torch.randn(2, 2),)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] * 5


@program
def autograd_function():
    def f(x):
        return torch.autograd.grad(Square.apply(x).sum(), x)

    return f, (torch.randn(3, requires_grad=True),)


@program
def control_flow():
    def f(x):
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y * 2, (x,))

    return f, (torch.randn(3),)


@program
def module_with_hook():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.GELU())
    model[0]._forward_hooks[0] = lambda module, inputs, output: output + 1  # Registering numbers it by process.
    return model, (torch.randn(2, 3),)


@program
def library_objects():
    lstm = torch.nn.LSTM(3, 4)

    def f(x):
        logging.getLogger("stored").debug("called")
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            attended = torch.nn.functional.scaled_dot_product_attention(x, x, x)
        return torch.nn.functional.dropout(lstm(x)[0]), torch.nn.Parameter(attended)

    return f, (torch.randn(1, 2, 3),)


@program
def resnet():
    import torchvision

    return torchvision.models.resnet18(num_classes=5).eval().requires_grad_(False), (torch.randn(1, 3, 32, 32),)


@program
def llama():
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=20, use_cache=False, **sizes))
    return model.eval().requires_grad_(False), (torch.randint(20, (1, 4)),)


def _observe(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return facts_of((function(*args), args), "result")


def save(name: str, directory: Path) -> None:
    target, args = start(name)
    package = cdynamo.package.CompilePackage(target)
    cdynamo.optimize("native", package=package)(target)(*args)
    assert package.cached_backends
    cdynamo.package.DiskDynamoStore(directory).save_package(package, name)


def load_and_compare(name: str, directory: Path) -> None:
    """Fails unless the saved program does what eager does, with no compilation."""
    target, args = start(name)
    package, backends = cdynamo.package.DiskDynamoStore(directory).load_package(target, name)
    package.install(backends)
    with cdynamo.set_stance("fail_on_recompile"):
        got = _observe(cdynamo.compile(target), args)
    assert_same(got, _observe(*start(name)))


def load_all(directory: str) -> None:
    """Prints a line for each program."""
    compilations: list[object] = []
    cdynamo.on_compile_start(compilations.append)
    for name in PROGRAMS:
        try:
            load_and_compare(name, Path(directory))
            print(name, f"compiled {len(compilations)} frames")
        except Exception as error:
            print(name, repr(error))
