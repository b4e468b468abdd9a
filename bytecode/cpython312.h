// How CPython 3.12 spells one instruction: its opcode, its packed argument and its inline caches.

#pragma once

#include <cstdint>
#include <optional>

#include "bytecode/instruction.h"

namespace dynamo::bytecode::cpython312 {

// Code is a sequence of units, each an opcode byte and an argument byte.
inline constexpr int kUnitBytes = 2;

// The opcodes that prefix an instruction.
inline constexpr uint8_t kExtendedArg = 144;
inline constexpr uint8_t kKwNames = 172;

uint8_t OpcodeOf(Op op);
// The number of zeroed units that follow the opcode.
int CacheUnitsOf(Op op);

// The instruction that `opcode` and `oparg` spell, if any. A jump's `arg` is its distance.
std::optional<Instruction> Unpack(uint8_t opcode, int oparg);
// The inverse of Unpack(), for all but jumps.
int PackArgument(const Instruction& in);

}  // namespace dynamo::bytecode::cpython312
