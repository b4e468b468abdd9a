#include "runtime/capture/result_shape.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bridge/python/frame_hook.h"
#include "runtime/backends/backends.h"
#include "runtime/capture/source_values.h"
#include "runtime/errors.h"

namespace dynamo::runtime {
namespace {

using side_effects::Replay;
using Register = Replay::Register;
using Bank = Register::Bank;

// Divides a replay's steps into those that build its result and the rest.
class Slice {
 public:
  explicit Slice(const Replay::Parts& replay) : replay_(replay), builds_(replay.steps.size()) {
    Want(replay.result);
    for (bool grew = true; grew;) {
      grew = false;
      for (size_t i = 0; i < builds_.size(); ++i) {
        const std::optional<Register> target = TargetOf(replay.steps[i]);
        if (builds_[i] || !target || target->bank != Bank::kComputed || !builds_[target->index]) continue;
        Want({Bank::kComputed, static_cast<int32_t>(i)});
        grew = true;
      }
    }
  }

  bool StoresIntoExisting() const {
    return std::ranges::any_of(replay_.steps, [this](const Replay::Step& step) {
      const std::optional<Register> target = TargetOf(step);
      PyObject* callee = CalleeOf(step);
      const bool is_method = callee == nullptr || (!PyCFunction_Check(callee) && !PyType_Check(callee));
      return target && is_method && Exists(*target);
    });
  }

  // Such as a random number or an `id()`.
  bool ComputesResult() const {
    for (size_t i = 0; i < builds_.size(); ++i) {
      const Replay::Step& step = replay_.steps[i];
      if (!builds_[i] || !CallsPlainFunction(step)) continue;
      const bool reads_dict = step.count == 2 && replay_.OperandsOf(step)[1].bank == Bank::kComputed &&
                              PyCFunction_GET_SELF(CalleeOf(step)) == nullptr;
      if (!reads_dict && !RewrapsOutput(step)) return true;
    }
    return false;
  }

  bool HasOtherEffects() const {
    const auto varies = [](Register operand) { return operand.bank != Bank::kConstant; };
    for (size_t i = 0; i < builds_.size(); ++i) {
      if (!builds_[i] && std::ranges::any_of(replay_.OperandsOf(replay_.steps[i]), varies)) return true;
    }
    return false;
  }

  // The replay with only the steps that build its result.
  Replay::Parts Building() const {
    Replay::Parts sliced{.constants = replay_.constants};
    std::vector<Register> moved(builds_.size());
    const auto rename = [&moved](Register from) { return from.bank == Bank::kComputed ? moved[from.index] : from; };
    for (size_t i = 0; i < builds_.size(); ++i) {
      const Replay::Step& step = replay_.steps[i];
      if (!builds_[i]) continue;
      if (RewrapsOutput(step)) {
        moved[i] = replay_.OperandsOf(step)[1];
        continue;
      }
      moved[i] = {Bank::kComputed, static_cast<int32_t>(sliced.steps.size())};
      sliced.steps.push_back({step.op, static_cast<int32_t>(sliced.operands.size()), step.count});
      std::ranges::transform(replay_.OperandsOf(step), std::back_inserter(sliced.operands), rename);
    }
    sliced.result = rename(replay_.result);
    return sliced;
  }

 private:
  PyObject* CalleeOf(const Replay::Step& step) const {
    return step.op == Replay::Op::kCall ? replay_.constants[replay_.OperandsOf(step)[0].index].get() : nullptr;
  }

  // A C function that is not the `__new__` of a type.
  bool CallsPlainFunction(const Replay::Step& step) const {
    PyObject* callee = CalleeOf(step);
    if (callee == nullptr || !PyCFunction_Check(callee)) return false;
    return PyCFunction_GET_SELF(callee) == nullptr || !PyType_Check(PyCFunction_GET_SELF(callee));
  }

  // Such as making an inference tensor of one.
  bool RewrapsOutput(const Replay::Step& step) const {
    return CallsPlainFunction(step) && step.count == 2 && replay_.OperandsOf(step)[1].bank == Bank::kOutput;
  }

  // The object that a step may change or look into.
  std::optional<Register> TargetOf(const Replay::Step& step) const {
    if (step.op == Replay::Op::kSetItem || step.op == Replay::Op::kDeleteItem) return replay_.OperandsOf(step)[0];
    if (step.op == Replay::Op::kCall && step.count > 1) return replay_.OperandsOf(step)[1];
    return std::nullopt;
  }

  // Whether it is an object from before the call, or the `__dict__` of one.
  bool Exists(Register at) const {
    if (at.bank != Bank::kComputed) return at.bank != Bank::kOutput;
    const Replay::Step& step = replay_.steps[at.index];
    return CallsPlainFunction(step) && step.count == 2 && Exists(replay_.OperandsOf(step)[1]);
  }

  void Want(Register first) {
    for (std::vector<Register> pending = {first}; !pending.empty();) {
      const Register next = pending.back();
      pending.pop_back();
      if (next.bank != Bank::kComputed || builds_[next.index]) continue;
      builds_[next.index] = true;
      std::ranges::copy(replay_.OperandsOf(replay_.steps[next.index]), std::back_inserter(pending));
    }
  }

  const Replay::Parts& replay_;
  std::vector<bool> builds_;  // By step.
};

ResultShape Refuse(const std::string& reason) {
  PyErr_SetString(Errors().user_error, ("The call cannot be exported: " + reason).c_str());
  return {};
}

// The graph's outputs. Empty if `computed` has the wrong number of items.
std::optional<std::vector<PyObject*>> OutputsOf(const WholeFrame& whole, PyObject* computed) {
  const std::vector<int> passed =
      whole.capture.recording ? PassedThrough(*whole.capture.recording) : std::vector<int>();
  if (std::ranges::count(passed, -1) != PyTuple_GET_SIZE(computed)) return std::nullopt;
  std::vector<PyObject*> outputs;
  outputs.reserve(passed.size());
  for (Py_ssize_t next = 0; const int input : passed) {
    outputs.push_back(input >= 0 ? whole.capture.example_inputs[input].get() : PyTuple_GET_ITEM(computed, next++));
  }
  return outputs;
}

}  // namespace

ResultShape BuildResultShape(const WholeFrame& whole, PyObject* computed) {
  const bridge::FrameHookScope unhooked(nullptr);
  const tracer::Capture& capture = whole.capture;
  const Slice slice(capture.replay.parts());
  if (slice.StoresIntoExisting()) {
    return Refuse(absl::StrCat("it changes Python objects that outlive it, which a graph cannot do. It changes: ",
                               absl::StrJoin(capture.mutated, ", ")));
  }
  if (slice.ComputesResult()) return Refuse("its result holds a value that Python computes anew on each call.");

  const SourceValues values(capture.guards, capture.gathered, whole.frame());
  std::vector<PyObject*> loaded;
  std::ranges::transform(capture.gathered, std::back_inserter(loaded), [&](auto id) { return values.Of(id); });
  const std::optional<std::vector<PyObject*>> outputs = OutputsOf(whole, computed);
  if (!outputs || std::ranges::count(loaded, nullptr) > 0) return Refuse("what it reads changed while it was traced.");
  const absl::StatusOr<Replay> building = Replay::FromParts(slice.Building(), loaded.size(), outputs->size());
  if (!building.ok()) return Refuse(std::string(building.status().message()));

  return {.value = building->Run(loaded.data(), outputs->data()), .leaves_out_effects = slice.HasOtherEffects()};
}

}  // namespace dynamo::runtime
