"""`compile`, `OptimizedModule`, `reset`, backends, callbacks and the compiler's errors."""

import copy
import functools
import inspect
import logging
import pathlib
import pickle
import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cdynamo
from cdynamo.callback import CallbackArgs, CallbackTrigger, CompilationCallbackHandler
from runtime.python.tests.testing.compare import CountingBackend, check, program

X = torch.arange(3.0)


def shift(x, by=1):
    """Adds a number."""
    return x + by


class Scaler:
    factor = 2

    def __call__(self, x):
        return x * self.factor


class Shifted:
    def __init__(self, x):
        self.value = x + 1


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout, self.gain = nn.Linear(3, 2), nn.Dropout(0.5), 2

    def forward(self, x):
        return self.dropout(self.linear(x)) * self.gain


CALLABLES = {
    "function": lambda: shift,
    "builtin": lambda: torch.sin,
    "torch_python_function": lambda: nn.functional.softsign,
    "tensor_method": lambda: torch.Tensor.cos,
    "bound_tensor_method": lambda: X.mul,
    "aten_op": lambda: torch.ops.aten.relu.default,
    "partial": lambda: functools.partial(shift, by=2),
    "callable_object": Scaler,
    "bound_method": lambda: Net().forward,
    "class": lambda: Shifted,
    "module": Net,
    "builtin_module": lambda: nn.Linear(3, 2),
    "sequential": lambda: nn.Sequential(nn.Linear(3, 2), nn.GELU()),
    "decorated": lambda: torch.no_grad()(shift),
    "fx_module": lambda: torch.fx.symbolic_trace(nn.Linear(3, 2)),
}


@pytest.mark.parametrize("make", CALLABLES.values(), ids=CALLABLES)
def test_compiles_any_callable(make):
    check(lambda compile: compile(make())(X), max_graphs=1)


@program(max_graphs=3)
def test_decorates_methods_of_every_kind(compile):
    class Thing(Scaler):
        @compile
        def method(self, x):
            return super().__call__(x)

        @classmethod
        @compile()
        def of_class(cls, x):
            return x + cls.factor

        @staticmethod
        @compile
        def static(x):
            return -x

    return Thing().method(X), Thing.method(Thing(), X), Thing().of_class(X), Thing().static(X)


@program(max_graphs=1)
def test_compiled_callees_join_their_callers_graph(compile):
    inner, module = compile(compile(shift)), compile(nn.Tanh())
    return compile(lambda x: module(inner(x)) * 2)(X)


def test_wrapper_looks_like_the_function():
    compiled = cdynamo.compile(shift)
    assert (compiled.__name__, compiled.__doc__, compiled.__wrapped__) == ("shift", "Adds a number.", shift)
    assert inspect.signature(compiled) == inspect.signature(shift)
    assert copy.deepcopy(compiled) is compiled


def test_compiles_on_the_first_call_and_again_after_reset():
    backend = CountingBackend()
    compiled = cdynamo.compile(shift, backend=backend)
    shift(X)
    assert backend.graphs == 0
    compiled(X)
    cdynamo.compile(shift, backend=backend)(X)
    shift(X)
    assert (backend.graphs, backend.runs) == (1, 2)
    cdynamo.reset()
    assert_close(compiled(X), X + 1)
    assert backend.graphs == 2


@program(fullgraph=False, min_ops=2)
def test_reset_while_compiled_code_runs(compile):
    reset = torch.compiler.disable(cdynamo.reset)

    @compile
    def f(x):
        for _ in range(3):
            x = x.sin()
            reset()
            x = x.cos()
        return x

    return f(X), f(X)


def test_disable_compiles_nothing():
    assert cdynamo.compile(shift, disable=True) is shift


def test_mode_and_options_exclude_each_other():
    with pytest.raises(RuntimeError, match="not both"):
        cdynamo.compile(shift, mode="max-autotune", options={})


