#include "bytecode/exception_table.h"

#include <algorithm>
#include <cstdint>

namespace dynamo::bytecode {
namespace {

// An entry is four numbers: start, length, target, and depth * 2 + push_lasti. They are written in digits of six bits,
// most significant first, and the entry's first byte is marked so that CPython can bisect the table.
constexpr int kDigitBits = 6;
constexpr int kMaxDigits = 5;
constexpr int kMoreDigits = 1 << kDigitBits;
constexpr int kEntryStart = 0x80;

// Consumes a number. Returns -1 if it is cut short or too long.
int ReadNumber(std::string_view& table) {
  int value = 0;
  for (int digits = 0; digits < kMaxDigits && !table.empty(); ++digits) {
    const auto byte = static_cast<uint8_t>(table.front());
    table.remove_prefix(1);
    value = value << kDigitBits | byte % kMoreDigits;
    if ((byte & kMoreDigits) == 0) return value;
  }
  return -1;
}

void WriteNumber(std::string& table, int value, int mark = 0) {
  for (int shift = (kMaxDigits - 1) * kDigitBits; shift > 0; shift -= kDigitBits) {
    if (value >> shift == 0) continue;
    table += static_cast<char>(mark | kMoreDigits | (value >> shift) % kMoreDigits);
    mark = 0;
  }
  table += static_cast<char>(mark | value % kMoreDigits);
}

}  // namespace

absl::StatusOr<std::vector<std::optional<Handler>>> DecodeExceptionTable(std::string_view table, int unit_count) {
  std::vector<std::optional<Handler>> handlers(unit_count);
  int previous_end = 0;
  while (!table.empty()) {
    const int start = ReadNumber(table);
    const int length = ReadNumber(table);
    const int target = ReadNumber(table);
    const int depth_and_lasti = ReadNumber(table);
    if (start < previous_end || length < 0 || start + length > unit_count || target < 0 || depth_and_lasti < 0) {
      return absl::InvalidArgumentError("the exception table is malformed");
    }
    const Handler handler = {.target = target, .depth = depth_and_lasti / 2, .push_lasti = depth_and_lasti % 2 != 0};
    std::fill_n(handlers.begin() + start, length, handler);
    previous_end = start + length;
  }
  return handlers;
}

std::string EncodeExceptionTable(std::span<const std::optional<Handler>> handlers) {
  std::string table;
  for (int start = 0, end = 0; start < std::ssize(handlers); start = end) {
    const std::optional<Handler>& handler = handlers[start];
    while (end < std::ssize(handlers) && handlers[end] == handler) ++end;
    if (!handler) continue;
    WriteNumber(table, start, kEntryStart);
    WriteNumber(table, end - start);
    WriteNumber(table, handler->target);
    WriteNumber(table, handler->depth * 2 + (handler->push_lasti ? 1 : 0));
  }
  return table;
}

}  // namespace dynamo::bytecode
