#include "tracer/recording/excerpt.h"

#include <numeric>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "tracer/recording/call_checks.h"

namespace dynamo::tracer {
namespace {

using graph::aten::Call;
using graph::aten::Program;
using graph::aten::Result;
using graph::aten::TensorId;

class RegionBuilder {
 public:
  RegionBuilder(const Program& outer, Region& region) : outer_(outer), region_(region) {}

  TensorId Map(TensorId id) {
    if (!id.valid()) return id;
    const auto [entry, added] = mapped_.try_emplace(id.index);
    if (added) {
      const graph::aten::Tensor& tensor = outer_.tensor(id);
      entry->second = inner().AddInput(tensor.dtype, tensor.layout.sizes, tensor.layout.strides, tensor.device);
      region_.sources.push_back(id);
    }
    return entry->second;
  }

  absl::Status Add(const Call& call) {
    Call copy = call;
    for (graph::aten::Argument& argument : copy.arguments) {
      if (auto* id = std::get_if<TensorId>(&argument)) *id = Map(*id);
      if (auto* ids = std::get_if<graph::aten::TensorList>(&argument)) {
        for (TensorId& id : *ids) id = Map(id);
      }
    }
    std::vector<Result> results;
    for (const TensorId id : call.results) results.push_back(Describe(call, copy, id));
    for (const Result& result : results) {
      const bool is_view = result.kind == Result::Kind::kView;
      if (is_view && result.dtype != inner().tensor(std::get<TensorId>(copy.arguments[result.argument])).dtype) {
        return absl::UnimplementedError("a nested graph views memory as another dtype");
      }
    }
    if (absl::Status views = CheckViews(inner(), copy, results); !views.ok()) return views;
    const Call& added = inner().AddCall(std::move(copy), results);
    for (size_t k = 0; k < results.size(); ++k) mapped_[call.results[k].index] = added.results[k];
    return absl::OkStatus();
  }

  std::vector<bool> ByInnerTensor(const std::vector<bool>& flags) {
    std::vector<bool> inner_flags(inner().num_tensors());
    for (const auto& [index, id] : mapped_) inner_flags[id.index] = flags[index];
    return inner_flags;
  }

 private:
  Program& inner() { return region_.recording.program; }

  Result Describe(const Call& call, const Call& copy, TensorId id) {
    const graph::aten::Tensor& tensor = outer_.tensor(id);
    Result result{.dtype = tensor.dtype, .layout = tensor.layout, .device = tensor.device};
    for (int i = 0; i < std::ssize(call.arguments); ++i) {
      const auto* source = std::get_if<TensorId>(&call.arguments[i]);
      if (source == nullptr || outer_.tensor(*source).storage != tensor.storage) continue;
      result.kind = *source == id ? Result::Kind::kArgument : Result::Kind::kView;
      result.argument = i;
      // Offsets in an input count from its own first element.
      result.layout.offset = tensor.layout.offset - outer_.tensor(*source).layout.offset +
                             inner().tensor(std::get<TensorId>(copy.arguments[i])).layout.offset;
      if (*source == id) break;
    }
    return result;
  }

  const Program& outer_;
  Region& region_;
  absl::flat_hash_map<int, TensorId> mapped_;
};

}  // namespace

absl::StatusOr<Region> Excerpt(const Recording& outer, std::span<const int> positions,
                               std::span<const TensorId> outputs, const std::vector<bool>& requires_grad) {
  Region region;
  Recording& inner = region.recording;
  RegionBuilder builder(outer.program, region);
  for (const int position : positions) {
    if (absl::Status status = builder.Add(outer.program.calls()[position]); !status.ok()) return status;
    PythonCall& python = inner.calls.emplace_back(outer.calls[position]);
    if (python.location >= 0) inner.locations.push_back(outer.locations[python.location]);
    python.location = static_cast<int>(inner.locations.size()) - 1;
  }
  for (const TensorId id : outputs) {
    inner.outputs.push_back(builder.Map(id));
    region.requires_grad.push_back(!requires_grad.empty() && requires_grad[id.index]);
  }
  if (!requires_grad.empty()) inner.requires_grad = builder.ByInnerTensor(requires_grad);
  for (const TensorId source : region.sources) {
    const int input = InputBehind(outer.program, source);
    inner.inputs.push_back({.is_inference = input >= 0 && outer.inputs[input].is_inference});
  }
  inner.used_inputs.resize(region.sources.size());
  std::iota(inner.used_inputs.begin(), inner.used_inputs.end(), 0);
  inner.symbols = outer.symbols;
  inner.hints = outer.hints;
  inner.output_count = outputs.size();
  inner.call_count = positions.size();
  inner.default_dtype = outer.default_dtype;
  inner.grad_enabled = outer.grad_enabled;
  return region;
}

}  // namespace dynamo::tracer