def test_fullgraph_refuses_before_anything_runs(capsys):
    def f(x, log):
        log.append(x.add_(1))
        print("break")

    x, log = torch.zeros(1), []
    cdynamo.compile(f)(torch.zeros(1), [])  # An entry with a break must not serve the strict wrapper.
    capsys.readouterr()
    with pytest.raises(cdynamo.exc.Unsupported, match=r'print\("break"\)'):
        cdynamo.compile(f, fullgraph=True)(x, log)
    assert (x.item(), log, capsys.readouterr().out) == (0, [], "")


def test_recompile_limit_warns_once_and_keeps_serving(caplog):
    backend = CountingBackend()
    f = cdynamo.compile(lambda x, name: x * len(name), backend=backend)
    with caplog.at_level(logging.WARNING, "cdynamo.recompiles"):
        for n in range(12):
            assert_close(f(X, "a" * n), X * n)
    f(X, "a")
    assert (backend.graphs, backend.runs) == (8, 9)
    (message,) = caplog.messages
    assert "name" in message


def test_recompile_limit_is_an_error_under_fullgraph():
    f = cdynamo.compile(lambda x, name: x * len(name), backend="eager", fullgraph=True)
    for n in range(8):
        f(X, "a" * n)
    with pytest.raises(cdynamo.exc.FailOnRecompileLimitHit):
        f(X, "another name")


def test_module_wrapper_passes_attributes_through():
    net = Net()
    compiled = cdynamo.compile(net).eval()
    assert isinstance(compiled, cdynamo.OptimizedModule)
    assert list(compiled.children()) == [net]
    assert (compiled.linear, compiled.training, net.dropout.training) == (net.linear, False, False)
    compiled.gain = 3
    assert_close(compiled(X), net.linear(X) * 3)
    del compiled.gain
    assert not hasattr(net, "gain")
    assert len(cdynamo.compile(nn.Sequential(net, net))) == 2


def test_module_wrapper_loads_keys_with_or_without_its_prefix():
    compiled = cdynamo.compile(Net().eval())
    assert list(compiled.state_dict()) == ["_orig_mod.linear.weight", "_orig_mod.linear.bias"]
    for source in (Net().eval(), cdynamo.compile(Net().eval())):
        compiled.load_state_dict(source.state_dict())
        assert_close(compiled(X), source(X))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_copy_of_a_module_wrapper_is_independent_and_compiled(duplicate):
    original = cdynamo.compile(Net().eval())
    want = original(X)
    twin = duplicate(original)
    original.linear.weight.data.zero_()
    assert isinstance(twin, cdynamo.OptimizedModule)
    assert_close(twin(X), want)


@program(fullgraph=False)
def test_hooks_on_the_wrapper_and_lazy_modules(compile):
    compiled = compile(nn.Sequential(nn.LazyLinear(2)))
    compiled.register_forward_hook(lambda module, args, result: -result)
    return compiled(X), compiled(X)


def test_backend_gets_a_graph_examples_and_options():
    calls = []

    def backend(module, examples, **keywords):
        calls.append((module, examples, keywords))
        return lambda *inputs: [-output for output in module(*inputs)]

    layer = nn.Linear(3, 2)
    assert_close(cdynamo.compile(layer, backend=backend, options={"speed": 1})(X), -layer(X))
    ((module, examples, keywords),) = calls
    assert isinstance(module, torch.fx.GraphModule)
    assert len(module.graph.find_nodes(op="placeholder")) == len(examples) == 3
    assert keywords == {"options": {"speed": 1}}


def test_each_backend_has_its_own_entries_and_sees_no_empty_graph():
    first, second = CountingBackend(), CountingBackend()
    for backend in (first, second, first):
        cdynamo.compile(shift, backend=backend)(X)
        assert cdynamo.compile(lambda x: x.shape, backend=backend)(X) == (3,)
    assert (first.graphs, first.runs, second.graphs, second.runs) == (1, 2, 1, 1)


def test_unknown_backend_is_refused_with_a_suggestion():
    with pytest.raises(cdynamo.exc.InvalidBackend, match="Did you mean 'native'"):
        cdynamo.compile(shift, backend="nativ")


