#include "runtime/backends/training/kept_inputs.h"

#include <optional>

#include "bridge/torch/autograd.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensors.h"
#include "runtime/backends/aten_call.h"
#include "runtime/backends/plans.h"

namespace dynamo::runtime {
namespace {

using bridge::GetAttr;
using bridge::Ref;

int64_t VersionOf(const Ref& tensor) { return bridge::ToInteger(GetAttr(tensor.get(), "_version")); }

}  // namespace

KeptInputs::KeptInputs(const Footprint& footprint, const InputData& data)
    : symbols_(data.symbols), inputs_(footprint.inputs.size()), written_(footprint, data) {
  if (footprint.draws_random) random_state_ = bridge::RandomState::Capture();
}

bool KeptInputs::Keep(PyObject* const* inputs, std::span<const Keeping> keeping, std::vector<Ref>& saved) {
  // A checkpoint frees only what it sees. Versions are not checked then.
  const bool saves_all = bridge::HasSavedTensorHooks();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (saves_all || keeping[i] == Keeping::kSaved) {
      inputs_[i].saved = static_cast<int>(saved.size());
      saved.push_back(Ref::Borrow(inputs[i]));
    } else if (keeping[i] == Keeping::kHeld) {
      inputs_[i].tensor = Ref::Borrow(inputs[i]);
    } else if (!Watch(inputs[i], inputs_[i])) {
      return false;
    }
  }
  return true;
}

// A write such as `x += f(x)` makes our node part of the input's history, so to hold the input itself would be a cycle.
bool KeptInputs::Watch(PyObject* tensor, Input& input) {
  static PyObject* const alias_without_base = bridge::TorchAttr("ops.aten._unsafe_view.default._op");
  const bool requires_grad = bridge::RequiresGrad(tensor);
  const bool has_history = !bridge::IsTrue(GetAttr(tensor, "is_leaf"));
  input.witness = requires_grad && !has_history ? Ref::Borrow(tensor) : bridge::CallMethod(tensor, "detach");
  if (!input.witness) return false;
  input.version = VersionOf(input.witness);
  input.tensor =
      has_history ? bridge::Call(alias_without_base, {tensor, GetAttr(tensor, "shape").get()}) : input.witness;
  return static_cast<bool>(input.tensor);
}

PyObject* KeptInputs::Current(int input, std::span<PyObject* const> saved) const {
  return inputs_[input].saved >= 0 ? saved[inputs_[input].saved] : inputs_[input].tensor.get();
}

Ref KeptInputs::Original(int input, const graph::aten::Tensor& like, std::span<PyObject* const> saved) const {
  static PyObject* const alias = bridge::TorchAttr("ops.aten.alias.default._op");
  const Input& kept = inputs_[input];
  if (written_.Has(input)) {
    Buffers copy;
    if (!copy.Allocate(like, symbols_) ||
        !bridge::CallMethod(copy.tensors[0].get(), "copy_", {Current(input, saved)})) {
      return {};
    }
    return written_.CopyTo(input, copy.addresses[0]) ? copy.tensors[0] : Ref();
  }
  if (kept.witness && VersionOf(kept.witness) != kept.version) {
    return Ref::Steal(PyErr_Format(PyExc_RuntimeError,
                                   "an input of compiled code has been modified by an inplace operation, and this "
                                   "backward pass has to run that code again. Pass a clone() of the input."));
  }
  return bridge::Call(alias, {LaidOutAsSaved(Current(input, saved), like, symbols_).get()});
}

Ref LaidOutAsSaved(PyObject* tensor, const graph::aten::Tensor& like, std::span<const int64_t> symbols) {
  return LaidOutAs(tensor, like, symbols, OnWrongStrides::kCopy, "the backward pass found", "the forward pass left");
}

}  // namespace dynamo::runtime
