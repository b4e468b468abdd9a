"""Changes to objects outside the compiled code, and new objects that leave it."""

import collections
import dataclasses
import functools
import heapq
import itertools
import random
import re
import types

import pytest
import torch
from torch import nn

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend, check, outcome, program, traced


class Node:
    def __init__(self, value=None):
        self.value = value


@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    name: str
    weight: object = dataclasses.field(default=None, compare=False)


@program()
def test_swaps_read_the_old_state(compile):
    @compile
    def f(a, b, row, x):
        a.value, b.value, row[0], row[1] = b.value, row[0], row[1], a.value
        a.other, a.value.other = a.value, x + 1

    a, b, row = Node(Node(1)), Node(Node(2)), [Node(3), Node(4)]
    return f(a, b, row, torch.ones(2)), f(a, b, row, torch.zeros(2)), a, b, row


@program()
def test_detached_object_is_still_written(compile):
    @compile
    def f(root, x):
        child, root.value = root.value, Node()
        child.value = x + 1

    child = Node()
    root = Node(child)
    return f(root, torch.ones(2)), root, child


@program()
def test_sorting_and_heap_operations(compile):
    @compile
    def f(nodes, heap, x):
        nodes.sort(key=lambda node: -node.value)
        heapq.heappush(heap, (0, x + 1))
        return heapq.heappop(heap)

    nodes, heap = [Node(1), Node(3), Node(2)], [(1, None), (2, None)]
    return list(nodes), f(nodes, heap, torch.ones(2)), nodes, heap


@program()
def test_defaultdict_read_inserts_and_factory_is_set(compile):
    @compile
    def f(groups, x):
        groups["a"].append(x + 1)
        return groups["b"]

    @compile(fullgraph=False)
    def freeze(groups):
        groups.default_factory = None

    groups = collections.defaultdict(list)
    return f(groups, torch.ones(2)), f(groups, torch.ones(2)), freeze(groups), groups


@program()
def test_callers_loop_survives_a_write_to_its_container(compile):
    @compile
    def double(container, key, x):
        container[key] = x * len(list(container))

    table, ordered, row = {"a": 1, "b": 2}, collections.OrderedDict(a=1, b=2), [1, 2]
    for container, keys in ((table, table), (ordered, ordered), (row, (k for k, _ in enumerate(row)))):
        for key in keys:
            double(container, key, torch.ones(2))
    return table, ordered, row


@program()
def test_callers_loop_survives_a_write_to_its_deque(compile):
    @compile
    def double(window, k, x):
        window[k] = x * 2

    window = collections.deque([1, 2])
    return outcome(lambda: [double(window, k, torch.ones(2)) for k, _ in enumerate(window)]), window


@program()
def test_globals_created_deleted_and_written_through_the_dict(compile):
    @compile
    def f(x):
        global MADE, DOOMED
        MADE = x + 1
        globals()["BY_NAME"] = MADE * DOOMED
        del DOOMED

    globals()["DOOMED"] = 2
    f(torch.ones(2))
    return globals().pop("MADE"), globals().pop("BY_NAME"), "DOOMED" in globals()


@program()
def test_attributes_of_modules_classes_functions_and_tensors(compile):
    def helper(k=1):
        return k

    class Counted:
        doomed = 1

    @compile
    def f(x, instance):
        module.last = helper.last = Counted.last = y = x + 1
        x.note, y.note = "input", "result"
        helper.__defaults__ = (5,)
        del Counted.doomed
        return instance.last * helper(), hasattr(instance, "doomed")

    module, x = types.ModuleType("written"), torch.ones(2)
    return f(x, Counted()), x, module.last, helper, Counted.last, hasattr(Counted, "doomed")


@program()
def test_special_method_set_on_a_class(compile):
    class Thing:
        pass

    @compile
    def f(x, thing):
        Thing.__len__ = lambda self: 3
        return x * len(thing)

    return f(torch.ones(2), Thing()), len(Thing())


@program()
def test_temporary_patch_is_undone(compile):
    class Block(nn.Module):
        def forward(self, x):
            return x.sin() * (2 if self.training else 3)

    @compile
    def f(block, x):
        block.eval()
        block.forward = torch.cos
        patched = block(x)
        del block.forward
        return patched + block(x), block.train()(x)

    block = Block()
    return f(block, torch.ones(2)), f(block, torch.ones(2)), block


