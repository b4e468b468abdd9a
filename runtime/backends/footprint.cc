#include "runtime/backends/footprint.h"

#include <algorithm>
#include <optional>

#include "bridge/torch/tensors.h"

namespace dynamo::runtime {
namespace {

using graph::aten::TensorId;

bool MayRaise(const tracer::Recording& recording, int position) {
  const graph::aten::Program& program = recording.program;
  const graph::aten::Call& call = program.calls()[position];
  // Autograd judges a call by the history of the real inputs, which stand-ins do not have.
  const bool autograd_may_object = recording.needs_gradients && call.grad_enabled;
  const tracer::TensorIds operands = tracer::Operands(call);
  const auto is_on_cuda = [&](TensorId id) { return program.tensor(id).device != graph::aten::kCpu; };
  if (call.row == nullptr || std::ranges::none_of(operands, is_on_cuda))
    return autograd_may_object || tracer::MayFail(program, call, *recording.calls[position].op);
  // On a GPU bad data is a device assert, after which nothing runs. Saving inputs costs launches there, so this is
  // exact.
  const auto is_input = [&](TensorId id) { return tracer::InputBehind(program, id) >= 0; };
  const auto is_inference = [&](TensorId id) {
    return is_input(id) && recording.inputs[tracer::InputBehind(program, id)].is_inference;
  };
  return autograd_may_object &&
         (std::ranges::any_of(tracer::ChangedTensors(call, *recording.calls[position].op), is_input) ||
          std::ranges::any_of(operands, is_inference));
}

void PlanJournal(const tracer::Recording& recording, Footprint& footprint) {
  const graph::aten::Program& program = recording.program;
  std::vector<bool> noted(program.num_storages());
  for (size_t position = 0; position < recording.calls.size(); ++position) {
    const graph::aten::Call& call = program.calls()[position];
    const tracer::Operator& op = *recording.calls[position].op;
    const tracer::TensorIds changed = tracer::ChangedTensors(call, op);
    for (const TensorId id : changed) footprint.journal_copies |= noted[program.tensor(id).storage.index];
    if (!call.effects.external) continue;
    if (!op.is_custom || !changed.empty()) return;
    for (const TensorId id : call.results) noted[program.tensor(id).storage.index] = true;
  }
  footprint.journaled = true;
}

}  // namespace

Footprint Footprint::Of(const tracer::Recording& recording) {
  const graph::aten::Program& program = recording.program;
  Footprint footprint{.passed_tensors = recording.used_inputs.size(),
                      .symbol_count = recording.symbols.size(),
                      .saves_tensors = recording.needs_gradients};
  int passed = 0;
  for (size_t i = 0; i < recording.inputs.size(); ++i) {
    const graph::aten::Tensor& tensor = program.tensor(program.inputs()[i]);
    PyObject* constant = recording.inputs[i].constant.get();
    footprint.inputs.push_back(
        {.passed = constant == nullptr ? passed++ : -1,
         .constant = constant,
         .span_bytes = graph::StorageExtent(tensor.layout.sizes, tensor.layout.strides) * ByteSize(tensor.dtype),
         .is_inference = recording.inputs[i].is_inference,
         .device = tensor.device});
  }
  for (int position = 0; position < std::ssize(program.calls()); ++position) {
    const graph::aten::Call& call = program.calls()[position];
    footprint.draws_random |= call.effects.random || call.effects.external;
    if (call.effects.external) footprint.first_external = std::min(footprint.first_external, position);
    if (MayRaise(recording, position)) footprint.last_fallible = position;
    for (const TensorId id : tracer::WrittenTensors(call)) {
      const int input = tracer::InputBehind(program, id);
      if (input < 0) continue;
      footprint.first_write = std::min(footprint.first_write, position);
      if (std::ranges::count(footprint.written, input) == 0) footprint.written.push_back(input);
    }
  }
  if (footprint.first_external != kNever) PlanJournal(recording, footprint);
  return footprint;
}

bool Footprint::Locate(PyObject* const* passed, InputData& data) const {
  if (std::ranges::any_of(inputs, [passed](const Input& input) { return input.Tensor(passed) == Py_None; }))
    return false;
  for (size_t i = 0; i < symbol_count; ++i) data.symbols.push_back(PyLong_AsLongLong(passed[passed_tensors + i]));
  // First, because it can move the data of other inputs on the same storage.
  for (const int input : written) {
    if (!bridge::WritableData(inputs[input].Tensor(passed), inputs[input].SpanBytes(data))) return false;
  }
  data.addresses.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<void*> address = bridge::ReadableData(inputs[i].Tensor(passed), inputs[i].SpanBytes(data));
    if (!address) return false;
    data.addresses[i] = *address;
  }
  return true;
}

bool Footprint::HasOverlap(const InputData& data) const {
  const auto begin = [&](size_t i) { return reinterpret_cast<intptr_t>(data.addresses[i]); };
  const auto end = [&](size_t i) { return begin(i) + inputs[i].SpanBytes(data); };
  for (const size_t target : written) {
    for (size_t other = 0; other < inputs.size(); ++other) {
      if (other != target && std::max(begin(target), begin(other)) < std::min(end(target), end(other))) return true;
    }
  }
  return false;
}

}  // namespace dynamo::runtime
