#include "runtime/reports/trace_logger.h"

#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/log.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using bytecode::Instruction;
using bytecode::Operand;

std::string SourceText(const PyCodeObject& code, int line) {
  const Ref text =
      bridge::Call(bridge::Import("linecache", "getline").get(), {code.co_filename, bridge::NewInt(line).get()});
  return text ? std::string(absl::StripAsciiWhitespace(bridge::Str(text.get()))) : "";
}

// The name or the constant that the instruction's argument stands for, if any.
std::string OperandText(const PyCodeObject& code, const Instruction& instruction) {
  const auto item = [&](PyObject* table) { return PyTuple_GET_ITEM(table, instruction.arg); };
  switch (OperandOf(instruction.op)) {
    case Operand::kConstant:
      return absl::StrCat(" (", bridge::Repr(item(code.co_consts)), ")");
    case Operand::kName:
      return absl::StrCat(" (", bridge::Str(item(code.co_names)), ")");
    case Operand::kSlot:
    case Operand::kCell:
      return absl::StrCat(" (", bridge::Str(item(code.co_localsplusnames)), ")");
    default:
      return "";
  }
}

class TraceLogger final : public tracer::TraceObserver {
 public:
  explicit TraceLogger(const callbacks::CompileId& id) : tag_(absl::StrCat("[", ToString(id), "] ")) {}

  void BeforeInstruction(PyCodeObject* code, const Instruction& instruction, int depth) override {
    const auto start = [&] { return tag_ + std::string(2 * static_cast<size_t>(depth), ' '); };
    const int line = instruction.position.line;
    if (const Place place{code, line, depth}; line > 0 && std::exchange(last_place_, place) != place) {
      Log("trace_source", Level::kDebug, [&] {
        return absl::StrCat(start(), bridge::Str(code->co_filename), ":", line, " in ", bridge::Str(code->co_name),
                            ": ", SourceText(*code, line));
      });
    }
    Log("trace_bytecode", Level::kDebug,
        [&] { return absl::StrCat(start(), ToString(instruction), OperandText(*code, instruction)); });
  }

 private:
  using Place = std::tuple<const PyCodeObject*, int, int>;

  std::string tag_;
  Place last_place_;
};

}  // namespace

std::unique_ptr<tracer::TraceObserver> NewTraceLogger(const callbacks::CompileId& id) {
  const bool wanted = IsLogged("trace_source", Level::kDebug) || IsLogged("trace_bytecode", Level::kDebug);
  return wanted ? std::make_unique<TraceLogger>(id) : nullptr;
}

}  // namespace dynamo::runtime
