#include "runtime/backends/training/gradient_flow.h"

#include <algorithm>

#include "bridge/torch/releases.h"

namespace dynamo::runtime {
namespace {

using graph::aten::Call;
using graph::aten::TensorId;

void Include(GradientFlow::Sinks& sinks, const GradientFlow::Sinks& more) {
  sinks.resize(std::max(sinks.size(), more.size()));
  for (size_t word = 0; word < more.size(); ++word) sinks[word] |= more[word];
}

// The statistics of a group norm have gradients too, which in some releases do not reach its parameters.
bool ShapesFirstResultOnly(const Call& call, TensorId operand) {
  return call.name == "native_group_norm" && operand != tracer::Operands(call).front() &&
         !bridge::DiffersFromOpTable("native_group_norm_backward");
}

}  // namespace

GradientFlow::GradientFlow(const tracer::Recording& recording, std::span<const TensorId> sinks)
    : program_(recording.program),
      may_require_grad_(recording.requires_grad),
      writes_history_(recording.calls.size()),
      of_calls_(recording.calls.size()),
      of_storages_(program_.num_storages()) {
  FindWritesOfHistory();
  const auto of = [&](TensorId id) -> Sinks& { return of_storages_[program_.tensor(id).storage.index]; };
  for (size_t number = 0; number < sinks.size(); ++number) {
    Sinks one(number / 64 + 1);
    one.back() = uint64_t{1} << number % 64;
    if (MayRequireGrad(sinks[number])) Include(of(sinks[number]), one);
  }
  for (size_t position = of_calls_.size(); position-- > 0;) {
    const Call& call = program_.calls()[position];
    tracer::TensorIds targets = tracer::WrittenTensors(call);
    targets.insert(targets.end(), call.results.begin(), call.results.end());
    for (const TensorId id : targets) Include(of_calls_[position], of(id));
    if (!call.grad_enabled || std::ranges::none_of(targets, [&](TensorId id) { return MayRequireGrad(id); })) continue;
    for (const TensorId id : tracer::Operands(call)) {
      if (MayRequireGrad(id))
        Include(of(id), ShapesFirstResultOnly(call, id) ? of(call.results[0]) : of_calls_[position]);
    }
  }
}

void GradientFlow::FindWritesOfHistory() {
  for (size_t position = 0; position < writes_history_.size(); ++position) {
    const Call& call = program_.calls()[position];
    // A write that the schema does not declare is not one that autograd knows of.
    const bool is_hidden = !call.effects.bumps_versions && std::ranges::none_of(call.results, [&](TensorId id) {
      return std::ranges::count(tracer::Operands(call), id) > 0;
    });
    if (!call.grad_enabled || is_hidden ||
        std::ranges::none_of(tracer::Operands(call), [&](TensorId id) { return MayRequireGrad(id); })) {
      continue;
    }
    for (const TensorId id : tracer::WrittenTensors(call)) {
      const graph::DType dtype = program_.tensor(id).dtype;
      // Other writes, such as `lt_`, give even these a history.
      if ((graph::IsInteger(dtype) || dtype == graph::DType::kBool) && call.name == "copy_") continue;
      writes_history_[position] = true;
      may_require_grad_[id.index] = may_require_grad_[tracer::BaseOf(program_, id).index] = true;
    }
  }
}

}  // namespace dynamo::runtime
