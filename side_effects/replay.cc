#include "side_effects/replay.h"

#include <algorithm>
#include <array>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace dynamo::side_effects {

using bridge::Ref;

namespace {

bool HasValidOperands(const Replay::Step& step, size_t operand_count) {
  if (step.first < 0 || step.count < 0 || static_cast<size_t>(step.first) + step.count > operand_count) return false;
  switch (step.op) {
    case Replay::Op::kTuple:
    case Replay::Op::kList:
      return true;
    case Replay::Op::kNewDict:
      return step.count == 0;
    case Replay::Op::kCall:
      return step.count > 0;
    case Replay::Op::kSetItem:
      return step.count == 3;
    case Replay::Op::kDeleteItem:
      return step.count == 2;
  }
  return false;
}

}  // namespace

absl::StatusOr<Replay> Replay::FromParts(Parts parts, size_t loaded_count, size_t output_count) {
  size_t computed = 0;
  const auto exists = [&](Register at) {
    const std::array sizes = {parts.constants.size(), loaded_count, output_count, computed};  // By bank.
    return at.bank <= Register::Bank::kLast && static_cast<size_t>(at.index) < sizes[static_cast<size_t>(at.bank)];
  };
  if (!std::ranges::all_of(parts.constants, [](const Ref& constant) { return static_cast<bool>(constant); })) {
    return absl::InvalidArgumentError("a constant of the replay is missing");
  }
  for (const Step& step : parts.steps) {
    if (!HasValidOperands(step, parts.operands.size()) || !std::ranges::all_of(parts.OperandsOf(step), exists)) {
      return absl::InvalidArgumentError(absl::StrCat("step ", computed, " of the replay is malformed"));
    }
    ++computed;
  }
  if (!exists(parts.result)) return absl::InvalidArgumentError("the replay's result does not exist");
  Replay replay;
  replay.parts_ = std::move(parts);
  return replay;
}

Replay::Register Replay::Constant(PyObject* object) {
  parts_.constants.push_back(Ref::Borrow(object));
  return {Register::Bank::kConstant, static_cast<int32_t>(parts_.constants.size() - 1)};
}

Replay::Register Replay::Add(Op op, std::span<const Register> operands) {
  parts_.steps.push_back({op, static_cast<int32_t>(parts_.operands.size()), static_cast<int32_t>(operands.size())});
  parts_.operands.insert(parts_.operands.end(), operands.begin(), operands.end());
  return {Register::Bank::kComputed, static_cast<int32_t>(parts_.steps.size() - 1)};
}

Replay::Register Replay::Tuple(std::span<const Register> items) { return Add(Op::kTuple, items); }

Replay::Register Replay::List(std::span<const Register> items) { return Add(Op::kList, items); }

Replay::Register Replay::NewDict() { return Add(Op::kNewDict, {}); }

Replay::Register Replay::Call(PyObject* function, std::span<const Register> arguments) {
  std::vector<Register> operands = {Constant(function)};
  operands.insert(operands.end(), arguments.begin(), arguments.end());
  return Add(Op::kCall, operands);
}

void Replay::SetItem(Register dict, Register key, Register value) { Add(Op::kSetItem, std::array{dict, key, value}); }

void Replay::DeleteItem(Register dict, Register key) { Add(Op::kDeleteItem, std::array{dict, key}); }

PyObject* Replay::Execute(Op op, std::span<PyObject* const> operands) {
  switch (op) {
    case Op::kTuple:
      return bridge::NewTuple(operands).release();
    case Op::kList: {
      PyObject* list = PyList_New(std::ssize(operands));
      for (Py_ssize_t i = 0; list != nullptr && i < std::ssize(operands); ++i) {
        PyList_SET_ITEM(list, i, Py_NewRef(operands[i]));
      }
      return list;
    }
    case Op::kNewDict:
      return PyDict_New();
    case Op::kCall:
      return PyObject_Vectorcall(operands[0], operands.data() + 1, operands.size() - 1, nullptr);
    case Op::kSetItem:
    case Op::kDeleteItem: {
      const PyTypeObject& base = PyODict_Check(operands[0]) ? PyODict_Type : PyDict_Type;
      PyObject* value = op == Op::kSetItem ? operands[2] : nullptr;
      return base.tp_as_mapping->mp_ass_subscript(operands[0], operands[1], value) == 0 ? Py_NewRef(Py_None) : nullptr;
    }
  }
  return nullptr;
}

Ref Replay::Run(PyObject* const* loaded, PyObject* const* outputs) const {
  absl::InlinedVector<Ref, 16> computed;
  const auto read = [&](Register from) -> PyObject* {
    switch (from.bank) {
      case Register::Bank::kConstant:
        return parts_.constants[from.index].get();
      case Register::Bank::kLoaded:
        return loaded[from.index];
      case Register::Bank::kOutput:
        return outputs[from.index];
      case Register::Bank::kComputed:
        break;
    }
    return computed[from.index].get();
  };
  absl::InlinedVector<PyObject*, 16> operands;
  for (const Step& step : parts_.steps) {
    operands.clear();
    for (const Register operand : parts_.OperandsOf(step)) {
      operands.push_back(read(operand));
    }
    if (!computed.emplace_back(Ref::Steal(Execute(step.op, operands)))) return {};
  }
  return Ref::Borrow(read(parts_.result));
}

}  // namespace dynamo::side_effects
