"""Runs functions a piece at a time, and compares everything they do with an ordinary call."""

import contextlib
import functools
import inspect
import itertools
import sys
import traceback
import types
from typing import NamedTuple

import bytecode_module
import pytest

from bytecode.testing.code_objects import parts


class Stepped(NamedTuple):
    index: int
    values: list


def slot_names(code):
    return [*code.co_varnames, *(name for name in code.co_cellvars if name not in code.co_varnames), *code.co_freevars]


def index_of(function, opname):
    names = [text.split()[0] for text, *_ in bytecode_module.decode(parts(function.__code__))]
    return names.index(opname)


def real_constant(added):
    if isinstance(added, list):
        return tuple(added)
    return {"factory": Stepped, "binder": bind}.get(added, added)


def bind(*arguments):
    return types.MethodType(*reversed(arguments)) if len(arguments) == 2 else arguments[0]


def make(function, point, *, step=False):
    """Returns the continuation as a function, and its successors by index."""
    code = function.__code__
    fields, constants, successors = bytecode_module.make_continuation(parts(code), point, step)
    names = tuple(fields.pop("co_varnames"))
    constants = (*code.co_consts, *map(real_constant, constants))
    new_code = code.replace(co_varnames=names, co_nlocals=len(names), co_consts=constants, **fields)
    continuation = types.FunctionType(new_code, function.__globals__, closure=function.__closure__)
    return continuation, {successor[0]: successor for successor in successors}


def entry_state(function, args):
    code = function.__code__
    call = inspect.signature(function).bind(*args)
    call.apply_defaults()
    bound = dict(call.arguments)
    for name in code.co_cellvars:
        bound[name] = types.CellType(bound[name]) if name in bound else types.CellType()
    names = slot_names(code)
    point = (index_of(function, "RESUME"), [name not in bound for name in names], [])
    return point, [bound[name] for name in names if name in bound]


class Driver:
    """Runs `steps` instructions of a function one by one, and the rest in a continuation."""

    def __init__(self, function, steps):
        self.function, self.steps, self.continued = function, steps, False

    def __call__(self, *args):
        point, values = entry_state(self.function, args)
        for _ in range(self.steps):
            step, successors = make(self.function, point, step=True)
            result = step(values)
            assert values == []
            if not isinstance(result, Stepped):
                return result
            point, values = successors[result.index], result.values
        self.continued = True
        return make(self.function, point)[0](values)


def observe(call, function, make_args):
    log = []
    try:
        outcome = call(*make_args(log))
    except Exception as error:
        frames = [
            entry for entry in traceback.walk_tb(error.__traceback__) if entry[0].f_code.co_name == function.__name__
        ]
        outcome = repr(error), repr(error.__context__), [line for _, line in frames]
    return outcome, log, sys.exception()


class Recorder:
    def __init__(self, log, swallow=False):
        self.log, self.swallow = log, swallow

    def __enter__(self):
        self.log.append("enter")
        return self

    def __exit__(self, kind, error, trace):
        self.log.append(("exit", kind, trace and trace.tb_lineno))
        return self.swallow

    def __del__(self):
        self.log.append("finalised")


def calls(log, *rest, scale=2, **options):
    log.append(sorted([3, 1, 2], key=lambda x: -x * scale))
    first, *middle, last = max(*[range(4), range(2)], **{"key": len})
    return "-".join(map(str, middle)).upper(), f"{first:>{last}}", rest, options


def loops(log):
    for i in range(3):
        for j in (k for k in (1, 2)):
            if i == j:
                break
            log.append(i < j <= 2 or None)
        else:
            continue
    while i:
        i -= 1
    return i


def comprehensions(log):
    x = "outer"
    log.append([x + 1 for x in range(2)])
    log.append([f() for f in [lambda: y for y in range(2)]])  # noqa: B023
    with contextlib.suppress(ZeroDivisionError):
        log.append({z: 1 / z for z in (1, 0)})
    return x, sorted(locals())


def handlers(log):
    try:
        try:
            log.append(1 / 0)
        except KeyError:
            log.append("wrong handler")
        except ZeroDivisionError as error:
            log.append((repr(error), repr(sys.exception())))
            raise
        finally:
            log.append("finally")
    except ArithmeticError:
        return repr(sys.exception())


def escapes(log):
    try:
        log.append({}["key"])
    except KeyError:
        int("text")
    finally:
        log.append("finally")


def exception_groups(log):
    try:
        raise ExceptionGroup("group", [KeyError(), ValueError()])
    except* KeyError as group:
        log.append(repr(group))


def context_managers(log):
    with contextlib.nullcontext(1) as one, contextlib.suppress(IndexError):
        log.append([][one])
    with contextlib.nullcontext():
        return one


