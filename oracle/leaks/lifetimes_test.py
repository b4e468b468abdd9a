"""What the user drops is freed, with no `reset()`."""

import functools
import gc
import weakref

import pytest
import torch

import cdynamo
from cdynamo.callback import CompilationCallbackHandler

X = torch.arange(4.0)

# Each defines a class `C`, and `f(x, c)` for a value `c`.
SOURCES = {
    "slot": """
class C:
    __slots__ = ("step", "__weakref__")
c = C()
c.step = 2
def f(x, c):
    c.step = 3
    return x + c.step
""",
    "instance dict": """
class C: pass
c = C()
def f(x, c):
    vars(c)["step"] = 3
    return x + c.__dict__["step"]
""",
    "descriptors": """
import functools
class C:
    @property
    def a(self): return super().__class__ is None
    @classmethod
    def b(cls): return 2
    @staticmethod
    def c(): return 3
    @functools.cached_property
    def d(self): return 4
c = C()
def f(x, c): return x + c.a + c.b() + c.c() + c.d
""",
    "enum": """
import enum
class C(enum.Enum):
    ONE = 1
    TWO = 2
c = C.ONE
def f(x, c): return (x + c.value if c is C.ONE else x), C.TWO
""",
    "enum key": """
import enum
class C(enum.Enum):
    ONE = 1
c = {C.ONE: 5}
def f(x, c): return [x + c[key] for key in c]
""",
    "instance": """
class C:
    def __init__(self, value): self.value = value
c = None
def f(x, c): return C(x + 1)
""",
    "instance with slots": """
import dataclasses
@dataclasses.dataclass(slots=True)
class C:
    value: object
c = None
def f(x, c): return C(x + 1)
""",
    "named tuple": """
import collections
C = collections.namedtuple("C", "a b")
c = C(1, 2)
def f(x, c): return C(x + c.a, c.b)
""",
    "class as result": """
class C: pass
c = C()
def f(x, c): return x + 1, type(c), isinstance(c, C)
""",
    "closure as result": """
class C: pass
c = C()
def f(x, c): return x + 1, lambda: c
""",
    "across a break": """
import cdynamo
class C:
    def step(self): return 1
c = C()
def f(x, c):
    made, method = C(), c.step
    cdynamo.graph_break()
    return x + method() + made.step()
""",
}


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    gc.freeze()  # Each collection would otherwise walk all of PyTorch.
    yield
    gc.unfreeze()
    cdynamo.reset()


def collect():
    while gc.collect():
        pass


@pytest.mark.parametrize("name", SOURCES)
def test_a_class_is_freed_with_the_code_that_uses_it(name):
    scope = {"__name__": __name__}
    exec(SOURCES[name], scope)
    scope["C"].user = [scope["f"]]  # As a method's globals would, it leads to the code that owns the entry.
    compiled = cdynamo.compile(scope["f"], backend="eager", fullgraph=name != "across a break")
    for _ in range(3):
        compiled(X, scope["c"])
        collect()
    entries = len(cdynamo.cache_entries(scope["f"]))
    with cdynamo.set_stance("fail_on_recompile"):
        compiled(X, scope["c"])
    assert entries > 0
    references = [weakref.ref(scope["C"]), weakref.ref(scope["f"].__code__)]
    del scope, compiled
    collect()
    assert [reference() for reference in references] == [None, None]


def test_entries_of_freed_classes_make_room():
    def f(x, options):
        return x + options.step

    compiled = cdynamo.compile(f, backend="eager", fullgraph=True, recompile_limit=2)
    for step in range(0, 10, 2):
        pair = [type("Options", (), {"step": step + i})() for i in range(2)]
        assert [compiled(X, options)[0].item() for options in pair] == [step, step + 1]
        assert len(cdynamo.cache_entries(f)) == 2
        del pair
        collect()


def test_a_class_lets_go_of_what_a_dropped_entry_expected():
    class Options:
        @property
        def step(self):
            return 1

    cdynamo.compile(lambda x, options: x + options.step, backend="eager", fullgraph=True)(X, Options())
    reference = weakref.ref(Options.step.fget)
    del Options.step
    cdynamo.reset()
    collect()
    assert reference() is None


def test_a_class_outlives_the_call_that_drops_it():
    scope = {"collect": collect}
    exec(
        """
class C: pass
class Trigger:
    def __del__(self): collect()
trigger = Trigger()
def f(x):
    global C, trigger
    kind = C
    C = trigger = None
    return x + 1, kind
""",
        scope,
    )
    assert cdynamo.compile(scope["f"], backend="eager")(X)[1].__name__ == "C"


def test_a_callback_handler_in_a_cycle_is_freed():
    def make():
        handler = CompilationCallbackHandler()
        handler.register_start_callback(functools.partial(id, handler))
        return weakref.ref(handler)

    reference = make()
    collect()
    assert reference() is None


@pytest.mark.parametrize("through", ["attribute", "backend", "options"])
def test_a_compiled_function_in_a_cycle_is_freed(through):
    def make():
        def backend(graph_module, examples, options=None):
            return graph_module

        holder = torch.nn.Identity()
        compiled = cdynamo.compile(lambda x: x, backend=backend, options={"holder": holder})
        {"attribute": compiled, "backend": backend, "options": holder}[through].cycle = compiled
        return weakref.ref(compiled)

    reference = make()
    collect()
    assert reference() is None
