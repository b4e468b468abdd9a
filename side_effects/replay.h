#pragma once

#include <Python.h>

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "bridge/python/ref.h"

namespace dynamo::side_effects {

// What a compiled call does after its graph: builds the objects that escape, applies the held-back writes, and makes
// the result. It is a straight line of steps over registers. Every value from outside is loaded before the first step,
// so the steps see the old state whatever they store, and swaps work.
//
// Owns its constants. Needs the GIL; once built it does not change, so threads may share it.
class Replay {
 public:
  // A value that exists on each run.
  struct Register {
    enum class Bank : uint8_t { kConstant, kLoaded, kOutput, kComputed, kLast = kComputed };
    Bank bank = Bank::kConstant;
    int32_t index = 0;
  };

  // kCall calls its first operand with the rest. Step number `i` makes register `i` of the bank kComputed.
  enum class Op : uint8_t { kTuple, kList, kNewDict, kCall, kSetItem, kDeleteItem, kLast = kDeleteItem };
  struct Step {
    Op op = Op::kTuple;
    int32_t first = 0;  // In `operands`.
    int32_t count = 0;
  };
  struct Parts {
    std::vector<bridge::Ref> constants;
    std::vector<Register> operands;
    std::vector<Step> steps;
    Register result;

    std::span<const Register> OperandsOf(const Step& step) const {
      return std::span(operands).subspan(step.first, step.count);
    }
  };

  // Refuses a step with the wrong number of operands, and a register that does not exist by the time it is read.
  static absl::StatusOr<Replay> FromParts(Parts parts, size_t loaded_count, size_t output_count);
  const Parts& parts() const { return parts_; }

  Register Constant(PyObject* object);
  // Value number `index` of those that the guards gathered.
  static Register Loaded(int32_t index) { return {Register::Bank::kLoaded, index}; }
  // Output number `index` of the graph.
  static Register Output(int32_t index) { return {Register::Bank::kOutput, index}; }

  Register Tuple(std::span<const Register> items);
  Register List(std::span<const Register> items);
  Register NewDict();
  Register Call(PyObject* function, std::span<const Register> arguments);
  Register Call(PyObject* function, std::initializer_list<Register> arguments) {
    return Call(function, std::span(arguments.begin(), arguments.end()));
  }
  // Stores in or deletes from a dict or an OrderedDict, past any override of a subclass.
  void SetItem(Register dict, Register key, Register value);
  void DeleteItem(Register dict, Register key);

  void Return(Register result) { parts_.result = result; }

  // Runs the steps in order, and stops at the first that raises. Both arrays are borrowed.
  bridge::Ref Run(PyObject* const* loaded, PyObject* const* outputs) const;

 private:
  Register Add(Op op, std::span<const Register> operands);
  static PyObject* Execute(Op op, std::span<PyObject* const> operands);

  Parts parts_;
};

}  // namespace dynamo::side_effects
