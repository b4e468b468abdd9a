// The part of OpLog that cuts regions out of the program and records the compound calls that run them.
#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "tracer/recording/excerpt.h"
#include "tracer/recording/op_log.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using graph::aten::Call;
using graph::aten::Result;
using graph::aten::TensorId;

bool RequiresGrad(const Ref& tensor) { return bridge::IsTrue(bridge::GetAttr(tensor.get(), "requires_grad")); }

Result FreshLike(const graph::aten::Tensor& tensor) {
  return {.dtype = tensor.dtype,
          .layout = {.sizes = tensor.layout.sizes, .strides = tensor.layout.strides},
          .device = tensor.device};
}

Result Stacked(const graph::aten::Tensor& row, graph::Size count) {
  Result result{.dtype = row.dtype, .layout = {.sizes = row.layout.sizes}, .device = row.device};
  result.layout.sizes.insert(result.layout.sizes.begin(), count);
  result.layout.strides = graph::ContiguousStrides(result.layout.sizes);
  return result;
}

}  // namespace

bool OpLog::MadeSince(size_t first_call, PyObject* stand_in) const {
  const TensorId base = BaseOf(recording_.program, ids_.at(stand_in));
  return std::ranges::any_of(recording_.program.calls().subspan(first_call), [base](const Call& call) {
    return std::ranges::count(call.results, base) > 0 && std::ranges::count(Operands(call), base) == 0;
  });
}

absl::StatusOr<Region> OpLog::Outline(size_t first_call, absl::Span<PyObject* const> outputs) {
  const std::span<const Call> calls = recording_.program.calls().subspan(first_call);
  std::vector<int> positions(calls.size());
  std::iota(positions.begin(), positions.end(), static_cast<int>(first_call));
  std::vector<TensorId> output_ids;
  for (PyObject* output : outputs) output_ids.push_back(ids_.at(output));
  absl::StatusOr<Region> excerpt =
      Excerpt(recording_, positions, output_ids, bridge::GradEnabled() ? RequiresGradByTensor() : std::vector<bool>());
  if (!excerpt.ok()) return excerpt.status();
  Region region = *std::move(excerpt);
  Recording& inner = region.recording;
  for (size_t i = 0; i < calls.size(); ++i) {
    const Call& call = inner.program.calls()[i];
    const PythonCall& python = inner.calls[i];
    if (std::ranges::any_of(ChangedTensors(call, *python.op),
                            [&](TensorId id) { return InputBehind(inner.program, id) >= 0; })) {
      return absl::FailedPreconditionError(absl::StrCat("`", call.name, "` writes to a tensor from outside it"));
    }
    if (python.measurement) return absl::UnimplementedError("a size in a nested graph depends on data");
    inner.needs_gradients |= python.compound != nullptr && python.compound->kind == Compound::Kind::kAutograd;
  }
  for (size_t k = 0; k < outputs.size(); ++k) region.requires_grad[k] = RequiresGrad(Ref::Borrow(outputs[k]));
  inner.grad_enabled = bridge::GradEnabled() && !inference_;
  for (const TensorId source : region.sources) {
    inner.needs_gradients |= inner.grad_enabled && RequiresGrad(entries_[source.index].stand_in);
  }

  for (const Call& call : calls) {
    for (const TensorId id : call.results) {
      if (std::ranges::count(region.sources, id) == 0) ids_.erase(entries_[id.index].stand_in.get());
    }
  }
  recording_.program.RemoveCallsFrom(first_call);
  recording_.calls.resize(first_call);
  preview_.ForgetCallsFrom(first_call);
  return region;
}

