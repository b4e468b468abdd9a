// CPython's encoding: its opcodes in each version, their inline caches, and how an argument packs its flags.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "bytecode/instruction.h"

namespace dynamo::bytecode {

// Code is a sequence of units, each an opcode byte and an argument byte.
inline constexpr int kUnitBytes = 2;

enum class Opcode : uint8_t {
#define DYNAMO_OPCODE(opcode, ...) opcode,
#include "bytecode/opcodes.def"
#undef DYNAMO_OPCODE
};

// An opcode with the argument that its EXTENDED_ARG prefixes complete.
struct Word {
  Opcode opcode = Opcode::kNop;
  int oparg = 0;
};

struct Encoding {
  uint8_t number = 0;       // 0 if the version has no such opcode.
  uint8_t cache_units = 0;  // Zeroed units that follow it.
};

Encoding EncodingOf(Version version, Opcode opcode);
std::optional<Opcode> OpcodeNumbered(Version version, uint8_t number);
// The usual spelling of `op`, if the version has one.
std::optional<Opcode> OpcodeOf(Version version, Op op);
bool JumpsBackward(Opcode opcode);

// The instruction that `word` is or begins, if any. A jump's `arg` is its distance.
std::optional<Instruction> Unpack(Version version, Word word);
// The inverse of Unpack(), for all but jumps. Nothing if no one word of the version spells `in`.
std::optional<Word> Pack(Version version, const Instruction& in);

// From 3.13 on, COMPARE_OP converts its result to a bool if its argument has this bit.
inline constexpr int kComparisonGivesBool = 16;
// The order in which SET_FUNCTION_ATTRIBUTE takes the operands of a kMakeFunction.
inline constexpr std::array kFunctionAttributes = {kFunctionHasClosure, kFunctionHasAnnotations, kFunctionHasAnnotate,
                                                   kFunctionHasKwDefaults, kFunctionHasDefaults};

}  // namespace dynamo::bytecode
