"""Operators, builtin functions and methods, crossed with operands of every builtin type and of their subclasses.

The tracer treats an object that it is given differently from one that it makes, so each operand comes both ways.
"""

import collections
import enum
import itertools
import re
import types

import pytest

import cdynamo
from runtime.python.tests.testing.observations import assert_same, facts_of

Pair = collections.namedtuple("Pair", "first second")
Level = enum.IntEnum("Level", "LOW HIGH")
Row = type("Row", (list,), {})
Table = type("Table", (dict,), {})
Bag = type("Bag", (set,), {})
Name = type("Name", (str,), {})
Count = type("Count", (int,), {})
Ratio = type("Ratio", (float,), {})


class Plain:
    def __repr__(self):
        return "Plain()"


NUMBERS = ["2", "True", "-1.5", "2j", "Count(3)", "Ratio(0.5)", "Level.HIGH"]
TEXTS = ["'a%sb'", "Name('%s{}')", "b'a%r'"]
SEQUENCES = ["[2, 1, 2]", "Row([1, 2])", "(1, 2)", "Pair(1, 2)", "collections.deque([1, 2], 3)", "range(1, 3)"]
SETS = ["{1, 2}", "Bag([2, 3])", "frozenset([2])", "{2: 0, 5: 1}.keys()"]
MAPPINGS = [
    "{'a': 1, 2: 3}",
    "Table(a=2)",
    "collections.OrderedDict(b=1, a=2)",
    "collections.defaultdict(list, a=1)",
    "collections.Counter(a=1, b=2)",
    "types.MappingProxyType({'a': 1})",
]
OTHERS = ["None", "Plain()", "int", "slice(0, 1)", "[('a', 1), ('b', 2)]", "['b', 'a']"]
OPERANDS = NUMBERS + TEXTS + SEQUENCES + SETS + MAPPINGS + OTHERS
NAMESPACE = globals() | {"types": types}

# Valid uses that are graph breaks: C functions that need a real operand.
BREAKS = re.compile(r"% b with \w+ b'|bytes\(|translate\(|count\(b\) with \w+ range")


def disagreement(statement, operands, given, report="type(error)"):
    """How the compiled `statement` differs from eager, with `a`, `b` and so on bound to `operands`.

    If it raises, the expression `report` says what to compare about `error`.
    """
    bindings = list(zip("abc", operands, strict=False))
    lines = [f"def f({', '.join(name for name, _ in bindings) if given else ''}):", "r = raised = None"]
    lines += [] if given else [f"{name} = {source}" for name, source in bindings]
    lines += ["try:", f"    {statement}", "except Exception as error:", f"    raised = {report}"]
    lines += [f"return raised, r, {', '.join(name for name, _ in bindings)}"]
    scope = {}
    exec("\n    ".join(lines), NAMESPACE, scope)

    def observe(function):
        arguments = [eval(source, NAMESPACE) for source in operands] if given else []
        return function(*arguments), arguments

    want = observe(scope["f"])
    title = f"{statement} with {'given' if given else 'new'} {', '.join(operands)}"
    is_misuse = want[0][0] is not None
    try:
        got = observe(cdynamo.compile(scope["f"], fullgraph=not (is_misuse or BREAKS.search(title))))
        assert_same(facts_of(got, "result"), facts_of(want, "result"))
    except (AssertionError, cdynamo.exc.Unsupported) as error:
        return f"{title}: {str(error).splitlines()[0]}"
    return None


def require_agreement(statement, *choices):
    cases = itertools.product(itertools.product(*choices), (True, False))
    problems = [problem for operands, given in cases if (problem := disagreement(statement, operands, given))]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("operator", ["+", "*", "%", "|", "&", "-", "==", "<", "in"])
def test_binary_operator_on_anything(operator):
    require_agreement(f"r = a {operator} b", OPERANDS, OPERANDS)


@pytest.mark.parametrize("operator", ["/", "//", "**", "<<", ">>", "^", "@", "!=", "<=", ">", ">=", "and", "or"])
def test_binary_operator_on_numbers_and_sets(operator):
    require_agreement(f"r = a {operator} b", NUMBERS + SETS, NUMBERS + SETS)


@pytest.mark.parametrize("operator", ["+", "*", "|", "-"])
def test_in_place_operator(operator):
    require_agreement(f"r = a; r {operator}= b", SEQUENCES + SETS + MAPPINGS + NUMBERS[:1], OPERANDS)


