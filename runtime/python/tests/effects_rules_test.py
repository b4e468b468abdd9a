"""The rules of replay that only show in unusual programs, each in one graph."""

import collections
import dataclasses
import random
import types

import pytest
import torch
from torch import nn
from torch._higher_order_ops.map import map as torch_map
from torch.utils.checkpoint import checkpoint

import cdynamo
from runtime.python.tests.testing.compare import check, outcome, program

TOTAL = 0

DRAWS = {
    "random": lambda rng: rng.random(),
    "randint": lambda rng: rng.randint(1, 9),
    "randrange": lambda rng: rng.randrange(0, 20, 2),
    "uniform": lambda rng: rng.uniform(1, 2),
    "gauss": lambda rng: rng.gauss(0, 1),
    "choice": lambda rng: rng.choice([1, 2, 3]),
    "sample": lambda rng: sum(rng.sample([1, 2, 3, 4], 2)),
    "shuffle": lambda rng: (items := [1, 2, 3], rng.shuffle(items), items[0])[-1],
    "seed": lambda rng: (rng.seed(5), rng.random())[-1],
    "rewind": lambda rng: (state := rng.getstate(), rng.random(), rng.setstate(state), rng.random())[-1],
    "setstate": lambda rng: (rng.setstate(random.Random(3).getstate()), rng.random())[-1],
}


@pytest.mark.parametrize("draw", DRAWS)
def test_random_generator_ends_in_eagers_state(draw):
    def run(compile):
        rng, f = random.Random(1), compile(lambda x, rng: x * DRAWS[draw](rng))
        return [f(torch.ones(2), rng) for _ in range(3)], rng.getstate()

    check(run)


@pytest.mark.parametrize("base", [list, dict, set, collections.deque, collections.OrderedDict])
def test_overrides_of_a_container_run_once(base):
    method = {list: "append", set: "add", collections.deque: "append"}.get(base, "__setitem__")

    def run(compile):
        calls = []

        def override(self, *args):
            calls.append(args)
            getattr(base, method)(self, *args)

        container = type("Watched", (base,), {method: override, "extend": None, "update": None, "clear": None})()
        args = (1, 2) if method == "__setitem__" else (1,)
        compile(lambda x: (getattr(container, method)(*args), x + 1))(torch.ones(2))
        return list(container), calls

    check(run)


@program()
def test_deleted_attributes_are_missing_at_once(compile):
    def f(x, owner):
        del owner.gone
        try:
            return x + owner.gone
        except AttributeError as error:
            return x + 1, str(error), hasattr(owner, "gone")

    module = nn.Module()
    module.gone = nn.Parameter(torch.ones(2))
    return [(compile(f)(torch.ones(2), o), hasattr(o, "gone")) for o in (types.SimpleNamespace(gone=1), module)]


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: torch.Tensor
    notes: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        global TOTAL
        TOTAL += 1
        self.notes.append(self)


class Block(nn.Module):
    def __init__(self, x):
        super().__init__()
        self.activation = nn.Sequential(nn.ReLU(), nn.Dropout(0.0))
        self.weight = nn.Parameter(x * 2)
        self.register_buffer("shift", x + 1)

    def forward(self, x):
        return self.activation(x * self.weight + self.shift)


@program()
def test_new_modules_and_frozen_dataclasses_escape(compile):
    f, before = compile(lambda x: (Block(x), Frozen(x + 1))), TOTAL
    (block, frozen), (other, _) = f(torch.randn(3)), f(torch.randn(3))
    state = block.state_dict(), block(torch.ones(3)), block is other, block._modules is other._modules
    return state, frozen.notes[0] is frozen, TOTAL - before, outcome(setattr, frozen, "value", 1)


@program()
def test_escaping_closures_share_their_cell(compile):
    def f(x):
        total = x + 1

        def add(y):
            nonlocal total
            total = total + y

        return add, lambda: total

    (add, read), (_, other) = compile(f)(torch.ones(2)), compile(f)(torch.ones(2))
    add(5)
    return read(), other()


class Noted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, journal):
        def keep(target):
            target.save_for_backward(x)
            target.notes = {"factor": 5, "shift": x + 1}

        keep(ctx)
        ctx.journal = journal
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        if ctx.journal is not None:
            ctx.journal.append("backward")
        return grad * ctx.notes["factor"] * ctx.saved_tensors[0] + ctx.notes["shift"], None


@program()
def test_ctx_keeps_dicts_and_the_callers_objects(compile):
    f, x, journals = compile(lambda t, log: Noted.apply(t, log).sum()), torch.randn(3, requires_grad=True), ([], [])
    return [torch.autograd.grad(f(x, journal), x) for journal in journals], journals


SCOPES = {
    "cond": lambda body, x: torch.cond(x.sum() > 0, body, torch.sin, (x,)),
    "map": torch_map,
    "checkpoint": lambda body, x: checkpoint(body, x, use_reentrant=False),
}


@pytest.mark.parametrize("scope", SCOPES)
def test_ctx_may_be_written_in_any_scope(scope):
    x = torch.rand(2, 3, requires_grad=True)
    y = cdynamo.compile(lambda t: SCOPES[scope](lambda u: Noted.apply(u, None), t), fullgraph=True)(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 6 * x + 1)


@pytest.mark.parametrize("method", ["register_hook", "register_post_accumulate_grad_hook"])
def test_hook_handles_work_in_and_across_traces(method):
    def run(compile):
        seen, weight, holder = [], nn.Parameter(torch.ones(2)), types.SimpleNamespace()

        def attach(x):
            holder.handle = getattr(weight, method)(hook=lambda _: seen.append("kept"))
            with getattr(weight, method)(lambda _: seen.append("cancelled")):
                return (weight * x).sum()

        def detach(x):
            holder.handle.remove()
            return (weight * x).sum()

        for step in (attach, detach):
            compile(step)(torch.ones(2)).backward()
        return seen

    check(run)


def test_mutations_have_the_users_names():
    names, last, module = [], None, nn.BatchNorm1d(2)

    def f(x, journal, rng):
        global TOTAL
        nonlocal last
        TOTAL, last, module.count, module.running_mean = 0, x, rng.random(), x + 1
        journal.append([].append(1))

    hooks = cdynamo.convert_frame
    handle = hooks.register_bytecode_hook(lambda _, new: names.extend(hooks.get_compiled_code_side_effects(new)))
    try:
        cdynamo.compile(f, backend="eager", fullgraph=True)(torch.ones(2), [], random.Random(0))
    finally:
        handle.remove()
    assert sorted(names) == ["TOTAL", "journal", "last", "module.count", "module.running_mean", "rng"]
