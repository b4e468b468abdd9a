"""Guard functions, the hooks that list and filter guards, and what compiled code keeps alive."""

import collections
import gc
import inspect
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend, outcome

X = torch.arange(4.0)
OFFSET = 1


def by_label(x, label):
    return x + len(label)


def guard_of(function):
    (entry,) = cdynamo.cache_entries(function)
    return entry.guard_manager


def filtered(function, keep, backend="native"):
    return cdynamo.compile(function, backend=backend, fullgraph=True, options={"guard_filter_fn": keep})


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.scale = 2

    def forward(self, x):
        return self.norm(x) * self.scale


def test_a_guard_checks_a_dict_of_locals():
    cdynamo.compile(by_label)(X, "a")
    guard = guard_of(by_label)
    assert guard.check({"x": X + 1, "label": "a", "unrelated": 0})
    assert guard(collections.ChainMap({"x": X}, {"label": "a"}))
    for wrong in ({"x": X, "label": "bb"}, {"x": X.double(), "label": "a"}, {"x": None, "label": "a"}, {"x": X}, {}):
        assert not guard.check(wrong)
    assert guard.args == ["x", "label"]
    assert guard.global_scope["G"] is globals()
    assert guard.guard_fail_fn is None
    assert guard.cache_entry.compile_id == cdynamo.cache_entries(by_label)[0].compile_id


def test_code_parts_name_the_variable_and_the_line():
    cdynamo.compile(by_label)(X, "a")
    guard = guard_of(by_label)
    for plain, verbose in zip(guard.code_parts, guard.verbose_code_parts, strict=True):
        assert verbose.startswith(plain) and __file__ in verbose
    (label,) = (part for part in guard.verbose_code_parts if part.startswith("label == 'a'"))
    assert label.endswith(f":{by_label.__code__.co_firstlineno + 1}")


def test_a_guard_takes_free_variables_from_the_locals_or_the_closure():
    def make(scale):
        return lambda x: x * scale

    function = make(2)
    code = function.__code__
    cdynamo.compile(function)(X)
    guard = guard_of(code)
    assert guard.closure_vars == {"scale": 2}
    assert guard({"x": X}) and guard({"x": X, "scale": 2}) and not guard({"x": X, "scale": 3})
    del function
    gc.collect()
    assert guard.closure_vars == {}
    assert guard({"x": X, "scale": 2}) and not guard({"x": X})


def test_a_guard_outlives_its_entry_and_knows_its_failure_hook():
    def on_failure(failure):
        raise AssertionError(failure)

    cdynamo.optimize("eager", guard_fail_fn=on_failure)(by_label)(X, "a")
    guard = guard_of(by_label)
    cdynamo.reset()
    assert guard.guard_fail_fn is on_failure
    assert guard({"x": X, "label": "a"}) and not guard({"x": X, "label": "b"})


def test_guards_are_exported_once_for_each_graph_with_ops():
    def f(x, label):
        x = x + len(label)
        cdynamo.graph_break()
        return x

    exported = []
    compiled = cdynamo.optimize("eager", guard_export_fn=exported.append)(f)
    compiled(X, "a"), compiled(X, "a")
    (guards,) = exported
    assert {("x", "TENSOR_MATCH"), ("label", "CONSTANT_MATCH")} <= {(g.name, g.guard_type) for g in guards}


def test_filter_entries_describe_the_values():
    def f(x, flag, sizes):
        return x + OFFSET + len(sizes) if flag is None else x

    seen = {}
    filtered(f, lambda entries: [seen.setdefault(e.name, e) for e in entries])(X, None, [1, 2])
    facts = {name: (e.guard_type, e.is_global, e.has_value) for name, e in seen.items()}
    assert facts["x"] == ("TENSOR_MATCH", False, True) and seen["x"].value is X
    assert facts["flag"] == ("CONSTANT_MATCH", False, True) and seen["flag"].value is None
    assert facts["sizes"] == ("SEQUENCE_LENGTH", False, True)
    assert facts["OFFSET"] == ("CONSTANT_MATCH", True, True)
    assert facts[""] == ("GLOBAL_STATE", False, False)


