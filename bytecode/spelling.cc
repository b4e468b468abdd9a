#include "bytecode/spelling.h"

namespace dynamo::bytecode {
namespace {

bool TestsTruth(Op op) { return op == Op::kPopJumpIfFalse || op == Op::kPopJumpIfTrue || op == Op::kUnaryNot; }

// A view of the words that may belong together.
class Reader {
 public:
  Reader(Version version, std::span<const Word> words) : version_(version), words_(words) {}

  std::optional<Reading> Read() const {
    if (std::optional<Reading> call = ReadCall()) return call;
    const std::optional<Instruction> first = At(0);
    if (!first) return std::nullopt;
    const auto [opcode, oparg] = words_[0];
    switch (opcode) {
      case Opcode::kCall:
        if (version_ == Version::k311) return std::nullopt;  // It needs a PRECALL.
        break;
      case Opcode::kCallKw:  // It needs its names.
        return std::nullopt;
      case Opcode::kLoadFastLoadFast:
      case Opcode::kLoadFastBorrowLoadFastBorrow:
      case Opcode::kStoreFastLoadFast:
      case Opcode::kStoreFastStoreFast: {
        const Op second = opcode == Opcode::kStoreFastStoreFast ? Op::kStoreFast : Op::kLoadFast;
        return Reading{.instructions = {{.op = first->op, .arg = oparg >> 4}, {.op = second, .arg = oparg & 15}}};
      }
      case Opcode::kJumpIfFalseOrPop:
      case Opcode::kJumpIfTrueOrPop:
        return Reading{.instructions = {{.op = Op::kCopy, .arg = 1}, *first, {.op = Op::kPopTop}}};
      case Opcode::kToBool:
        return WithConversion({});
      case Opcode::kCompareOp:
        if (version_ < Version::k313 || (oparg & kComparisonGivesBool) == 0) break;
        return WithConversion({.instructions = {*first}});
      case Opcode::kEndFor:
        if (version_ < Version::k313) break;
        if (!Is(1, Opcode::kPopTop) && !Is(1, Opcode::kPopIter)) return std::nullopt;
        return Reading{.word_count = 2, .instructions = {*first}};
      case Opcode::kMakeFunction:
        return WithAttributes({.instructions = {*first}});
      default:
        break;
    }
    return Reading{.instructions = {*first}};
  }

 private:
  bool Is(int index, Opcode opcode) const { return index < std::ssize(words_) && words_[index].opcode == opcode; }
  std::optional<Instruction> At(int index) const {
    return index < std::ssize(words_) ? Unpack(version_, words_[index]) : std::nullopt;
  }

  // A call with words before it.
  std::optional<Reading> ReadCall() const {
    const bool has_names = Is(0, Opcode::kKwNames) || (Is(0, Opcode::kLoadConst) && Is(1, Opcode::kCallKw));
    const bool has_precall = Is(has_names ? 1 : 0, Opcode::kPrecall);
    const int main = int{has_names} + int{has_precall};
    std::optional<Instruction> in = main > 0 && has_precall == (version_ == Version::k311) ? At(main) : std::nullopt;
    if (!in || (!Is(main, Opcode::kCall) && !Is(main, Opcode::kCallKw))) return std::nullopt;
    if (has_names) in->kw_names = words_[0].oparg;
    return Reading{.word_count = main + 1, .main_word = main, .instructions = {*in}};
  }

  // The first word ends by making a bool. An instruction that tests truth does that itself.
  Reading WithConversion(Reading reading) const {
    const std::optional<Instruction> next = At(1);
    if (next && TestsTruth(next->op) && !Is(1, Opcode::kToBool)) {
      reading.word_count = 2;
      reading.instructions.push_back(*next);
    } else {
      reading.instructions.insert(reading.instructions.end(), 2, {.op = Op::kUnaryNot});
    }
    return reading;
  }

  Reading WithAttributes(Reading reading) const {
    for (const int flag : kFunctionAttributes) {
      if (!Is(reading.word_count, Opcode::kSetFunctionAttribute) || words_[reading.word_count].oparg != flag) continue;
      reading.instructions[0].arg |= flag;
      ++reading.word_count;
    }
    return reading;
  }

  Version version_;
  std::span<const Word> words_;
};

Spelling EndingInMain(absl::InlinedVector<Word, 3> words) {
  const int main = static_cast<int>(words.size()) - 1;
  return {std::move(words), main};
}

Spelling SpellCall(Version version, const Instruction& in) {
  const bool has_names = in.kw_names >= 0;
  absl::InlinedVector<Word, 3> words;
  if (has_names) words.push_back({version >= Version::k313 ? Opcode::kLoadConst : Opcode::kKwNames, in.kw_names});
  if (version == Version::k311) words.push_back({Opcode::kPrecall, in.arg});
  words.push_back({has_names && version >= Version::k313 ? Opcode::kCallKw : Opcode::kCall, in.arg});
  return EndingInMain(std::move(words));
}

// What a version says in two words, for want of an opcode.
std::optional<Spelling> SpellOut(const Instruction& in) {
  switch (in.op) {
    case Op::kReturnConst:
      return EndingInMain({{Opcode::kLoadConst, in.arg}, {Opcode::kReturnValue}});
    case Op::kBinarySlice:
      return EndingInMain({{Opcode::kBuildSlice, 2}, {Opcode::kBinarySubscr}});
    case Op::kStoreSlice:
      return EndingInMain({{Opcode::kBuildSlice, 2}, {Opcode::kStoreSubscr}});
    default:
      return std::nullopt;
  }
}

// 3.11 has each of its four conditional jumps in both directions.
Opcode Reversed(Opcode forward) {
  return static_cast<Opcode>(static_cast<int>(forward) - static_cast<int>(Opcode::kPopJumpForwardIfFalse) +
                             static_cast<int>(Opcode::kPopJumpBackwardIfFalse));
}

}  // namespace

std::optional<Reading> Read(Version version, std::span<const Word> words) { return Reader(version, words).Read(); }

std::optional<Spelling> Spell(Version version, const Instruction& in, bool jumps_backward) {
  if (in.op == Op::kCall) return SpellCall(version, in);
  std::optional<Word> word = Pack(version, in);
  if (!word) return SpellOut(in);
  if (jumps_backward && !JumpsBackward(word->opcode)) word->opcode = Reversed(word->opcode);
  if (version < Version::k313) return Spelling{{*word}};

  if (TestsTruth(in.op)) return Spelling{{{Opcode::kToBool}, *word}};
  if (in.op == Op::kEndFor) return Spelling{{*word, {version >= Version::k314 ? Opcode::kPopIter : Opcode::kPopTop}}};
  if (in.op == Op::kCallFunctionEx && in.arg == 0 && version >= Version::k314) {
    return EndingInMain({{Opcode::kPushNull}, *word});
  }
  if (in.op != Op::kMakeFunction) return Spelling{{*word}};
  Spelling spelling = {{{Opcode::kMakeFunction}}};
  for (const int flag : kFunctionAttributes) {
    if ((in.arg & flag) != 0) spelling.words.push_back({Opcode::kSetFunctionAttribute, flag});
  }
  return spelling;
}

}  // namespace dynamo::bytecode
