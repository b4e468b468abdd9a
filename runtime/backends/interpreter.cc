#include "runtime/backends/interpreter.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "bridge/torch/autograd.h"
#include "runtime/backends/aten_call.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using graph::aten::Call;
using graph::aten::TensorId;
using tracer::Operands;

// Whether `call` makes `id`, rather than handing back a tensor that it was given.
bool Makes(const Call& call, TensorId id) { return std::ranges::count(Operands(call), id) == 0; }

bool OwnsStorage(const graph::aten::Program& program, TensorId id) { return tracer::BaseOf(program, id) == id; }

// Walks back from `targets`, keeping each call for which `keep` holds, and wanting its operands.
std::vector<int> Slice(const tracer::Recording& recording, absl::Span<const TensorId> targets,
                       absl::FunctionRef<bool(int position, const std::vector<bool>& wanted)> keep) {
  std::vector<bool> wanted(recording.program.num_tensors());
  for (const TensorId id : targets) wanted[id.index] = true;
  std::vector<int> kept;
  for (int position = static_cast<int>(recording.calls.size()) - 1; position >= 0; --position) {
    if (!keep(position, wanted)) continue;
    kept.push_back(position);
    for (const TensorId id : Operands(recording.program.calls()[position])) wanted[id.index] = true;
  }
  std::ranges::reverse(kept);
  return kept;
}

RunResult RunGraph(const Stretch& stretch, std::vector<Ref>& tensors, std::span<const int64_t> symbols) {
  const auto holds = [&](const auto& assumption) {
    return bridge::RequiresGrad(tensors[assumption.first.index].get()) == assumption.second;
  };
  if (stretch.graph == nullptr || !std::ranges::all_of(stretch.assumptions, holds)) return RunResult::kRerunEagerly;
  absl::InlinedVector<PyObject*, 16> inputs;
  for (const TensorId id : stretch.inputs) inputs.push_back(tensors[id.index].get());
  absl::InlinedVector<Ref, 4> numbers;
  for (const int64_t value : symbols) {
    inputs.push_back(numbers.emplace_back(bridge::NewInt(value)).get());
    if (inputs.back() == nullptr) return RunResult::kRaised;
  }
  absl::InlinedVector<PyObject*, 4> outputs(stretch.outputs.size());
  const RunResult result = stretch.graph->Run(inputs.data(), outputs.data());
  for (size_t k = 0; result == RunResult::kOk && k < outputs.size(); ++k) {
    tensors[stretch.outputs[k].index] = Ref::Steal(outputs[k]);
  }
  return result;
}

// Binds or checks what a call has revealed. False, with the Python error set, if the recording does not serve that.
bool Measure(const tracer::PythonCall& python, const tracer::Measurement& measurement, PyObject* returned,
             std::span<int64_t> symbols) {
  const int64_t value = python.result_paths.empty()
                            ? PyLong_AsLongLong(returned)
                            : PyObject_Length(tracer::ResultAt(returned, python.result_paths[0]));
  if (measurement.binds) symbols[measurement.size.AsAtom()->index] = value;
  const graph::Range range = measurement.size.range();
  if (value >= range.min && value <= range.max && Evaluate(measurement.size, symbols) == value &&
      std::ranges::all_of(measurement.conditions, [&](const auto& each) { return each.HoldsFor(symbols); })) {
    return true;
  }
  PyErr_Format(PyExc_RuntimeError, "the compiled code does not serve the size %lld, which %s gave",
               static_cast<long long>(value), python.op->name.c_str());
  return false;
}

}  // namespace

std::vector<int> NeededCalls(const tracer::Recording& recording) {
  return Slice(recording, recording.outputs, [&](int position, const std::vector<bool>& wanted) {
    const Call& call = recording.program.calls()[position];
    const bool is_optional = call.row != nullptr && (recording.calls[position].op->is_view || call.name == "clone");
    return !is_optional || std::ranges::any_of(call.results, [&](TensorId id) { return wanted[id.index]; });
  });
}

std::vector<int> ViewCalls(const tracer::Recording& recording, absl::Span<const TensorId> targets) {
  return Slice(recording, targets, [&](int position, const std::vector<bool>& wanted) {
    const Call& call = recording.program.calls()[position];
    return std::ranges::any_of(call.results, [&](TensorId id) {
      return wanted[id.index] && !OwnsStorage(recording.program, id) && Makes(call, id);
    });
  });
}

Interpreter::Interpreter(const tracer::Recording& recording, const std::vector<int>& calls)
    : Interpreter(recording, std::vector<Stretch>{{.calls = calls}}) {}

Interpreter::Interpreter(const tracer::Recording& recording, std::vector<Stretch> stretches)
    : recording_(recording), stretches_(std::move(stretches)) {
  for (const Stretch& stretch : stretches_) {
    for (const int position : stretch.calls) steps_.push_back({.call = position});
  }
  std::vector<bool> used_later(recording.program.num_tensors());
  for (const TensorId id : recording.outputs) used_later[id.index] = true;
  for (size_t i = steps_.size(); i-- > 0;) {
    const Call& call = recording.program.calls()[steps_[i].call];
    tracer::TensorIds touched = Operands(call);
    touched.insert(touched.end(), call.results.begin(), call.results.end());
    for (const TensorId id : touched) {
      if (!used_later[id.index]) steps_[i].last_uses.push_back(id);
      used_later[id.index] = true;
    }
  }
}

std::optional<int> Interpreter::Run(std::vector<Ref>& tensors, std::span<const int64_t> passed, int undo_limit) const {
  tracer::SymbolValues values(passed.begin(), passed.end());
  const std::span<int64_t> symbols(values);
  const ReplayScope scope;
  auto step = steps_.begin();
  for (const Stretch& stretch : stretches_) {
    const RunResult result = RunGraph(stretch, tensors, symbols);
    if (result == RunResult::kRaised) return stretch.calls.back();
    for (const auto end = step + std::ssize(stretch.calls); step != end; ++step) {
      if (result != RunResult::kOk && !RunCall(step->call, tensors, symbols, undo_limit)) return step->call;
      for (const TensorId id : step->last_uses) tensors[id.index] = Ref();
    }
  }
  return std::nullopt;
}

bool Interpreter::RunCall(int position, std::vector<Ref>& tensors, std::span<int64_t> symbols, int undo_limit) const {
  const Call& call = recording_.program.calls()[position];
  const Ref returned = MakeCall(recording_, position, symbols, [&](TensorId id) { return tensors[id.index].get(); });
  if (!returned) return false;
  const tracer::PythonCall& python = recording_.calls[position];
  if (python.measurement && !Measure(python, *python.measurement, returned.get(), symbols)) return false;
  for (int k = 0; k < std::ssize(call.results); ++k) {
    Ref& slot = tensors[call.results[k].index];
    if (slot) continue;  // An argument, handed back, or a view that has been made before.
    if (call.row != nullptr || !OwnsStorage(recording_.program, call.results[k])) {
      slot = Ref::Borrow(tracer::ResultAt(returned.get(), python.result_paths[k]));
      if (slot) continue;
    }
    slot =
        CheckedResult(recording_, position, symbols, k, returned.get(),
                      position < undo_limit && !call.effects.external ? OnWrongStrides::kFail : OnWrongStrides::kCopy);
    if (!slot) return false;
  }
  return true;
}

}  // namespace dynamo::runtime
