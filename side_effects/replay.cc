#include "side_effects/replay.h"

#include <array>

#include "absl/container/inlined_vector.h"

namespace dynamo::side_effects {

using bridge::Ref;

Replay::Register Replay::Constant(PyObject* object) {
  constants_.push_back(Ref::Borrow(object));
  return {Register::Bank::kConstant, static_cast<int32_t>(constants_.size() - 1)};
}

Replay::Register Replay::Add(Op op, std::span<const Register> operands) {
  steps_.push_back({op, static_cast<int32_t>(operands_.size()), static_cast<int32_t>(operands.size())});
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  return {Register::Bank::kComputed, static_cast<int32_t>(steps_.size() - 1)};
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
        return constants_[from.index].get();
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
  for (const Step& step : steps_) {
    operands.clear();
    for (const Register operand : std::span(operands_).subspan(step.first, step.count)) {
      operands.push_back(read(operand));
    }
    if (!computed.emplace_back(Ref::Steal(Execute(step.op, operands)))) return {};
  }
  return Ref::Borrow(read(result_));
}

}  // namespace dynamo::side_effects
