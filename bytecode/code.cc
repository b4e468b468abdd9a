#include "bytecode/code.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace dynamo::bytecode {

std::vector<Slot> SlotsOf(const CodeInfo& info) {
  std::vector<Slot> slots;
  slots.reserve(info.local_names.size() + info.cell_names.size() + info.free_names.size());
  for (const std::string& name : info.local_names) slots.push_back({.name = name});
  for (const std::string& name : info.cell_names) {
    const auto local = std::find(info.local_names.begin(), info.local_names.end(), name);
    if (local == info.local_names.end()) {
      slots.push_back({.name = name, .is_cell = true});
    } else {
      slots[local - info.local_names.begin()].is_cell = true;
    }
  }
  for (const std::string& name : info.free_names) slots.push_back({.name = name, .is_free = true});
  return slots;
}

std::string ToString(const Code& code) {
  std::string text;
  int index = 0;
  for (const Instruction& in : code.instructions) {
    absl::StrAppend(&text, index++, ": ", ToString(in));
    if (in.position.line >= 0) absl::StrAppend(&text, ", line ", in.position.line);
    if (in.handler) absl::StrAppend(&text, ", handler ", in.handler->target);
    text += '\n';
  }
  return text;
}

}  // namespace dynamo::bytecode