@program()
def test_outer_cell_deleted(compile):
    value = 2

    @compile
    def f(x):
        nonlocal value
        y = x * value
        del value
        return y

    return f(torch.ones(2)), outcome(f, torch.ones(2)), outcome(lambda: value)


@program()
def test_module_gains_members(compile):
    @compile
    def f(module, x):
        module.register_buffer("cache", x * 2, persistent=False)
        module.act = nn.Tanh()
        del module.bias
        return module.act(module.cache)

    module = nn.Linear(2, 2)
    return f(module, torch.ones(2)), module


@traced()
def test_new_objects_of_many_kinds(x):
    y = x + 1
    key = Key("k", y)
    return (
        {key: [key], (key, 1): frozenset([key])},
        types.SimpleNamespace(y=y),
        functools.partial(torch.add, y, alpha=2),
        collections.ChainMap({"a": y}, {}),
        collections.Counter("aab"),
        nn.Sequential(nn.ReLU(), nn.Flatten(0)),
        slice(y, None),
        Node(y).__init__,
    )


@traced()
def test_cycles_through_immutable_objects(x):
    row, node = [x + 1], Node()
    row.append((row, node))
    node.value = Key("k", {node: row})
    node.call = functools.partial(print, node, key=row)
    return row[1], node.value


@program()
def test_partial_with_attributes_escapes(compile):
    @compile
    def f(x):
        scaled = functools.partial(torch.mul, x + 1)
        scaled.label = "scaled"
        return scaled

    return f(torch.ones(2))


@program()
def test_recursive_closure_escapes(compile):
    @compile
    def make(x):
        def power(n, *, start=x + 1):
            return start if n == 0 else power(n - 1) * x

        return power

    first, second = make(torch.randn(2)), make(torch.randn(2))
    return first(2), second(3), first.__closure__[0].cell_contents is first


@program()
def test_views_and_iterators_escape_and_stay_live(compile):
    @compile
    def f(table, row, x):
        rest = iter(row)
        return x * next(rest), rest, table.items(), enumerate(zip(row, "abc", strict=False))

    table, row = {"a": 1}, [1, 2]
    y, rest, items, numbered = f(table, row, torch.ones(2))
    table["b"] = 2
    row.append(3)
    return y, list(rest), items, list(numbered)


@pytest.mark.parametrize(
    ("make", "fullgraph"),
    [
        (lambda: iter([1, 2, 3, 4, 5]), True),
        (lambda: iter(range(1, 6)), True),
        (lambda: iter({1: 0, 2: 0, 3: 0, 4: 0, 5: 0}), True),
        (lambda: reversed([1, 2, 3, 4, 5]), True),
        (lambda: itertools.count(1), True),
        (lambda: itertools.cycle([1, 2, 3]), False),
        (lambda: map(abs, [1, 2, 3, 4, 5]), False),
    ],
    ids=["list", "range", "dict", "reversed", "count", "cycle", "map"],
)
def test_given_iterator_advances(make, fullgraph):
    def run(compile):
        f, source = compile(lambda source, x: x * sum(itertools.islice(source, 2))), make()
        return [f(source, torch.ones(2)) for _ in range(2)], next(source), f(source, torch.ones(2))

    check(run, fullgraph=fullgraph)


@program(fullgraph=False)
def test_given_iterator_of_a_dict_that_was_resized_raises(compile):
    f, table = compile(lambda source, x: x * next(source)[1] + 1), {"a": 2, "b": 3, "c": 4}
    source = iter(table.items())
    results = [f(source, torch.ones(2)) for _ in range(2)]
    table["d"] = 5
    with pytest.raises(RuntimeError, match="changed size"):
        f(source, torch.ones(2))
    return results


@program(fullgraph=False)
def test_given_iterator_and_its_list_both_change(compile):
    @compile
    def f(row, source, x):
        total = x * sum(source)
        row.append(9)
        return total + 1

    @compile
    def g(source, row, x):
        first = next(source)
        row.clear()
        return x * first

    results = []
    for call in (lambda row, source, x: f(row, source, x), lambda row, source, x: g(source, row, x)):
        row = [1, 2]
        source = iter(row)
        results.append(call(row, source, torch.ones(2)))
        row += [3, 4]
        results.append(list(source))
    return results


@program()
def test_random_generator_gets_its_new_state(compile):
    f, source = compile(lambda source, x: x * source.random() + source.randint(0, 9)), random.Random(1)
    return [f(source, torch.ones(2)) for _ in range(12)], source.random()


