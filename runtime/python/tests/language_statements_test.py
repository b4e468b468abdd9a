"""Control flow, calls, closures, comprehensions, formatting and pattern matching."""

import collections
import dataclasses
import enum
import math
import sys

import torch

from runtime.python.tests.testing.compare import outcome, program, traced


@traced()
def test_loops_with_else_break_and_continue(x):
    path = []
    for i in range(4):
        j = 0
        while j < i:
            j += 1
            if j == 2:
                continue
            if i + j > 4:
                break
            x = x + j
        else:
            path.append((i, j))
            continue
        path.append("broke")
    else:
        path.append("finished")
    return x, path, i


@traced()
def test_assignment_targets_are_stored_left_to_right(x):
    row, i = [0, 0, 0], 0
    i, row[i] = 2, x + 1
    (a, [b, *c]), *d = (1, "xyz"), 2, 3
    row[:1], e = [7, 8], row
    return row, a, b, c, d, e


@traced()
def test_augmented_assignment_evaluates_its_target_once(x):
    calls, table = [], {"k": [x]}

    def key():
        calls.append("key")
        return "k"

    table[key()][0] = table[key()][0] * 2
    table[key()] += [1]
    frozen = ([],)
    try:
        frozen[0] += [1]
    except TypeError as error:
        calls.append(str(error))
    return table, calls, frozen


@traced()
def test_unbound_and_deleted_variables(x):
    messages, gone, cell = [], 1, 2

    def read():
        return cell  # noqa: F821

    del gone, cell
    for attempt in range(4):
        try:
            if attempt == 0:
                gone  # noqa: B018
            elif attempt == 1:
                read()
            elif attempt == 2:
                cell  # noqa: B018
            else:
                nowhere  # noqa: B018
        except NameError as error:
            messages.append((type(error), str(error), error.name))
    return x + 1, messages


@traced()
def test_cells_shared_through_three_scopes(x):
    total = x

    def middle(k):
        def inner():
            nonlocal total, k
            k += 1
            total = total * k
            return k

        return inner

    first, second = middle(1), middle(10)
    return first(), second(), first(), total, first.__closure__[0].cell_contents


@traced()
def test_mutable_default_and_function_attributes(x):
    def collect(item: int, into=[], *, tag: str = "t") -> list:  # noqa: B006
        """Collects."""
        into.append(item)
        collect.calls += 1
        return into

    collect.calls = 0
    collect(1)
    code = collect.__code__
    return collect(x * 2), collect, collect.__annotations__, collect.__module__, code.co_varnames, code.co_argcount


@traced()
def test_recursion_and_mutual_recursion(x):
    def even(n, t):
        return t if n == 0 else odd(n - 1, t + 1)

    def odd(n, t):
        return -t if n == 0 else even(n - 1, t * 0.5)

    return even(41, x)


@traced()
def test_decorators_apply_bottom_up(x):
    order = []

    def tagged(tag):
        order.append(("made", tag))
        return lambda f: order.append(("applied", tag)) or (lambda t: f(t) * tag)

    @tagged(2)
    @tagged(3)
    def f(t):
        return t + 1

    return f(x), order


@traced()
def test_star_calls_take_any_iterable_and_mapping(x):
    def f(a, b=2, /, c=3, *rest, d, e=5, **more):
        return a, b, c, rest, d, e, more

    options = {"d": 1}
    ordered = collections.UserDict(z=1, b=2)
    return f(*(x + k for k in range(4)), *"ab", **options, **ordered), f(x, **options)[-1] is options


@traced()
def test_errors_of_a_call_can_be_caught(x):
    def f(a, /, b, *, c):
        return a

    messages = []
    for call in (
        lambda: f(),
        lambda: f(1, 2),
        lambda: f(1, 2, 3),
        lambda: f(a=1, b=2, c=3),
        lambda: f(1, 2, b=2, c=3),
    ):
        try:
            call()
        except TypeError as error:
            messages.append(str(error))
    return x + 1, messages