def test_dropping_the_guards_on_globals_keeps_those_on_an_arguments_class(monkeypatch):
    class Options:
        step = 1

    counting = CountingBackend()
    f = filtered(lambda x, options: x + OFFSET + options.step, torch.compiler.skip_guard_on_globals_unsafe, counting)
    f(X, Options())
    monkeypatch.setitem(globals(), "OFFSET", 5)
    assert_close(f(X, Options()), X + 2)
    Options.step = 2
    assert_close(f(X, Options()), X + 7)
    assert counting.graphs == 2


@pytest.mark.parametrize(
    ("keep", "graphs"),
    [
        (torch.compiler.skip_guard_on_inbuilt_nn_modules_unsafe, [1, 2, 3]),
        (torch.compiler.skip_guard_on_all_nn_modules_unsafe, [1, 1, 2]),
        (torch.compiler.keep_tensor_guards_unsafe, [1, 1, 2]),
        (torch.compiler.skip_all_guards_unsafe, [1, 1, 1]),
    ],
)
def test_pytorchs_own_filters(keep, graphs):
    counting, model = CountingBackend(), Scaled()
    compiled = filtered(model, keep, counting)
    compiled(X)
    seen = []
    for eps, scale, x in [(0.5, 2, X), (0.5, 3, X), (0.5, 3, torch.ones(2, 4))]:
        model.norm.eps, model.scale = eps, scale
        compiled(x)
        seen.append(counting.graphs)
    assert seen == graphs


@pytest.mark.parametrize("backend", ["native", "eager"])
@pytest.mark.parametrize("other", [torch.ones(1), torch.ones(99), X.double(), X.to("meta"), 3.0, None])
def test_an_input_without_its_guard_runs_eagerly_if_it_differs(backend, other):
    def f(x, log):
        log.append(1)
        return None if x is None else x * 2

    compiled, log = filtered(f, lambda entries: [e.name != "x" for e in entries], backend), []
    compiled(X, log)
    assert_close(compiled(other, log), f(other, []))
    assert log == [1, 1] and len(cdynamo.cache_entries(f)) == 1


def test_a_graph_without_the_guard_on_modes_gives_a_stale_or_an_eager_answer():
    def f(x):
        return torch.linalg.vector_norm(x.outer(x) @ torch.eye(4), dim=0) + torch.linspace(0, 1, 4).erfinv().isinf()

    compiled = filtered(f, torch.compiler.skip_all_guards_unsafe)
    want = compiled(X)
    with torch.autocast("cpu"), torch.inference_mode():
        assert_close(compiled(X), want)
    torch.set_default_dtype(torch.float64)
    try:
        got = outcome(compiled, X)
        eager = outcome(f, X)
    finally:
        torch.set_default_dtype(torch.float32)
    assert repr(got) in (repr(want), repr(eager))
    assert len(cdynamo.cache_entries(f)) == 1


class Slotted:
    __slots__ = ("a", "b", "c")


def slotted():
    value = Slotted()
    value.c = X
    return value


@pytest.mark.parametrize(
    ("f", "make"),
    [
        (lambda v: v[1] + 1, lambda: [X, X]),
        (lambda v: v["k"] + 1, lambda: {"k": X}),
        (lambda v: v.c + 1, slotted),
        (lambda v: next(v) + 1, lambda: iter([X])),
        (lambda v: v[0] + 1, lambda: collections.deque([X])),
        (lambda v: v(X), lambda: Scaled().forward),
        (lambda v: v.append(X + 1), list),
    ],
)
def test_loads_stay_safe_without_any_guard(f, make):
    compiled = cdynamo.optimize("native", guard_filter_fn=torch.compiler.skip_all_guards_unsafe)(f)
    for wrong in (object(), 7, (), Slotted(), int):
        cdynamo.reset()
        compiled(make())
        assert not guard_of(f)({"v": wrong})
        assert guard_of(f)({"v": make()})