@program(fullgraph=False)
def test_replaced_value_is_finalized(compile):
    log = []

    class Resource:
        def __del__(self):
            log.append(len(holder.value))

    @compile
    def f(x):
        holder.value = [x + 1, 2]

    holder = Node([Resource()])
    return f(torch.ones(2)), log


def test_unreachable_objects_are_pruned():

    outputs, counting = [], CountingBackend()

    def backend(module, inputs):
        outputs.append(len(module(*inputs)))
        return counting(module, inputs)

    @cdynamo.compile(backend=backend, fullgraph=True)
    def f(x, kept):
        scratch = Node([x.sin(), x.cos()])
        scratch.cycle = lambda: scratch
        kept.value = scratch
        kept.value = None
        return scratch.value[0] + 1

    f(torch.ones(2), Node())
    assert outputs == [1]


@program()
def test_tensor_written_through_a_container_and_rebound(compile):
    @compile
    def f(state, x):
        old = state["total"]
        state["total"] += x
        state["total"] = state["total"] * 2
        return old[1:]

    total = torch.zeros(3)
    state = {"total": total}
    return f(state, torch.ones(3)), f(state, torch.ones(3)), state, total


@program()
def test_optimizer_step_by_hand(compile):
    @compile
    def step(parameters):
        with torch.no_grad():
            for parameter in parameters:
                parameter -= 0.1 * parameter.grad
                parameter.grad = None

    layer = nn.Linear(2, 1)
    layer(torch.ones(2)).backward()
    step(list(layer.parameters()))
    return layer, layer.weight.grad


@program(fullgraph=False)
def test_data_attribute_written(compile):
    @compile
    def f(weight, x):
        weight.data.mul_(2)
        weight.data = weight.data + x
        return weight * 2

    weight = nn.Parameter(torch.ones(2))
    return f(weight, torch.ones(2)), weight


@program()
def test_stored_equal_value_replaces_the_old_object(compile):
    @compile
    def f(row, table, x):
        row[0], table["k"] = row[0] + 0.0, [*table["k"]]
        return x + len(table) + sum(row)

    inner = [1]
    row, table = [1], {"k": inner}
    return f(row, table, torch.ones(2)), row, table, inner


@program()
def test_store_of_the_value_that_was_already_there(compile):
    @compile
    def f(x, row, table, node, members):
        row[0] = table["k"] = node.value = 1
        members.add(1)
        return x + len(list(table))

    results = []
    for start in (1, 2):
        targets = [start], {"k": start}, Node(start), {start}
        results.append((f(torch.ones(2), *targets), targets))
    return results


@program()
def test_clear_of_an_empty_container(compile):
    @compile
    def f(x, *containers):
        for container in containers:
            container.clear()
        return x + 1

    results = []
    for items in ([], [(1, 2)]):
        targets = [kind(items) for kind in (list, dict, set, collections.deque)]
        results.append((f(torch.ones(2), *targets), targets))
    return results


@program()
def test_growing_history_is_read_and_trimmed(compile):
    history = []

    @compile
    def f(x):
        history.append(x + 1)
        if len(history) > 3:
            history.pop(0)
        return sum(history) / len(history) + history[-1]

    return [f(torch.randn(2)) for _ in range(12)], history


@program()
def test_memo_filled_on_the_first_call(compile):
    memo = {}

    @compile
    def f(x):
        key = (x.shape, x.dtype, x.device)
        if key not in memo:
            memo[key] = torch.arange(x.shape[0])
        return x + memo[key], memo[key]

    return [f(torch.ones(n)) for n in (2, 2, 3, 2)], memo


@program()
def test_property_setter_error_after_effects(compile):
    class Checked(Node):
        @property
        def size(self):
            return self.value

        @size.setter
        def size(self, n):
            self.value = n
            if n < 0:
                raise ValueError(n)

        @size.deleter
        def size(self):
            self.value = None

    @compile
    def f(c, n, x):
        del c.size
        x.add_(1)
        c.size = n

    c, x = Checked(), torch.zeros(1)
    return [outcome(f, c, n, x) for n in (1, -1, 2, -2)], c, x


@program()
def test_class_attribute_counts_instances(compile):
    class Counted:
        made = 0

        def __init__(self):
            type(self).made += 1
            self.number = self.made

    class Child(Counted):
        pass

    f = compile(lambda x: x * Counted().number + Child().number)
    return [f(torch.ones(2)) for _ in range(12)], Counted.made, Child.made