@program(fullgraph=False)
def test_malformed_star_calls(compile):
    f = compile(lambda x, args, kwargs: (x + 1, dict(*args, c=3, **kwargs)))
    return [outcome(f, torch.ones(2), *call) for call in (((), {}), ((), {"c": 4}), (1, {}), ((), {1: 2}), ((), 1))]


@traced()
def test_comprehensions(x):
    k = "kept"
    pairs = {(i, k): x * k for i in range(3) if i for k in range(i) if (last := k) >= 0}
    closures = [lambda: i for i in range(2)]  # noqa: B023
    try:
        [1 // k for k in (1, 0)]
    except ZeroDivisionError:
        pairs["after"] = k
    return pairs, last, [f() for f in closures], {n % 3 for n in range(9)}, k


@traced()
def test_generator_expression_takes_its_first_iterable_at_once(x):
    source, scale = [1, 2], 2
    lazy = (x * item * scale for item in source)
    source, scale = [9], 3
    return list(lazy), list(lazy)


@traced()
def test_conditions_test_each_operand_once(x):
    asked = []

    class Flag:
        def __init__(self, value):
            self.value = value

        def __bool__(self):
            asked.append(self.value)
            return self.value > 1

    picked = (Flag(0) and Flag(5)) or Flag(2)
    return (x + 1 if not Flag(1) and (Flag(0) or Flag(3)) else x), picked.value, asked, None is not x


@traced()
def test_format_specifications(x):
    width, precision, name = 9, 2, "né"
    return x + 1, f"{math.pi:{width}.{precision}f}{name!a:*^12}{255:#x}{1e6:,}{x.shape}{x.device}{x.ndim = }{{}}"


@traced()
def test_slices_of_sequences_and_tensors(x):
    row = list(range(8))
    row[::3] = "abc"
    del row[-3:-1]
    part = slice(None, None, 2)
    return row, row[part], part.indices(5), x[part] * 2, x[..., None][1:], range(10)[part], x.shape[:-1] + (2,)


@traced()
def test_imports(x):
    import os.path
    from collections import abc
    from math import tau as turn

    import torch.nn.functional as functional

    try:
        from math import nothing
    except ImportError as error:
        nothing = type(error)
    return functional.relu(x) * turn, os.path.sep, abc.Sized, nothing


@traced()
def test_import_of_a_missing_module_falls_back(x):
    try:
        import no_such_accelerator_package as fast
    except ImportError:
        fast = None
    return x + 1 if fast is None else x


@traced()
def test_identity_of_objects(x, y):
    row = [x]
    seen = {id(x): "x", id(row): "row"}
    return x + y, id(x) == id(row[0]), id(y) in seen, seen[id(row)], row != [x], x in row, {x: 1, y: 2}[y]


@traced()
def test_containers_changed_while_iterated(x):
    row, table, messages = [1, 2, 3, 4], {"a": 1}, []
    for item in row:
        row.remove(item)
    try:
        for key in table:
            table[key * 2] = 0
    except RuntimeError as error:
        messages.append(str(error))
    return x + 1, row, table, messages


@traced()
def test_bytes_and_bytearrays(x):
    buffer = bytearray(b"ab")
    buffer.append(99)
    buffer += "é".encode()
    return x * buffer[0], buffer, bytes(buffer).decode(), (258).to_bytes(2), int.from_bytes(b"\1\2"), b"a".hex()


@traced()
def test_text_methods(x):
    table = str.maketrans("ab", "xy")
    text = "layer.0.weight"
    return x + 1, text.translate(table), text.rpartition("."), text.removeprefix("layer"), sorted(text, key=str.upper)


@traced()
def test_builtins_over_tensors(x, y):
    rows = [x, y, x * y]
    return sum(rows), sum(rows, start=x), abs(x), pow(x, 2), list(reversed(x)), list(zip(x, y, strict=True)), len(x)


@traced()
def test_two_argument_iter_and_object_sentinel(x):
    missing, stack = object(), [0, 3, 2]
    return x * sum(iter(stack.pop, 0)), {}.get("a", missing) is missing, next(iter(()), missing) is missing


@traced()
def test_dir_and_vars(x):
    point = Point(1, 2)
    return x + 1, vars(point), [name for name in dir(point) if not name.startswith("_")]


@traced()
def test_locals(x):
    scale = 2
    return x * locals()["scale"], "{scale}".format(**locals()), scale


# Syntax that older versions cannot parse.
if sys.version_info >= (3, 12):
    exec("""
@traced()
def test_type_parameters(x):
    def first[T](items: list[T]) -> T:
        return items[0]

    return first([x]) + 1, first.__type_params__[0].__name__


@traced(fullgraph=False)
def test_type_aliases_and_variadic_type_parameters(x):
    type Rows[T] = list[T]

    def first[T: torch.Tensor, *Ts, **P](items: list[T]) -> T:
        return items[0]

    return first([x]) + 1, [parameter.__name__ for parameter in first.__type_params__], Rows.__name__
""")
if sys.version_info >= (3, 14):
    exec("""
@traced(fullgraph=False, min_ops=2)
def test_template_strings(x):
    template = t"{x + 1!r:>3} and {2}"
    return template.values[0] * 2, template.strings


@traced()
def test_annotations_are_evaluated_when_they_are_read(x):
    def later(a: kind) -> None: ...

    class Later:
        a: kind

    kind = int
    return x + 1, later.__annotations__, Later.__annotations__, Later.__annotate__(1)
""")


@dataclasses.dataclass
class Point:
    x: object
    y: object


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def classify(subject):
    match subject:
        case True | None:
            return "singleton"
        case torch.Tensor(ndim=1, shape=[n]):
            return subject * n
        case 0 | 1.5 | "text" | b"raw":
            return "literal"
        case Colour.RED:
            return "value"
        case []:
            return "empty"
        case [first, *_, (0 | 1) as last]:
            return "ends", first, last
        case [*items]:
            return items
        case {"kind": "point", "at": Point(x=0, y=y), **rest}:
            return y, rest
        case {}:
            return "mapping"
        case Point(a, b) if a == b:
            return "diagonal"
        case Point(_, [b]):
            return b
        case str(text) | bytes(text):
            return text
        case _:
            return "other"


def subjects():
    return [
        *(True, 1, 0.0, None, "text", "ab", b"x", Colour.RED, Colour.BLUE, (), [5, 6, 1], range(2, 5), {1}),
        *(collections.deque([2]), collections.UserList([3, 0]), collections.defaultdict(list), torch.ones(2)),
        *({"kind": "point", "at": Point(0, 4), "z": 1}, collections.ChainMap({"kind": "line"}), torch.Size([3])),
        *(Point(1, 1), Point(1, [2]), Point(1, 2)),
    ]


@program()
def test_patterns_on_given_subjects(compile):
    items = subjects()
    return compile(lambda items: [classify(item) for item in items])(items), items


@traced()
def test_patterns_on_new_subjects(x):
    return [classify(item) for item in subjects()]


@program(min_ops=0)
def test_too_many_positional_patterns(compile):
    def f(subject):
        match subject:
            case Point(_, _, _):
                return "three"

    return outcome(compile(f), Point(1, 2))


@program()
def test_assert_statement(compile):
    scope = {}
    exec("def f(x, n):\n assert x.shape[0] == n, f'need {n}'\n return x + 1", scope)  # Out of pytest's reach.
    f = compile(scope["f"])
    return [outcome(f, torch.ones(2), n) for n in (2, 3, 2)]


@program()
def test_hundreds_of_locals_and_a_long_jump(compile):
    scope = {}
    body = "".join(f"  v{k + 1} = v{k} + {k}\n" for k in range(300))
    exec(f"def f(x, v0):\n for _ in range(2):\n{body} return x * v300", scope)
    return compile(scope["f"])(torch.ones(2), 1)


@program(fullgraph=False)
def test_eval_and_exec_see_the_frame(compile):
    @compile
    def f(x):
        y = x.sin()  # noqa: F841
        scope = {}
        exec("z = 3", scope)
        return eval("y * 2") + scope["z"]

    return f(torch.randn(3)), f(torch.randn(3))
