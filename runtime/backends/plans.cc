#include "runtime/backends/plans.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bridge/torch/tensors.h"
#include "graph/aten/op_table.h"

namespace dynamo::runtime {

absl::StatusOr<PlanRequest> RequestFor(const tracer::Recording& recording, std::span<const int64_t> hints,
                                       NativeOptions options) {
  const graph::aten::Program& program = recording.program;
  PlanRequest request = {
      .device = program.FirstCudaDevice(), .symbols = recording.symbols, .hints = hints, .options = options};
  if (request.device == graph::aten::kCpu) return request;
  for (size_t position = 0; position < recording.calls.size(); ++position) {
    const graph::aten::Call& call = program.calls()[position];
    if (!recording.calls[position].op->is_view &&
        DeviceOfCall(program, call, recording.default_dtype) != request.device) {
      return absl::UnimplementedError(
          absl::StrCat(call.name, " cannot be part of code for ", bridge::DeviceName(request.device)));
    }
  }
  for (int input = 0; input < std::ssize(program.inputs()); ++input) {
    const int device = program.tensor(program.inputs()[input]).device;
    if (device == graph::aten::kCpu) request.host_inputs.push_back(input);
    if (device != graph::aten::kCpu && device != request.device)
      return absl::UnimplementedError("the graph spans several GPUs");
  }
  return request;
}

bool Buffers::Allocate(const graph::aten::Tensor& like, std::span<const int64_t> symbols) {
  const auto lengths = tracer::Constants(like.layout.sizes, symbols);
  const auto steps = tracer::Constants(like.layout.strides, symbols);
  tensors.push_back(bridge::NewTensor(static_cast<int>(like.dtype), lengths, steps, like.device));
  if (!tensors.back()) return false;
  const int64_t bytes = bridge::ElementSpan(lengths, steps) * ByteSize(like.dtype);
  addresses.push_back(bridge::ReadableData(tensors.back().get(), bytes).value_or(nullptr));
  return true;
}

std::vector<graph::aten::Tensor> OutputTensors(const graph::Graph& graph, int device) {
  std::vector<graph::aten::Tensor> tensors;
  for (const graph::Output& output : graph.outputs()) {
    tensors.push_back({.dtype = graph.dtype(output.value),
                       .layout = {.sizes = graph.sizes(output.value), .strides = output.strides},
                       .device = device});
  }
  return tensors;
}

std::vector<int> VersionBumps(const tracer::Recording& recording, const graph::aten::Lowered& lowered,
                              const std::vector<int>& view_calls) {
  std::vector<int> bumps;
  for (const auto& [input, count] : lowered.written_inputs) bumps.insert(bumps.end(), count, input);
  for (int position = 0; position < std::ssize(recording.calls); ++position) {
    const tracer::Operator& op = *recording.calls[position].op;
    if (!op.changes_metadata || op.name.starts_with("resize_")) continue;  // A recorded one keeps the sizes.
    if (std::ranges::binary_search(view_calls, position)) continue;
    bumps.push_back(tracer::InputBehind(recording.program, tracer::Operands(recording.program.calls()[position])[0]));
  }
  std::erase_if(bumps, [&](int input) { return input < 0 || recording.inputs[input].is_inference; });
  return bumps;
}

}  // namespace dynamo::runtime