def finalisers(log):
    first = Recorder(log)
    log.append("made")
    del first
    log.append(Recorder(log).swallow)
    with Recorder(log):
        log.append("inside")
    log.append("after")


def unbound(log):
    if not log:
        value = 1
        del value
    return value


def patterns(log):
    for subject in ([1, 2], {"key": 3}, 4.0):
        match subject:
            case [_, x] | {"key": x} | float(real=x):
                log.append(x)


def make_closure():
    count = 0

    def closure(log):
        nonlocal count
        count = 1
        local = count + 1
        log.append((lambda: (log is not None, local, count))())
        return {name: value for name, value in locals().items() if name != "log"}

    return closure


class Base:
    def name(self):
        return "base"


class Derived(Base):
    def name(self):
        bare = super()
        return super().name(), bare.name()

    def captures_self(self):
        bare = super()
        return bare.name(), (lambda: type(self))()


def no_parameters():
    value = [1]
    return sorted(locals()), (lambda: value)()


def no_variables():
    return locals()


def large():
    namespace = {}
    body = "".join(f"        v{i} = {i}\n" for i in range(260))
    exec(f"def large():\n    try:\n{body}        v259 / v0\n    finally:\n        v1 += v258", namespace)
    return namespace["large"]


LOGGING = [calls, loops, comprehensions, handlers, escapes, exception_groups, context_managers, finalisers, unbound]
CASES = [
    *((function, lambda log: [log]) for function in [*LOGGING, patterns, make_closure()]),
    *((function, lambda log: [Derived()]) for function in [Derived.name, Derived.captures_self]),
    *((function, lambda log: []) for function in [no_parameters, no_variables]),
]


@pytest.mark.parametrize(("function", "make_args"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_continuing_after_any_number_of_steps_changes_nothing(function, make_args):
    expected = observe(function, function, make_args)
    for steps in itertools.count():
        driver = Driver(function, steps)
        assert observe(driver, function, make_args) == expected, f"after {steps} steps"
        if not driver.continued:
            break
    assert steps > 2


@pytest.mark.parametrize("steps", [0, 515, 525, 530, 1000])
def test_operands_above_one_byte(steps):
    function = large()
    run = functools.partial(observe, function=function, make_args=lambda log: [])
    assert run(Driver(function, steps)) == run(function)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="a lasti cannot be carried over")
def test_reraising_restores_the_line_that_raised():
    def function(frames):
        with contextlib.nullcontext():
            raise KeyError

    def last_line(call):
        lines = []

        def profile(frame, event, _):
            if event == "return" and frame.f_code.co_name == "function":
                lines.append(frame.f_lineno)

        sys.setprofile(profile)
        try:
            with pytest.raises(KeyError):
                call([])
        finally:
            sys.setprofile(None)
        return lines[-1]

    assert {last_line(Driver(function, steps)) for steps in range(25)} == {last_line(function)}


def test_a_dropped_variable_is_unbound():
    def function(kept, dropped):
        return kept + dropped

    with pytest.raises(UnboundLocalError, match="dropped"):
        make(function, (0, [False, True], []))[0]([1])


def test_a_state_of_the_wrong_length_raises():
    with pytest.raises(ValueError, match="values to unpack"):
        make(unbound, (0, [False, True], []))[0]([1, 2])


def test_a_method_and_its_self_can_be_passed():
    def function(text):
        return text.upper()

    assert make(function, (index_of(function, "CALL"), [True], [False, False]))[0]([str.upper, "a"]) == "A"


def test_impossible_points_are_refused():
    def function(captured):
        for _ in captured:
            print(lambda: captured)

    call = index_of(function, "CALL")
    for point, message in [
        ((0, [False, True], []), "not in the function's body"),
        ((999, [False, True], []), "not in the function's body"),
        ((1, [False], []), "has 2 slots"),
        ((1, [True, True], []), "needs the cell of `captured`"),
        *(
            [((index_of(function, "END_FOR"), [False, False], []), "unreachable")]
            if sys.version_info >= (3, 12)
            else []
        ),
        ((call, [False, False], []), "stack of depth 4"),
        ((call, [False, False], [False, False, False, False]), "needs NULL in stack entry [12]"),
        ((call, [False, False], [True, True, True, False]), "needs an object in stack entry 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            make(function, point)


def test_only_plain_functions_can_be_continued():
    with pytest.raises(NotImplementedError, match="generator"):
        make(lambda: (yield), (2, [], []))
    with pytest.raises(NotImplementedError, match="module"):
        make(types.FunctionType(compile("1", "module", "eval"), {}), (0, [], []))