@program()
def test_set_of_given_objects(compile):
    nodes = [Node(k) for k in range(6)]

    @compile
    def f(x, members):
        return x + sum(node.value for node in members), len(members | {nodes[0]})

    return f(torch.ones(2), set(nodes)), f(torch.ones(2), set(nodes[1:]))


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_bulk_writes_take_one_item_at_a_time(kind):
    def failing(items):
        yield from items
        raise KeyError("exhausted")

    def run(compile):
        @compile
        def f(x, table, row):
            table.update((("a", table["a"] + 1) for _ in range(2)), b=0)
            table.update(types.MappingProxyType({"c": 1}))
            row.extend(len(row) for _ in range(2))
            row += row
            for write in (table.update, row.extend):
                try:
                    write(failing([("d", 4)]))
                except KeyError:
                    x = x + 1
            return x

        table, row = kind(a=1), [7]
        return [f(torch.ones(2), table, row) for _ in range(2)], table, row

    check(run)


@program()
def test_update_with_bad_pairs(compile):
    @compile
    def f(x, table):
        return x + 1, [repr(outcome(table.update, [("a", 1), bad])) for bad in (3, (1, 2, 3))], table

    return f(torch.ones(2), {})


@program()
def test_each_groupdict_is_a_new_dict(compile):
    f = compile(lambda x, match: (x + 1, match.groupdict().pop("a"), match.groupdict(), match.groupdict()))
    return f(torch.ones(2), re.match("(?P<a>.)", "b"))


@program(fullgraph=False)
def test_a_loop_that_is_left_after_a_break_closes_its_generator(compile):
    log = []

    def source():
        try:
            yield 1
        finally:
            log.append("closed")

    @compile
    def f(x, fails):
        try:
            for _ in source():
                cdynamo.graph_break()
                if fails:
                    raise KeyError
                break
        except KeyError:
            log.append("caught")
        log.append("after")
        return x + 1

    return [f(torch.ones(2), fails) for fails in (False, True, False, True)], log


@program()
def test_an_op_raises_after_an_input_has_gained_history(compile):
    @compile
    def f(x, cache, index, log):
        cache += x
        log.append("written")
        return cache[index]

    x, cache, log = torch.ones(2, requires_grad=True), torch.zeros(2), []
    error = outcome(f, x, cache, torch.tensor([5]), log)
    return type(error), log, cache.detach(), torch.autograd.grad(cache.sum(), x)


@program(fullgraph=False)
def test_an_op_raises_after_a_write_to_an_input_that_had_history(compile):
    @compile
    def f(x, cache, index, log):
        cache += x
        try:
            return cache[index]
        except IndexError:
            log.append("handled")

    x, log = torch.ones(2, requires_grad=True), []
    cache = x * 3
    return f(x, cache, torch.tensor([5]), log), log, cache.detach(), torch.autograd.grad(cache.sum(), x)


@program()
def test_an_escaping_exception_has_the_callers_as_its_context(compile):
    f = compile(lambda x: (x + 1, outcome(int, "a")))
    contexts = [f(torch.ones(2))[1].__context__]
    try:
        raise KeyError("outer")
    except KeyError as error:
        return contexts, f(torch.ones(2))[1].__context__ is error


@program(fullgraph=False, min_ops=0)
def test_a_comprehension_that_hides_a_free_variable(compile):
    n = 2

    @compile
    def f(x):
        readers = [lambda: n for n in (4,)]  # noqa: B023
        cdynamo.graph_break()
        return x + n, readers[0]()

    return f(torch.ones(2)), n


@program(fullgraph=False, min_ops=0)
def test_a_break_in_a_comprehension_that_hides_a_cell(compile):
    def interrupt(value):
        cdynamo.graph_break()
        return value

    @compile
    def f(x, n):
        with torch.no_grad():
            read = lambda: x + n  # noqa: E731
            values = [interrupt(n) for n in (5, 6)]
        return values, read(), n

    return f(torch.ones(2), 2)


@program()
def test_a_hook_for_all_modules_sees_a_compiled_one_once(compile):
    compiled = compile(torch.nn.ReLU())
    with torch.nn.modules.module.register_module_forward_hook(lambda module, inputs, output: output - 1):
        return compiled(torch.ones(2))