@pytest.mark.parametrize("statement", ["r = a[b]", "a[b] = [7]", "del a[b]"])
def test_subscript(statement):
    require_agreement(statement, OPERANDS, ["1", "-9", "'a'", "Name('a')", "Level.LOW", "slice(0, 1)", "[]", "1.0"])


@pytest.mark.filterwarnings("ignore:Bitwise inversion:DeprecationWarning")
@pytest.mark.parametrize(
    "function",
    "abs all any ascii bin bool bytes callable chr complex dict float format frozenset hex int len list max min ord "
    "range repr round set sorted str sum tuple type collections.deque collections.OrderedDict collections.Counter "
    "dict.fromkeys Row Table Bag Name Count Ratio Pair._make ''.join not - + ~".split(),
)
def test_function_of_one_argument(function):
    require_agreement(f"r = {function}(a)", OPERANDS)


@pytest.mark.parametrize(
    "statement",
    [
        "r = list(reversed(a))",
        "r = list(enumerate(a, 1))",
        "r = list(zip(a, 'xy', strict=True))",
        "r = list(map(str, a)), list(filter(None, a))",
        "r = next(iter(a))",
        "r = [*a, 0], (*a,), {*a}",
        "r = {**a}",
        "r = (lambda *p: p)(*a)",
        "r = (lambda **k: k)(**a)",
        "r, _ = a",
        "_, *r = a",
        "r = a[::-1], a[1:]",
        "r = f'{a}|{a!r:>30}|{a!a}'",
        "r = f'{a:>9}'",
        "r = '{0}{k!r}'.format(a, k=a)",
        "r = '%d %5.2f' % (a, a)",
        "r = '%(a)s' % a",
        "r = {a: 1}[a]",
        "r = hash(a) == hash(a) if not isinstance(a, Plain) else None",
        "r = a.copy()",
        "r = a.clear()",
        "r = a.pop()",
        "r = a.popitem()",
        "r = a.sort(reverse=True)",
        "r = a.reverse()",
        "r = list(a.items()), list(a.values()), len(a.keys())",
        "r = a.real, a.imag, a.conjugate()",
        "r = a.upper(), a.split(), a.strip()",
        "r = a()",
        "a.attribute = 1; r = a.attribute; del a.attribute",
        "del a.absent",
        "r = a.__class__.__name__, hasattr(a, '__dict__')",
        "r = isinstance(a, collections.abc.Sequence), isinstance(a, collections.abc.Mapping | int)",
        "r = sorted(a, key=repr, reverse=True), max(a, key=repr, default=0)",
    ],
)
def test_statement_of_one_operand(statement):
    require_agreement(statement, OPERANDS)


@pytest.mark.parametrize(
    ("methods", "receivers"),
    [
        ("extend append remove index count pop extendleft rotate", SEQUENCES),
        ("add update discard union intersection_update symmetric_difference issubset isdisjoint", SETS),
        ("get pop update setdefault move_to_end subtract most_common fromkeys", MAPPINGS),
        ("join startswith find center format format_map translate", TEXTS),
    ],
    ids=["sequence", "set", "mapping", "text"],
)
def test_method_of_one_argument(methods, receivers):
    for method in methods.split():
        having = [source for source in receivers if hasattr(eval(source, NAMESPACE), method)]
        require_agreement(f"r = a.{method}(b)", having, OPERANDS)


@pytest.mark.parametrize("function", ["divmod", "pow", "round", "max", "range", "complex", "isinstance", "format"])
def test_function_of_two_arguments(function):
    require_agreement(f"r = {function}(a, b)", NUMBERS, [*NUMBERS, "None", "'.1f'", "int"])


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    ("statement", "operands"),
    [
        ("a * b", ["[1]", "1.5"]),
        ("a + b", ["[1]", "(1,)"]),
        ("a + b", ["(1,)", "Row()"]),
        ("a < b", ["Plain()", "1"]),
        ("a[b]", ["[1]", "'a'"]),
        ("a[b]", ["[1]", "Plain()"]),
        ("a[b]", ["{}", "[]"]),
        ("a, _ = b", ["0", "[1, 2, 3]"]),
        ("''.join(a)", ["2"]),
        ("''.join(a)", ["[1]"]),
        ("int(a)", ["Row()"]),
    ],
)
def test_error_message(statement, operands, given):
    assert disagreement(statement, operands, given, report="str(error)") is None
