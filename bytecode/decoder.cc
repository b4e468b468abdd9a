#include "bytecode/decoder.h"

#include <cstdint>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bytecode/cpython312.h"
#include "bytecode/exception_table.h"
#include "bytecode/line_table.h"
#include "bytecode/validation.h"

namespace dynamo::bytecode {
namespace {

using cpython312::kUnitBytes;

absl::Status ErrorAt(int unit, std::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat("at byte ", unit * kUnitBytes, ", the bytecode ", problem));
}

class Decoder {
 public:
  Decoder(std::string_view bytes, std::vector<Position> positions, std::vector<std::optional<Handler>> handlers)
      : bytes_(bytes), positions_(std::move(positions)), handlers_(std::move(handlers)) {}

  absl::StatusOr<std::vector<Instruction>> Run() {
    std::vector<Instruction> instructions;
    std::vector<int> index_at_unit(unit_count(), -1);
    while (unit_ < unit_count()) {
      index_at_unit[unit_] = static_cast<int>(instructions.size());
      const int start = unit_ * kUnitBytes;
      absl::StatusOr<Instruction> in = ReadInstruction();
      if (!in.ok()) return in.status();
      in->start = start;
      instructions.push_back(*in);
    }
    const auto resolve = [&](int& target) {
      target = target >= 0 && target < unit_count() ? index_at_unit[target] : -1;
      return target >= 0;
    };
    for (Instruction& in : instructions) {
      if ((HasTarget(in.op) && !resolve(in.target)) || (in.handler && !resolve(in.handler->target))) {
        return ErrorAt(in.offset / kUnitBytes, "leads to a place where no instruction starts");
      }
    }
    return instructions;
  }

 private:
  // An opcode with the argument that its EXTENDED_ARG prefixes complete.
  struct Word {
    uint8_t opcode = 0;
    int oparg = 0;
    int unit = 0;
  };

  int unit_count() const { return static_cast<int>(positions_.size()); }

  std::optional<Word> ReadWord() {
    for (int oparg = 0; unit_ < unit_count() && oparg < 1 << 22;) {
      const std::string_view unit = bytes_.substr(static_cast<size_t>(unit_++) * kUnitBytes);
      const auto opcode = static_cast<uint8_t>(unit[0]);
      oparg = oparg << 8 | static_cast<uint8_t>(unit[1]);
      if (opcode != cpython312::kExtendedArg) return Word{.opcode = opcode, .oparg = oparg, .unit = unit_ - 1};
    }
    return std::nullopt;
  }

  // Reads an instruction whose targets still count units.
  absl::StatusOr<Instruction> ReadInstruction() {
    const int start = unit_;
    std::optional<Word> word = ReadWord();
    std::optional<Word> kw_names;
    if (word && word->opcode == cpython312::kKwNames) kw_names = std::exchange(word, ReadWord());
    if (!word) return ErrorAt(start, "has prefixes that make no instruction");

    std::optional<Instruction> in = cpython312::Unpack(word->opcode, word->oparg);
    if (!in) return ErrorAt(start, absl::StrCat("has the unknown instruction ", word->opcode, " ", word->oparg));
    unit_ += cpython312::CacheUnitsOf(in->op);
    if (unit_ > unit_count()) return ErrorAt(start, "ends inside an inline cache");

    if (kw_names) {
      in->kw_names = kw_names->oparg;
      in->kw_names_position = positions_[kw_names->unit];
    }
    if (HasTarget(in->op)) {
      const int distance = std::exchange(in->arg, 0);
      in->target = JumpsBackward(in->op) ? unit_ - distance : unit_ + distance;
    }
    in->offset = word->unit * kUnitBytes;
    in->position = positions_[word->unit];
    in->handler = handlers_[word->unit];
    return *in;
  }

  std::string_view bytes_;
  std::vector<Position> positions_;
  std::vector<std::optional<Handler>> handlers_;
  int unit_ = 0;  // The next one to read.
};

}  // namespace

absl::StatusOr<Code> Decode(const CodeParts& parts) {
  if (parts.code.size() % kUnitBytes != 0 || parts.code.size() > std::numeric_limits<int>::max()) {
    return absl::InvalidArgumentError(absl::StrCat("bytecode cannot be ", parts.code.size(), " bytes long"));
  }
  const int unit_count = static_cast<int>(parts.code.size() / kUnitBytes);
  auto positions = DecodeLineTable(parts.line_table, parts.info.first_line, unit_count);
  if (!positions.ok()) return positions.status();
  auto handlers = DecodeExceptionTable(parts.exception_table, unit_count);
  if (!handlers.ok()) return handlers.status();
  auto instructions = Decoder(parts.code, *std::move(positions), *std::move(handlers)).Run();
  if (!instructions.ok()) return instructions.status();

  Code code = {.info = parts.info, .instructions = *std::move(instructions)};
  if (absl::Status status = Validate(code); !status.ok()) return status;
  return code;
}

}  // namespace dynamo::bytecode
