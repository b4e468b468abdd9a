"""Checks the decoder against `dis`, and the assembler against CPython's compiler."""

import dis
import opcode
import sys
import sysconfig
import warnings
from pathlib import Path

import bytecode_module
import pytest

from bytecode.testing.code_objects import parts, walk

# What the standard library does not use, or uses too rarely to rely on.
RARE_SYNTAX = f"""
annotated: int = 1
del annotated

def outer(captured):
    global deleted
    del deleted
    class Inner(captured):
        copy = captured
    try:
        a, *b, c = {{**captured, 1: 2}}, {{*captured}}, f"{{captured!a:>4}}", ~captured @ +captured
    except* ValueError:
        del captured
    match a:
        case [x, *_] | {{"key": x}} | int(real=x):
            return x

async def coroutine(items):
    async with items:
        async for item in items:
            yield await item

def many_constants(f):
    while f:
        {"; ".join(f"f.a{i}({i}, key{i}=1)" for i in range(300))}
"""
if sys.version_info >= (3, 12):
    RARE_SYNTAX += """
type Alias[T: int, U: (int, str), *V, **P] = list[T]
def generic(captured):
    class Generic[T](captured):
        type Member = (captured, outer)
"""
if sys.version_info >= (3, 14):
    RARE_SYNTAX += 't"{outer!r:>4}"'

# Those that the assembler leaves out, spells in another way, or needs a conversion for.
SHORTCUTS = {
    "JUMP_IF_FALSE_OR_POP",
    "JUMP_IF_TRUE_OR_POP",
    "LOAD_FAST_BORROW",
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    "LOAD_FAST_LOAD_FAST",
    "NOT_TAKEN",
    "STORE_FAST_LOAD_FAST",
    "STORE_FAST_STORE_FAST",
    "TO_BOOL",
    *(["POP_JUMP_IF_FALSE", "POP_JUMP_IF_TRUE", "UNARY_NOT"] if sys.version_info >= (3, 13) else []),
}


@pytest.fixture(scope="module")
def rare_code():
    return [*walk(compile(RARE_SYNTAX, "rare", "exec")), compile("1", "interactive", "single")]


@pytest.fixture(scope="module")
def all_code(rare_code):
    root = Path(sysconfig.get_path("stdlib"))
    paths = [path for path in sorted(root.rglob("*.py")) if not {"site-packages", "test", "tests"} & set(path.parts)]
    with warnings.catch_warnings(action="ignore"):
        return rare_code + [code for path in paths for code in walk(compile(path.read_bytes(), path, "exec"))]


def opnames(code):
    return {opcode.opname[number] for number in set(code.co_code[::2])}


def test_reassembly_gives_the_compilers_bytes_and_tables(all_code):
    plain = [code for code in all_code if SHORTCUTS.isdisjoint(opnames(code))]
    assert len(plain) > 2_000
    for code in plain:
        new = bytecode_module.reassemble(parts(code))
        assert new["co_code"] == code.co_code, code
        assert new["co_exceptiontable"] == code.co_exceptiontable, code
        assert list(code.replace(co_linetable=new["co_linetable"]).co_positions()) == list(code.co_positions()), code
        if sys.version_info[:2] == (3, 12):
            assert (new["co_linetable"], new["co_stacksize"]) == (code.co_linetable, code.co_stacksize), code


def test_reassembly_keeps_every_instruction(all_code):
    def meaning(code):
        return [(text, at, handler) for text, _, _, _, _, at, handler, _ in bytecode_module.decode(parts(code))]

    assert len(all_code) > 10_000
    for code in all_code[::5]:
        new = bytecode_module.reassemble(parts(code))
        tables = {name: new[name] for name in ("co_code", "co_exceptiontable", "co_linetable")}
        assert meaning(code.replace(**tables)) == meaning(code), code


def test_every_opcode_is_covered(all_code):
    real = {name for name, number in opcode.opmap.items() if number < 256 and not name.startswith("INSTRUMENTED")}
    internal = {"ENTER_EXECUTOR", "EXIT_INIT_CHECK", "INTERPRETER_EXIT", "RESERVED"}
    assert real - set().union(*map(opnames, all_code)) <= internal


def test_decoding_agrees_with_dis(all_code, rare_code):
    """Compares each run of words with the instructions that it became."""
    for code in rare_code + all_code[::25]:
        decoded = bytecode_module.decode(parts(code))
        index_at = {start: index for index, (_, _, _, _, start, *_) in enumerate(decoded) if start >= 0}
        runs = []
        for word in dis.get_instructions(code):
            if word.offset in index_at:
                runs.append([])
            runs[-1].append(word)
        entries = dis.Bytecode(code).exception_entries
        for words, first, end in zip(runs, index_at.values(), [*index_at.values(), len(decoded)][1:], strict=True):
            text, arg, _, offset, _, position, handler, _ = decoded[first]
            (main,) = (word for word in words if word.offset == offset)
            assert position == tuple(-1 if value is None else value for value in main.positions)
            covering = ((index_at[e.target], e.depth, e.lasti) for e in entries if e.start <= offset < e.end)
            assert handler == next(covering, None)
            jumps = words[-1].opcode in dis.hasjrel and main.opname != "END_ASYNC_FOR"
            assert [row[2] for row in decoded[first:end] if row[2] >= 0] == (
                [index_at[words[-1].argval]] if jumps else []
            )
            if main.opcode in dis.hasname:
                assert code.co_names[arg] == main.argval
            if text.startswith(("BINARY_OP", "COMPARE_OP")):
                assert text.endswith(f"({main.argrepr.removeprefix('bool(').removesuffix(')')})")
            # Some versions count the effects of these in the frame that goes on.
            if main.opname not in ("RETURN_GENERATOR", "RETURN_VALUE"):
                expected = sum(dis.stack_effect(word.opcode, word.arg, jump=False) for word in words)
                assert sum(row[-1][0] for row in decoded[first:end]) == expected, (code, main)