def test_a_filter_that_fails_fails_the_call():
    with pytest.raises(cdynamo.exc.UserError, match="1 verdicts"):
        filtered(by_label, lambda entries: [True])(X, "a")
    with pytest.raises(cdynamo.exc.InternalTorchDynamoError, match="ZeroDivisionError"):
        filtered(by_label, lambda entries: 1 / 0)(X, "a")
    assert not cdynamo.cache_entries(by_label)


SOURCE = """
import torch

class Base(torch.nn.Module):
    def forward(self, x):
        return helper(x, 1) * self.weight

class Model(Base):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4))

    def forward(self, x):
        return super().forward(x) + isinstance(self, Base)

def helper(x, depth):
    return helper(x + 1, depth - 1) if depth else x
"""


@pytest.mark.parametrize("backend", ["native", "eager"])
def test_a_dropped_model_is_freed_with_its_class_and_its_code(backend):
    scope = {}
    exec(SOURCE, scope)
    model = scope["Model"]()
    cdynamo.compile(model, backend=backend, fullgraph=True)(X)
    cdynamo.compile(scope["helper"], backend=backend, fullgraph=True)(X, 2)
    watched = [model, model.weight, type(model), scope["Base"], model.forward.__code__, scope["helper"].__code__]
    references = [weakref.ref(value) for value in watched]
    del scope, model, watched
    gc.collect()
    assert [reference() for reference in references] == [None] * len(references)


def test_an_entry_for_a_freed_class_misses():
    def f(x, options):
        return x + options.step

    compiled = cdynamo.compile(f, backend="eager")
    for step in range(4):  # The classes are likely to share an address.
        options = type("Options", (), {"step": step})()
        assert_close([compiled(X, options), compiled(X, options)], [X + step] * 2)
        reference = weakref.ref(type(options))
        del options
        gc.collect()
        assert reference() is None
    assert all(entry.guard_manager.code_parts for entry in cdynamo.cache_entries(f))


@pytest.mark.parametrize("backend", ["native", "eager"])
def test_a_compilation_leaves_no_reference_to_the_frames_values(backend):
    model, x = Scaled(), torch.ones(4)
    cdynamo.optimize(backend, guard_filter_fn=lambda entries: entries, guard_export_fn=[].append)(model)(x)
    torch.utils.swap_tensors(model.norm.weight, nn.Parameter(torch.zeros(4)))
    torch.utils.swap_tensors(x, torch.zeros(4))
    references = [weakref.ref(x), weakref.ref(model.norm.weight)]
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_backend_gets_examples_and_annotated_nodes():
    def f(x, model):
        return model(x).max(0).values + torch.tensor([1.0, 2.0])[0]

    calls = []
    compiled = cdynamo.compile(f, backend=lambda gm, examples: calls.append((gm, examples)) or gm)
    compiled(X.reshape(1, 4), Scaled())
    ((gm, examples),) = calls
    assert len(gm.graph.find_nodes(op="placeholder")) == len(examples) == 3
    interpreter = torch.fx.Interpreter(gm, garbage_collect_values=False)
    interpreter.run(*examples)
    for node, value in interpreter.env.items():
        if isinstance(value, torch.Tensor):
            assert (node.meta["example_value"].shape, node.meta["example_value"].dtype) == (value.shape, value.dtype)
    assert any(inspect.getsourcefile(f) in (node.stack_trace or "") for node in gm.graph.nodes)
    assert "code: return model(x).max(0)" in gm.print_readable(print_output=False)


def test_a_backend_is_not_called_for_an_empty_graph():
    counting = CountingBackend()
    assert cdynamo.compile(lambda x: (x, x.shape[0]), backend=counting, fullgraph=True)(X)[0] is X
    assert counting.graphs == 0
