"""Raising and handling exceptions, exception groups, `with`, generators and coroutines."""

import asyncio
import sys

import torch

from runtime.python.tests.testing.compare import outcome, program, traced


class Problem(Exception):
    def __init__(self, code, *, detail=None):
        super().__init__(f"problem {code}")
        self.detail = detail


class Manager:
    def __init__(self, log, name, swallow=False, fail_in=None):
        self.log, self.name, self.swallow, self.fail_in = log, name, swallow, fail_in

    def __enter__(self):
        self.log.append(("enter", self.name))
        if self.fail_in == "enter":
            raise Problem(1)
        return self

    def __exit__(self, kind, error, traceback):
        self.log.append(("exit", self.name, kind, traceback is None))
        if self.fail_in == "exit":
            raise Problem(2)
        return self.swallow


@traced()
def test_finally_overrides_return_and_exception(x):
    def overrides():
        try:
            raise Problem(0)
        finally:
            return x + 1  # noqa: B012

    def keeps(row):
        try:
            return row[0]
        finally:
            row[0] = "changed"

    return overrides(), keeps([x * 2])


@traced()
def test_context_and_cause(x):
    facts = []
    for cause in ("implicit", None, KeyError):
        try:
            try:
                [][0]
            except IndexError:
                if cause == "implicit":
                    raise Problem(1, detail=x + 1)  # noqa: B904
                raise Problem(2) from cause
        except Problem as error:
            facts.append((repr(error.__context__), repr(error.__cause__), error.__suppress_context__, error.detail))
    return facts


@traced()
def test_bare_raise_and_the_current_exception(x):
    def again():
        raise

    facts = [sys.exception()]
    try:
        try:
            raise ValueError("outer")
        except ValueError:
            try:
                raise KeyError
            except KeyError:
                facts.append(sys.exc_info()[0])
            again()
    except ValueError as error:
        error.add_note("noted")
        facts += [str(error), error.__notes__, error is sys.exception()]
    return x + 1, facts, sys.exc_info()


@traced()
def test_errors_of_builtins_are_caught(x):
    facts = []
    for action in (
        lambda: 1 / 0,
        lambda: int("z"),
        lambda: {}[1, 2],
        lambda: None.size,
        lambda: next(iter([])),
        lambda: 2.0**9999,
        lambda: b"\xff".decode(),
        lambda: x.nothing,
        lambda: x + "text",
        lambda: x.shape[4],
    ):
        try:
            action()
        except Exception as error:
            facts.append((type(error), str(error)))
    return x + 1, facts


@traced()
def test_exceptions_outside_the_exception_class(x):
    facts = []
    for kind in (KeyboardInterrupt, SystemExit, GeneratorExit, RecursionError, MemoryError):
        try:
            raise kind(3)
        except BaseException as error:
            facts.append((type(error), isinstance(error, Exception)))
    return x + 1, facts


@traced()
def test_attributes_of_builtin_exceptions(x):
    missing = OSError(2, "gone", "file")
    return x + 1, type(missing), missing.filename, str(missing), StopIteration(4).value, str(KeyError("k"))


@program()
def test_exception_made_and_returned(compile):
    missing, problem, name = compile(
        lambda x: (OSError(2, "gone", "file"), Problem(3, detail=x + 1), ImportError("no", name="m"))
    )(torch.ones(2))
    return missing, missing.filename, str(missing), problem, name.name


@traced()
def test_caught_exception_is_returned(x):
    try:
        raise Problem(3, detail=x + 1)
    except Problem as error:
        return error


@program(fullgraph=False)
def test_caught_exception_keeps_its_traceback(compile):
    @compile
    def f(x):
        x = x + 1
        try:
            raise Problem(3)
        except Problem as error:
            return x, error, error.__traceback__.tb_lineno

    x, error, line = f(torch.ones(2))
    return x, error, line, error.__traceback__.tb_frame.f_code.co_name


@program(fullgraph=False)
def test_given_exception_is_read_raised_and_caught(compile):
    @compile
    def f(x, error):
        try:
            raise error
        except ValueError as caught:
            return x + 1, caught is error, caught.args

    return f(torch.ones(2), ValueError("a")), f(torch.ones(2), ValueError("b"))


@program()
def test_called_while_an_exception_is_handled(compile):
    @compile
    def f(x):
        try:
            raise Problem(1)
        except Problem:
            return x + 1

    try:
        raise KeyError("outer")
    except KeyError:
        return f(torch.ones(2)), sys.exception()


@program(fullgraph=False)
def test_sees_the_exception_that_its_caller_handles(compile):
    @compile
    def f(x):
        x = x + 1
        try:
            raise Problem(1)
        except Problem as error:
            context = error.__context__
        return x, repr(sys.exception()), repr(context)

    results = [f(torch.ones(2))]
    try:
        raise KeyError("outer")
    except KeyError:
        results.append(f(torch.ones(2)))
    return results, f(torch.ones(2))


@traced()
def test_except_star_splits_a_group(x):
    facts = []
    try:
        try:
            raise ExceptionGroup("all", [ValueError(1), ExceptionGroup("inner", [KeyError(2), Problem(3)])])
        except* ValueError as group:
            facts.append(repr(group))
            x = x + len(group.exceptions)
        except* LookupError as group:
            facts.append(repr(group))
    except ExceptionGroup as rest:
        facts.append(repr(rest))
    return x, facts