absl::StatusOr<std::vector<Ref>> OpLog::RecordControlFlow(Compound::Kind kind, std::vector<Region> regions,
                                                          absl::Span<PyObject* const> leading) {
  std::vector<TensorId> operands;
  for (PyObject* stand_in : leading) operands.push_back(ids_.at(stand_in));
  for (Region& region : regions) {
    for (const TensorId source : region.sources) {
      const auto position = std::ranges::find(operands, source) - operands.begin();
      if (position == std::ssize(operands)) operands.push_back(source);
      region.operands.push_back(static_cast<int>(position));
    }
  }
  // A later round of a loop may pass a gradient on to a value that has none after the first.
  const bool spreads =
      (kind == Compound::Kind::kWhile || kind == Compound::Kind::kScan) && bridge::GradEnabled() &&
      std::ranges::any_of(operands, [&](TensorId id) { return RequiresGrad(entries_[id.index].stand_in); });
  std::vector<Result> results;
  std::vector<Gradient> gradients;
  for (size_t k = 0; k < regions.back().requires_grad.size(); ++k) {
    const graph::aten::Tensor& output = regions.back().output(k);
    results.push_back(kind == Compound::Kind::kMap || kind == Compound::Kind::kScan
                          ? Stacked(output, TensorOf(leading.back()).layout.sizes[0])
                          : FreshLike(output));
    const bool differentiable = regions.back().requires_grad[k] ||
                                (kind == Compound::Kind::kCond && regions.front().requires_grad[k]) ||
                                (spreads && !graph::IsInteger(output.dtype) && output.dtype != graph::DType::kBool);
    gradients.push_back(differentiable ? Gradient::kWithHistory : Gradient::kNone);
  }
  return AppendCompound({.kind = kind, .leading = static_cast<int>(leading.size()), .regions = std::move(regions)},
                        operands, results, gradients);
}

absl::StatusOr<std::vector<Ref>> OpLog::RecordAutograd(PyObject* function, absl::Span<PyObject* const> stand_ins,
                                                       absl::Span<const Gradient> gradients) {
  std::vector<TensorId> operands;
  std::vector<Result> results;
  for (PyObject* stand_in : stand_ins) {
    operands.push_back(ids_.at(stand_in));
    if (results.size() == gradients.size()) continue;
    const graph::aten::Tensor& tensor = TensorOf(stand_in);
    results.push_back({Result::Kind::kView, static_cast<int>(results.size()), tensor.dtype, tensor.layout});
  }
  recording_.needs_gradients = true;
  return AppendCompound({.op = {.overload = Ref::Borrow(function), .function = Ref::Borrow(function)}}, operands,
                        results, gradients);
}

absl::StatusOr<std::vector<Ref>> OpLog::AppendCompound(Compound compound, absl::Span<const TensorId> operands,
                                                       absl::Span<const Result> results,
                                                       absl::Span<const Gradient> gradients) {
  Call call{.name = Compound::kNames[static_cast<size_t>(compound.kind)],
            .arguments = {operands.begin(), operands.end()},
            .grad_enabled = bridge::GradEnabled()};
  for (const Region& region : compound.regions) {
    for (const Call& nested : region.recording.program.calls()) {
      call.effects.random |= nested.effects.random;
      call.effects.external |= nested.effects.external;
    }
  }
  compound.op.name = compound.op.qualified_name = call.name;
  compound.op.parameters.resize(operands.size());
  PythonCall& python =
      recording_.calls.emplace_back(PythonCall{.arguments = std::vector(operands.size(), Ref::Borrow(Py_None)),
                                               .location = static_cast<int>(recording_.locations.size()) - 1,
                                               .compound = std::make_shared<Compound>(std::move(compound))});
  python.op = &python.compound->op;

  const Call& added = recording_.program.AddCall(std::move(call), results);
  std::vector<Ref> stand_ins;
  for (int k = 0; k < std::ssize(results); ++k) {
    python.result_paths.push_back({k});
    stand_ins.push_back(NewStandIn(recording_.program.tensor(added.results[k]), gradients[k]));
    const Entry traits = results[k].kind == Result::Kind::kView ? entries_[operands[k].index] : FreshEntry();
    if (absl::Status status = Bind(added.results[k], stand_ins.back(), traits); !status.ok()) return status;
  }
  return stand_ins;
}

}  // namespace dynamo::tracer
