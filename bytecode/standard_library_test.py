"""Checks the decoder against `dis`, and the assembler against CPython's compiler."""

import dis
import opcode
import sysconfig
import warnings
from pathlib import Path

import bytecode_module
import pytest

from bytecode.testing.code_objects import parts, walk

# What the standard library does not use, or uses too rarely to rely on.
RARE_SYNTAX = f"""
type Alias[T: int, U: (int, str), *V, **P] = list[T]
annotated: int = 1
del annotated

def outer(captured):
    global deleted
    del deleted
    class Generic[T](captured):
        type Member = (captured, outer)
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


@pytest.fixture(scope="module")
def rare_code():
    return list(walk(compile(RARE_SYNTAX, "rare", "exec")))


@pytest.fixture(scope="module")
def all_code(rare_code):
    root = Path(sysconfig.get_path("stdlib"))
    paths = [path for path in sorted(root.rglob("*.py")) if not {"site-packages", "test", "tests"} & set(path.parts)]
    with warnings.catch_warnings(action="ignore"):
        return rare_code + [code for path in paths for code in walk(compile(path.read_bytes(), path, "exec"))]


def test_reassembly_gives_the_compilers_bytes_and_tables(all_code):
    assert len(all_code) > 10_000
    for code in all_code:
        new = bytecode_module.reassemble(parts(code))
        assert new["co_code"] == code.co_code, code
        assert new["co_exceptiontable"] == code.co_exceptiontable, code
        assert new["co_linetable"] == code.co_linetable, code
        assert new["co_stacksize"] == code.co_stacksize, code


def test_every_opcode_is_covered(all_code):
    used = set().union(*(code.co_code[::2] for code in all_code))
    real = {number for number in opcode.opmap.values() if number < opcode.MIN_INSTRUMENTED_OPCODE}
    assert {opcode.opname[number] for number in real - used} == {"INTERPRETER_EXIT", "RESERVED"}


def listed_by_dis(code):
    """The instructions without their prefixes, and the index of the one that each offset belongs to."""
    instructions, index_at = [], {}
    for instruction in dis.get_instructions(code):
        index_at[instruction.offset] = len(instructions)
        if instruction.opname not in ("EXTENDED_ARG", "KW_NAMES"):
            instructions.append(instruction)
    return instructions, index_at


def test_decoding_agrees_with_dis(all_code, rare_code):
    for code in rare_code + all_code[::25]:
        instructions, index_at = listed_by_dis(code)
        entries = dis.Bytecode(code).exception_entries
        for expected, decoded in zip(instructions, bytecode_module.decode(parts(code)), strict=True):
            text, arg, target, offset, position, handler, effects = decoded
            assert (text.split()[0], offset) == (expected.opname, expected.offset)
            assert position == tuple(-1 if value is None else value for value in expected.positions)
            assert target == (index_at[expected.argval] if expected.opcode in dis.hasjrel else -1)
            covering = ((index_at[e.target], e.depth, e.lasti) for e in entries if e.start <= offset < e.end)
            assert handler == next(covering, None)
            if expected.opcode in dis.hasname:
                assert code.co_names[arg] == expected.argval
            if expected.opname in ("BINARY_OP", "COMPARE_OP"):
                assert text.endswith(f"({expected.argrepr})")
            # CPython counts the effects of these two at the instruction after them.
            if expected.opname not in ("FOR_ITER", "RETURN_GENERATOR"):
                assert effects == tuple(dis.stack_effect(expected.opcode, expected.arg, jump=j) for j in (False, True))
