#include "bytecode/decoder.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bytecode/exception_table.h"
#include "bytecode/line_table.h"
#include "bytecode/spelling.h"
#include "bytecode/validation.h"

namespace dynamo::bytecode {
namespace {

absl::Status ErrorAt(int unit, std::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat("at byte ", unit * kUnitBytes, ", the bytecode ", problem));
}

class Decoder {
 public:
  Decoder(const CodeParts& parts, std::vector<Position> positions, std::vector<std::optional<Handler>> handlers)
      : version_(parts.info.version),
        bytes_(parts.code),
        positions_(std::move(positions)),
        handlers_(std::move(handlers)),
        index_at_unit_(positions_.size(), -1) {}

  absl::StatusOr<std::vector<Instruction>> Run() && {
    if (absl::Status status = SplitIntoWords(); !status.ok()) return status;
    const std::vector<bool> is_target = Targets();
    for (size_t first = 0, end = 0; first < words_.size();) {
      for (end = std::max(end, first + 1); end < words_.size() && !is_target[places_[end].start];) ++end;
      const std::optional<Reading> reading = Read(version_, std::span(words_).subspan(first, end - first));
      if (!reading) return ErrorAt(places_[first].start, "has prefixes or an operand that make no instruction");
      Append(*reading, std::span(places_).subspan(first, reading->word_count));
      first += reading->word_count;
    }
    for (Instruction& in : instructions_) {
      if ((HasTarget(in.op) && !Resolve(in.target)) || (in.handler && !Resolve(in.handler->target))) {
        return ErrorAt(in.offset / kUnitBytes, "leads to a place where no instruction starts");
      }
    }
    return std::move(instructions_);
  }

 private:
  // Of a word, in units.
  struct Place {
    int start = 0;
    int opcode = 0;
    int target = -1;  // If it jumps.
  };

  int unit_count() const { return static_cast<int>(positions_.size()); }
  bool IsUnit(int unit) const { return unit >= 0 && unit < unit_count(); }

  absl::Status SplitIntoWords() {
    for (int unit = 0, start = 0, oparg = 0; start < unit_count();) {
      if (unit == unit_count() || oparg >= 1 << 22) return ErrorAt(start, "has prefixes that make no instruction");
      const std::string_view bytes = bytes_.substr(static_cast<size_t>(unit) * kUnitBytes);
      const auto number = static_cast<uint8_t>(bytes[0]);
      oparg = oparg << 8 | static_cast<uint8_t>(bytes[1]);
      const std::optional<Opcode> opcode = OpcodeNumbered(version_, number);
      if (!opcode) return ErrorAt(start, absl::StrCat("has the unknown instruction ", number, " ", oparg));
      const int at = std::exchange(unit, unit + 1 + EncodingOf(version_, *opcode).cache_units);
      if (unit > unit_count()) return ErrorAt(start, "ends inside an inline cache");
      if (opcode == Opcode::kExtendedArg) continue;

      const Word& word = words_.emplace_back(*opcode, std::exchange(oparg, 0));
      Place& place = places_.emplace_back(std::exchange(start, unit), at);
      if (const std::optional<Instruction> in = Unpack(version_, word); in && HasTarget(in->op)) {
        place.target = JumpsBackward(word.opcode) ? unit - word.oparg : unit + word.oparg;
      }
    }
    return absl::OkStatus();
  }

  // By unit.
  std::vector<bool> Targets() const {
    std::vector<bool> is_target(positions_.size());
    for (const Place& place : places_) {
      if (IsUnit(place.target)) is_target[place.target] = true;
      const std::optional<Handler>& handler = handlers_[place.opcode];
      if (handler && IsUnit(handler->target)) is_target[handler->target] = true;
    }
    return is_target;
  }

  // Their targets still count units.
  void Append(const Reading& reading, std::span<const Place> places) {
    const int main = places[reading.main_word].opcode;
    index_at_unit_[places.front().start] = static_cast<int>(instructions_.size());
    int start = places.front().start * kUnitBytes;
    for (Instruction in : reading.instructions) {
      if (HasTarget(in.op)) {
        in.arg = 0;
        in.target = places.back().target;
      }
      if (in.kw_names >= 0) in.kw_names_position = positions_[places.front().opcode];
      in.start = std::exchange(start, -1);
      in.offset = main * kUnitBytes;
      in.position = positions_[main];
      in.handler = handlers_[main];
      instructions_.push_back(in);
    }
  }

  bool Resolve(int& target) const {
    target = IsUnit(target) ? index_at_unit_[target] : -1;
    return target >= 0;
  }

  Version version_;
  std::string_view bytes_;
  std::vector<Position> positions_;
  std::vector<std::optional<Handler>> handlers_;
  std::vector<int> index_at_unit_;
  std::vector<Word> words_;
  std::vector<Place> places_;
  std::vector<Instruction> instructions_;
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
  auto instructions = Decoder(parts, *std::move(positions), *std::move(handlers)).Run();
  if (!instructions.ok()) return instructions.status();

  Code code = {.info = parts.info, .instructions = *std::move(instructions)};
  if (absl::Status status = Validate(code); !status.ok()) return status;
  return code;
}

}  // namespace dynamo::bytecode