@traced()
def test_except_star_wraps_and_reraises(x):
    try:
        try:
            raise Problem(1)
        except* Problem as group:
            wrapped = repr(group)
            raise KeyError("new") from None
    except KeyError as error:
        return x + 1, wrapped, repr(error)


@traced()
def test_group_methods(x):
    group = BaseExceptionGroup("g", [ValueError(1), Problem(2)])
    matched, rest = group.split(Problem)
    return x + 1, type(group), matched, rest, group.subgroup(lambda e: isinstance(e, KeyError)), group.message


@traced()
def test_with_unwinds_in_order(x):
    log = []
    for fail_in in ("enter", "exit", None):
        with Manager(log, "outer", swallow=True), Manager(log, "inner", fail_in=fail_in) as inner:
            x = x + 1
            if inner.fail_in is None:
                break
    return x, log


@traced()
def test_with_on_something_else(x):
    try:
        with [x]:
            return None
    except TypeError as error:
        return x + 1, str(error)


def echo(log):
    received = None
    try:
        while True:
            try:
                received = yield received
            except Problem as error:
                received = str(error)
            except KeyError:
                return "stopped"
    finally:
        log.append("cleaned")


@traced()
def test_generator_throw_and_return_value(x):
    log = []
    source = echo(log)
    facts = [next(source), source.send(x + 1), source.throw(Problem(1))]
    try:
        source.throw(KeyError)
    except StopIteration as stop:
        facts.append(stop.value)
    return facts, log, list(source)


@traced()
def test_yield_from_forwards_throw_and_close(x):
    def outer(log):
        try:
            log.append((yield from echo(log)))
            yield from [x + 1]
            yield from echo(log)
        finally:
            log.append("outer")

    log = []
    source = outer(log)
    facts = [next(source), source.throw(Problem(1)), source.throw(KeyError()), next(source)]
    source.close()
    return facts, log


@traced()
def test_generator_misuse(x):
    def leaks():
        yield next(iter(()))

    def stubborn():
        try:
            yield
        except GeneratorExit:
            yield

    def reenters():
        yield next(running)

    running, messages, started = reenters(), [], stubborn()
    next(started)
    for action in (lambda: list(leaks()), started.close, lambda: next(running), lambda: leaks().send(1)):
        try:
            action()
        except (RuntimeError, ValueError, TypeError) as error:
            messages.append((str(error), repr(error.__cause__)))
    return x + 1, messages, list(started)


@traced()
def test_generator_has_its_own_current_exception(x):
    def holds():
        try:
            raise KeyError
        except KeyError:
            yield sys.exc_info()[0]
            yield sys.exc_info()[0]
        yield sys.exc_info()[0]

    source = holds()
    facts = [next(source), sys.exc_info()[0]]
    try:
        raise ValueError
    except ValueError:
        facts += source
    return x + 1, facts


@traced()
def test_recursive_generator_left_unfinished(x):
    def leaves(tree):
        if isinstance(tree, list):
            for child in tree:
                yield from leaves(child)
        else:
            yield tree

    first, second, *_ = leaves([[x, [x + 1]], 2])
    return first * second, any(leaf is x for leaf in leaves([1, [x], 2])), next(leaves([[3]]))


@traced()
def test_abandoned_generator_cleans_up_at_once(x):
    def guarded(log):
        try:
            yield from (1, 2, 3)
        finally:
            log.append("cleaned")

    log = []
    for item in guarded(log):
        x = x + item
        break
    log.append("after")
    return x, log


@program(fullgraph=False)
def test_started_generator_is_returned(compile):
    @compile
    def f(x):
        source = (x * k for k in range(3))
        return next(source) + x.sin(), source

    first, rest = f(torch.ones(2))
    return first, list(rest)


@program(fullgraph=False)
def test_given_generator_is_advanced(compile):
    f, source = compile(lambda source, x: x.sin() * next(source) + 1), (k for k in range(5))
    return f(source, torch.ones(2)), f(source, torch.ones(2)), list(source)


@program(fullgraph=False, min_ops=0)
def test_generator_function_is_compiled(compile):
    @compile
    def f(x):
        yield x + 1
        yield (yield x * 2)

    source = f(torch.ones(2))
    return next(source), next(source), source.send(3), outcome(next, source)


async def double(x):
    return x * 2


class Session:
    async def __aenter__(self):
        return 3

    async def __aexit__(self, *error):
        return False


async def stream(x):
    for k in range(2):
        yield await double(x + k)


async def gather(x):
    async with Session() as scale:
        return [item * scale async for item in stream(x)]


@traced()
def test_coroutines_driven_by_hand(x):
    async def scaled():
        async with Session() as scale:
            return await double(x) * scale

    try:
        scaled().send(None)
    except StopIteration as stop:
        return stop.value


@traced(fullgraph=False)
def test_asynchronous_generator_driven_by_hand(x):
    try:
        gather(x + 1).send(None)
    except StopIteration as stop:
        return stop.value


@program(fullgraph=False, min_ops=0)
def test_coroutine_function_is_compiled(compile):
    return asyncio.run(compile(gather)(torch.ones(2)))


class Unknown(KeyError, AttributeError):
    pass


@traced()
def test_exception_with_two_builtin_bases(x):
    try:
        raise Unknown("a")
    except AttributeError as error:
        return x + 1, str(error), isinstance(error, LookupError)
