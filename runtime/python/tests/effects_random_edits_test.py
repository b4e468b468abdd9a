"""Random sequences of reads and writes of a given container leave it as they do in eager."""

import collections
import functools
import random

import pytest

from runtime.python.tests.testing.compare import check


class Node:
    def __init__(self, value=None):
        self.value = value


EDITS = {
    list: "c.append(v); c.insert(k, v); c.pop(); c.pop(0); c.extend(c); c.reverse(); c += [k]; c[k] = v; del c[k]; "
    "c[1:] = [v]; c.clear(); c *= 2; len(c); c[-1]; c[:]; list(c)",
    dict: "c[k] = v; c[str(k)] = v; del c[k]; c.pop(k, 0); c.setdefault(k, v); c.popitem(); c.update({k: v, 9: k}); "
    "c |= {k: 0}; c.clear(); len(c); c.get(k); k in c; list(c); c[float(k)] = v; c[k] = c.pop(k)",
    set: "c.add(k); c.add(float(k)); c.discard(k); c.remove(k); c ^= {k, 5}; c &= {0, 1}; c.clear(); len(c); k in c",
    collections.deque: "c.append(v); c.appendleft(v); c.pop(); c.popleft(); c.rotate(k); c[k] = v; c.clear(); list(c)",
    Node: "c.a = v; c.b = k; c.value = c.a; del c.a; del c.b; del c.value; hasattr(c, 'a'); list(vars(c)); "
    "vars(c)['b'] = v; vars(c).clear(); vars(c).update(a=k)",
}


EDITS[collections.OrderedDict] = EDITS[dict] + "; c.move_to_end(k); c.move_to_end(k, False); c.popitem(False)"


STARTS = {
    list: lambda: [0, 1, 2],
    dict: lambda: dict.fromkeys(range(3), "old"),
    set: lambda: {0, 1, 2},
    collections.deque: lambda: collections.deque(range(3), 4),
    Node: Node,
    collections.OrderedDict: lambda: collections.OrderedDict.fromkeys(range(3), "old"),
}


def random_edits(kind, seed):
    """The source of a function that makes a few edits and reads of `c`, and returns what each gave or raised."""
    choices = random.Random(seed)
    lines = ["def f(c, v):", "seen = []"]
    for edit in choices.choices(EDITS[kind].split("; "), k=choices.randint(1, 6)):
        statement = edit if edit.startswith("del ") or "= " in edit else f"seen.append({edit})"
        lines += [f"k = {choices.randrange(4)}", "try:", f"    {statement}"]
        lines += ["except (LookupError, AttributeError) as error:", "    seen.append(repr(error))"]
    return "\n    ".join([*lines, "return seen"])


@pytest.mark.parametrize("kind", EDITS, ids=lambda kind: kind.__name__)
def test_random_edits_of_a_given_object(kind):
    def run(source, compile):
        scope, target = {}, STARTS[kind]()
        exec(source, scope)
        f = compile(scope["f"])
        return [f(target, value) for value in "abc"], f(STARTS[kind](), "d"), target

    for seed in range(100):
        source = random_edits(kind, seed)
        try:
            check(functools.partial(run, source), min_ops=0)
        except Exception as error:
            error.add_note(source)
            raise
