#include "runtime/backends/frozen_weights.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "bridge/torch/python_api.h"

namespace dynamo::runtime {

std::vector<bool> ConstantInputs(const tracer::Recording& recording, const Footprint& footprint) {
  std::vector<bool> is_constant(recording.inputs.size());
  for (size_t input = 0; input < is_constant.size(); ++input) {
    const graph::aten::Layout& layout = recording.program.tensor(recording.program.inputs()[input]).layout;
    is_constant[input] = recording.inputs[input].is_weight &&
                         std::ranges::all_of(layout.sizes, &graph::Size::is_constant) &&
                         std::ranges::all_of(layout.strides, &graph::Size::is_constant);
  }
  for (const int input : footprint.written) is_constant[input] = false;
  return std::ranges::count(is_constant, true) > 0 ? is_constant : std::vector<bool>();
}

FrozenWeights::FrozenWeights(const Footprint& footprint, const RunnablePlan& plan, const std::vector<bool>& is_constant)
    : footprint_(footprint), plan_(plan) {
  for (int input = 0; input < std::ssize(is_constant); ++input) {
    if (is_constant[input] && footprint.inputs[input].passed >= 0) inputs_.push_back(input);
  }
}

std::shared_ptr<const void> FrozenWeights::Extend(PyObject* const* passed, InputData& data) {
  PyObject* key = inputs_.empty() ? nullptr : footprint_.inputs[inputs_.back()].Tensor(passed);
  auto copy = copies_.find(key);
  if (copy == copies_.end() || !IsCurrent(copy->second, passed, data)) {
    if (!Refresh(key, passed, data)) return nullptr;
    copy = copies_.find(key);
  }
  const std::vector<void*>& more = copy->second.buffers->addresses();
  data.addresses.insert(data.addresses.end(), more.begin(), more.end());
  return copy->second.buffers;
}

int64_t FrozenWeights::VersionOf(int input, PyObject* const* passed) const {
  static PyObject* const name = bridge::Intern("_version");
  if (footprint_.inputs[input].is_inference) return 0;
  const bridge::ExceptionStash stash;
  return bridge::ToInteger(bridge::Ref::Steal(PyObject_GetAttr(footprint_.inputs[input].Tensor(passed), name)));
}

bool FrozenWeights::IsCurrent(const Copy& copy, PyObject* const* passed, const InputData& data) const {
  return std::ranges::equal(copy.weights, inputs_, [&](const Weight& weight, int input) {
    return bridge::Referent(weight.tensor.get()) == footprint_.inputs[input].Tensor(passed) &&
           weight.address == data.addresses[input] && weight.version == VersionOf(input, passed);
  });
}

bool FrozenWeights::Refresh(PyObject* key, PyObject* const* passed, const InputData& data) {
  const auto has_died = [](const Weight& weight) { return bridge::Referent(weight.tensor.get()) == Py_None; };
  absl::erase_if(copies_, [&](const auto& entry) {
    return entry.first == key || std::ranges::any_of(entry.second.weights, has_died);
  });
  const bridge::ExceptionStash stash;
  Copy copy;
  for (const int input : inputs_) {
    copy.weights.push_back({bridge::Ref::Steal(PyWeakref_NewRef(footprint_.inputs[input].Tensor(passed), nullptr)),
                            data.addresses[input], VersionOf(input, passed)});
    if (!copy.weights.back().tensor) return false;
  }
  std::optional<codegen::OwnedBuffers> buffers = plan_.Freeze(data.addresses);
  if (!buffers) return false;
  copy.buffers = std::make_shared<const codegen::OwnedBuffers>(*std::move(buffers));
  copies_[key] = std::move(copy);
  return true;
}

}  // namespace dynamo::runtime