def test_failing_backend_changes_no_state():
    def backend(module, examples):
        random.random()
        torch.rand(1)
        torch.set_grad_enabled(False)
        raise KeyError("inner")

    before = random.getstate(), torch.get_rng_state().tolist(), True
    with pytest.raises(cdynamo.exc.BackendCompilerFailed) as caught:
        cdynamo.compile(shift, backend=backend)(X)
    assert isinstance(caught.value.inner_exception, KeyError)
    assert (random.getstate(), torch.get_rng_state().tolist(), torch.is_grad_enabled()) == before


def test_backend_that_runs_its_graph_leaves_the_inputs_alone():
    def backend(module, examples):
        module(*examples)
        return module

    x = torch.zeros(1)
    cdynamo.compile(lambda x: x.add_(1), backend=backend)(x)
    assert x.item() == 1


@pytest.mark.parametrize("compiled", [None, lambda x: None, lambda x: (), lambda x: (x, x)])
def test_backend_that_breaks_its_contract_is_an_error(compiled):
    with pytest.raises((RuntimeError, TypeError)):
        cdynamo.compile(shift, backend=lambda module, examples: compiled)(X)


def test_callbacks_bracket_each_compilation_in_order():
    events = []
    cdynamo.on_compile_start(lambda args: events.append(args))
    cdynamo.on_compile_start(lambda: events.append("second"))
    cdynamo.on_compile_end(lambda args: events.append(f"end {args.compile_id}"))
    compiled = cdynamo.compile(shift)
    for x in (X, X, X.double()):
        compiled(x)
    first, second = (CallbackArgs(CallbackTrigger.DYNAMO, name) for name in ("0/0", "0/1"))
    assert events == [first, "second", "end 0/0", second, "second", "end 0/1"]
    cdynamo.reset()
    assert cdynamo.callback_handler.start_callbacks == cdynamo.callback_handler.end_callbacks == []


def test_end_callbacks_run_after_a_start_callback_fails():
    events = []

    @cdynamo.on_compile_start
    def fails(args):
        raise TypeError("from the callback")

    cdynamo.on_compile_end(lambda: events.append("end"))
    with pytest.raises(TypeError, match="from the callback"):
        cdynamo.compile(shift)(X)
    cdynamo.callback_handler.remove_start_callback(fails)
    assert_close(cdynamo.compile(shift)(X), X + 1)
    assert events == ["end", "end"]
    with pytest.raises(ValueError, match="not a registered"):
        cdynamo.callback_handler.remove_start_callback(fails)


def test_nested_compilations_share_one_pair_of_callbacks():
    events, handler = [], CompilationCallbackHandler()
    handler.register_start_callback(lambda args: events.append(args.compile_id))
    handler.register_end_callback(lambda: events.append("end"))
    with handler.install_callbacks(CallbackTrigger.DYNAMO, "outer"):
        with handler.install_callbacks(CallbackTrigger.LAZY_BACKWARD, "inner"), pytest.raises(AssertionError):
            handler.clear()
        assert events == ["outer"]
    assert events == ["outer", "end"]


@pytest.mark.parametrize("meddle", [cdynamo.reset, lambda: cdynamo.compile(torch.sin)(X)], ids=["reset", "compile"])
def test_backend_may_call_the_compiler(meddle):
    def backend(module, examples):
        meddle()
        return module

    assert_close(cdynamo.compile(shift, backend=backend)(X), X + 1)


@pytest.mark.parametrize(("topic", "text"), [("guards", "by == 1"), ("graph", "1 generated kernel")])
def test_logs(topic, text, caplog):
    with caplog.at_level(logging.INFO, f"cdynamo.{topic}"):
        cdynamo.compile(shift)(X)
    (message,) = caplog.messages
    assert message.startswith("[0/0] shift")
    assert text in message


def test_modules_pickled_by_the_first_release_still_load():
    modules = torch.load(pathlib.Path(__file__).with_name("api_samples") / "modules_0.1.0.pt", weights_only=False)
    assert [module(torch.ones(3)).item() for module in modules] == [7, 7]
    assert len(cdynamo.cache_entries(torch.nn.Linear.forward)) == 2  # One for each backend.
