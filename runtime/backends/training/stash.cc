#include "runtime/backends/training/stash.h"

#include <cstddef>
#include <optional>

#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/tensors.h"
#include "graph/size_context.h"

namespace dynamo::runtime {
namespace {

// The allocator reuses blocks of about this size, where larger ones would often be mapped anew.
constexpr int64_t kTensorBytes = 1 << 20;
constexpr int64_t kAlignment = 64;

int64_t Aligned(graph::Size bytes, std::span<const int64_t> symbols) {
  return (Evaluate(bytes, symbols) + kAlignment - 1) / kAlignment * kAlignment;
}

int64_t Total(graph::SizeSpan values, std::span<const int64_t> symbols) {
  int64_t total = 0;
  for (const graph::Size bytes : values) total += Aligned(bytes, symbols);
  return total;
}

bool AppendAddresses(graph::SizeSpan values, std::span<const int64_t> symbols, PyObject* tensor, int device,
                     absl::InlinedVector<void*, 4>& addresses) {
  const absl::StatusOr<bridge::TensorFacts> facts = bridge::TensorFacts::Of(tensor);
  const std::optional<void*> data =
      facts.ok() && facts->device() == device ? bridge::ReadableData(tensor, Total(values, symbols)) : std::nullopt;
  if (!data) {
    PyErr_SetString(PyExc_RuntimeError, "a tensor that was saved for the backward pass has lost its memory");
    return false;
  }
  for (auto* next = static_cast<std::byte*>(*data); const graph::Size bytes : values) {
    addresses.push_back(next);
    next += Aligned(bytes, symbols);
  }
  return true;
}

}  // namespace

Stash::Stash(std::span<const graph::aten::Tensor> values, int device) : device_(device) {
  int64_t filled = 0;
  for (const graph::aten::Tensor& value : values) {
    const graph::Size bytes = value.layout.elements() * ByteSize(value.dtype);
    filled += HintOf(bytes);
    if (tensors_.empty() || filled > kTensorBytes) {
      tensors_.emplace_back();
      filled = HintOf(bytes);
    }
    tensors_.back().push_back(bytes);
  }
}

bool Stash::Allocate(std::span<const int64_t> symbols, Buffers& buffers) const {
  for (const graph::Sizes& values : tensors_) {
    const bridge::Ref& tensor = buffers.tensors.emplace_back(
        bridge::NewTensor(static_cast<int>(graph::DType::kU8), {Total(values, symbols)}, {1}, device_));
    if (!tensor || !AppendAddresses(values, symbols, tensor.get(), device_, buffers.addresses)) return false;
  }
  return true;
}

bool Stash::Locate(std::span<const int64_t> symbols, std::span<PyObject* const> tensors,
                   absl::InlinedVector<void*, 4>& addresses) const {
  for (size_t k = 0; k < tensors_.size(); ++k) {
    if (!AppendAddresses(tensors_[k], symbols, tensors[k], device_, addresses)) return false;
  }
  return true;
}

}  // namespace dynamo::runtime
