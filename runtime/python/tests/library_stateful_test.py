"""The standard modules that hold state outside the program: random numbers, warnings, logs and weak references."""

import contextvars
import logging
import os
import random
import sys
import threading
import warnings
import weakref

import torch

from runtime.python.tests.testing.compare import outcome, program, traced


class Node:
    def __init__(self, value=None):
        self.value = value


@traced()
def test_random_functions(x):
    order = [0, 1, 2]
    random.shuffle(order)
    return x * random.random() + random.uniform(1, 2) * random.gauss(0, 1), random.choice("ab"), sorted(order)


@program(max_graphs=2)
def test_random_numbers_differ_on_each_call(compile):
    f = compile(lambda x: x * random.random() + random.randint(0, 1000))
    return [f(torch.ones(2)) for _ in range(12)]


@program(max_graphs=3)
def test_branch_on_a_random_number(compile):
    f = compile(lambda x: x.sin() if random.random() < 0.5 else x.cos(), fullgraph=False)
    return [f(torch.ones(2)) for _ in range(20)]


@traced()
def test_random_seeded_inside(x):
    random.seed(3)
    return x * random.random() * random.Random(4).random()


@program()
def test_warning_is_issued_on_each_call_from_the_users_line(compile):
    def helper():
        warnings.warn("from the caller", DeprecationWarning, stacklevel=2)

    @compile
    def f(x):
        warnings.warn(f"shape {tuple(x.shape)}", stacklevel=1)
        helper()
        return x + 1

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = f(torch.ones(2)), f(torch.ones(2))
    return results, [(w.category, str(w.message), w.filename, w.lineno) for w in caught]


@program(fullgraph=False)
def test_warning_as_an_error_stops_the_function(compile):
    @compile
    def f(x):
        x.add_(1)
        warnings.warn("stop", stacklevel=1)
        x.add_(10)

    x, results = torch.zeros(2), []
    for action in ("ignore", "error"):
        with warnings.catch_warnings(action=action):
            results.append(outcome(f, x))
    return results, x


@program(fullgraph=False)
def test_warnings_caught_inside(compile):
    @compile
    def f(x):
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.warn("inside", stacklevel=1)
            y = x + 1
        return y, [str(w.message) for w in caught]

    return f(torch.ones(2)), f(torch.ones(2))


class Collecting(logging.Handler):
    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, record):
        self.seen.append((record.levelname, record.getMessage(), record.funcName, record.lineno))


@program()
def test_logging_follows_the_level(compile):
    logger, handler = logging.Logger("model"), Collecting()
    logger.addHandler(handler)

    @compile
    def f(x):
        logger.debug("detail")
        logger.warning("shape %s", tuple(x.shape))
        return x + logger.isEnabledFor(logging.DEBUG)

    results = []
    for level in (logging.ERROR, logging.WARNING, logging.DEBUG, logging.DEBUG):
        logger.setLevel(level)
        logger._cache.clear()  # A logger that no manager holds is not told of its new level.
        results.append(f(torch.ones(2)))
    return results, handler.seen


@program(fullgraph=False)
def test_logging_shows_values_as_they_were(compile):
    logger, handler = logging.Logger("model"), Collecting()
    logger.addHandler(handler)

    @compile
    def f(x):
        y, row = x + 1, [1]
        logger.warning("%s %s", y, row)
        row.append(2)
        return y.mul_(2)

    return f(torch.ones(2)), handler.seen


@traced()
def test_quiet_logger_fetched_inside(x):
    logging.getLogger("quiet.model").debug("shape %s", x.shape)
    return x + 1


@program()
def test_weak_reference_dies(compile):
    holder = [Node(2)]
    reference = weakref.ref(holder[0])
    f = compile(lambda x: x + 1 if (node := reference()) is None else x * node.value)
    return f(torch.ones(2)), holder.clear(), f(torch.ones(2))


@program()
def test_weak_containers(compile):
    node = Node(2)
    by_key, by_value = weakref.WeakKeyDictionary({node: 3}), weakref.WeakValueDictionary(a=node)
    return compile(lambda x: x * by_key[node] + by_value["a"].value)(torch.ones(2))


@program(fullgraph=False)
def test_weak_proxy(compile):
    node = Node(2)
    proxy = weakref.proxy(node)
    return compile(lambda x: x * proxy.value)(torch.ones(2))


@program()
def test_weak_reference_made_inside(compile):
    @compile
    def f(x):
        node = Node(x + 1)
        return node, weakref.ref(node), weakref.ref(node)().value * 2

    node, reference, y = f(torch.ones(2))
    return reference() is node, y


@traced(fullgraph=False)
def test_weak_reference_to_an_object_that_died_inside(x):
    log, node = [], Node()
    reference = weakref.ref(node, lambda _: log.append("died"))
    x = x + 1
    del node
    log.append("after")
    return x, reference() is None, log


@program()
def test_context_variables_and_thread_locals(compile):
    variable, local = contextvars.ContextVar("scale", default=2), threading.local()

    @compile
    def f(x):
        token = variable.set(variable.get() + 1)
        local.last = y = x * variable.get() + getattr(local, "shift", 0)
        variable.reset(token)
        return y

    first = f(torch.ones(2))
    variable.set(5)
    local.shift = 1
    return first, f(torch.ones(2)), variable.get(), local.last


@program()
def test_environment_and_interpreter_facts(compile):
    f = compile(lambda x: x * int(os.environ.get("MODEL_SCALE", "2")) + (sys.version_info >= (3, 12)))
    first = f(torch.ones(2))
    os.environ["MODEL_SCALE"] = "3"
    try:
        return first, f(torch.ones(2))
    finally:
        del os.environ["MODEL_SCALE"]
