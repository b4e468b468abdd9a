#include "bytecode/line_table.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace dynamo::bytecode {
namespace {

// An entry starts with the byte 1FFFFLLL: its form, and the number of units it covers less one.
constexpr int kEntryStart = 0x80;
constexpr int kMaxEntryUnits = 8;

// Forms below kOneLine stay on the line, and hold the high bits of the column. kOneLine and the next two advance by 0,
// 1 and 2 lines.
constexpr int kOneLine = 10;
constexpr int kNoColumns = 13;
constexpr int kLong = 14;
constexpr int kNoPosition = 15;

// Numbers are written in digits of six bits, least significant first.
constexpr int kDigitBits = 6;
constexpr int kMoreDigits = 1 << kDigitBits;

class Reader {
 public:
  Reader(std::string_view table, int first_line) : rest_(table), line_(first_line) {}

  bool at_end() const { return rest_.empty(); }
  bool ok() const { return ok_; }

  // Reads an entry, and returns its position and how many units it covers.
  std::pair<Position, int> ReadEntry() {
    const int header = Byte();
    ok_ &= (header & kEntryStart) != 0;
    return {ReadPosition(header >> 3 & 0xf), (header & 7) + 1};
  }

 private:
  Position ReadPosition(int form) {
    if (form == kNoPosition) return {};
    if (form < kOneLine) {
      const int byte = Byte();
      const int column = form << 3 | byte >> 4;
      return {line_, line_, column, column + (byte & 0xf)};
    }
    line_ = Narrow(line_ + (form < kNoColumns ? form - kOneLine : Signed()));
    if (form < kNoColumns) return {line_, line_, Byte(), Byte()};
    if (form == kNoColumns) return {line_, line_};
    return {line_, Narrow(line_ + Unsigned()), Narrow(Unsigned() - 1), Narrow(Unsigned() - 1)};
  }

  int Byte() {
    ok_ &= !at_end();
    if (at_end()) return 0;
    const auto byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return byte;
  }

  int64_t Unsigned() {
    int64_t value = 0;
    for (int shift = 0; shift < 32; shift += kDigitBits) {
      const int byte = Byte();
      value |= int64_t{byte % kMoreDigits} << shift;
      if ((byte & kMoreDigits) == 0) return value;
    }
    ok_ = false;
    return 0;
  }

  int64_t Signed() {
    const int64_t value = Unsigned();
    return value % 2 == 0 ? value / 2 : -(value / 2);
  }

  int Narrow(int64_t value) {
    ok_ &= std::in_range<int>(value);
    return static_cast<int>(value);
  }

  std::string_view rest_;
  int line_;
  bool ok_ = true;
};

class Writer {
 public:
  explicit Writer(int first_line) : line_(first_line) {}

  // Writes `position` in the shortest form that holds it.
  void WriteEntry(const Position& position, int units) {
    const auto header = [&](int form) { Byte(kEntryStart | form << 3 | (units - 1)); };
    const auto [line, end_line, column, end_column] = position;
    if (line < 0) return header(kNoPosition);
    const int64_t advance = int64_t{line} - std::exchange(line_, line);
    const bool has_columns = column >= 0 && end_column >= 0;
    const bool one_line = end_line <= line;
    if (one_line && !has_columns) {
      header(kNoColumns);
      Signed(advance);
    } else if (one_line && advance == 0 && column < kOneLine * 8 && end_column >= column && end_column < column + 16) {
      header(column >> 3);
      Byte((column & 7) << 4 | (end_column - column));
    } else if (one_line && advance >= 0 && advance < 3 && column < 128 && end_column < 128) {
      header(kOneLine + static_cast<int>(advance));
      Byte(column);
      Byte(end_column);
    } else {
      header(kLong);
      Signed(advance);
      Unsigned(one_line ? 0 : end_line - line);
      Unsigned(int64_t{std::max(column, -1)} + 1);
      Unsigned(int64_t{std::max(end_column, -1)} + 1);
    }
  }

  std::string Finish() && { return std::move(table_); }

 private:
  void Byte(int64_t byte) { table_ += static_cast<char>(byte); }

  void Unsigned(int64_t value) {
    for (; value >= kMoreDigits; value >>= kDigitBits) Byte(kMoreDigits | value % kMoreDigits);
    Byte(value);
  }

  void Signed(int64_t value) { Unsigned(value < 0 ? -value * 2 + 1 : value * 2); }

  std::string table_;
  int line_;
};

}  // namespace

absl::StatusOr<std::vector<Position>> DecodeLineTable(std::string_view table, int first_line, int unit_count) {
  std::vector<Position> positions;
  positions.reserve(unit_count);
  for (Reader reader(table, first_line); !reader.at_end();) {
    const auto [position, units] = reader.ReadEntry();
    if (!reader.ok()) return absl::InvalidArgumentError("the line table is malformed");
    positions.insert(positions.end(), units, position);
  }
  positions.resize(unit_count);
  return positions;
}

std::string EncodeLineTable(std::span<const Position> positions, int first_line) {
  Writer writer(first_line);
  while (!positions.empty()) {
    int units = 1;
    while (units < kMaxEntryUnits && units < std::ssize(positions) && positions[units] == positions[0]) ++units;
    writer.WriteEntry(positions[0], units);
    positions = positions.subspan(units);
  }
  return std::move(writer).Finish();
}

}  // namespace dynamo::bytecode
