#include "runtime/backends/aten_host.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "bridge/python/ref.h"
#include "bridge/torch/tensors.h"
#include "runtime/backends/aten_call.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using codegen::HostTensor;
using graph::aten::TensorId;

int64_t SpanBytes(const HostTensor& tensor) {
  return bridge::ElementSpan(tensor.sizes, tensor.strides) * graph::ByteSize(tensor.dtype);
}

Ref Borrow(const HostTensor& tensor, int device) {
  return bridge::BorrowMemory(tensor.data, static_cast<int>(tensor.dtype), tensor.sizes, tensor.strides, device);
}

// A tensor that may outlive the memory of a plan on the CPU.
Ref OwnedCopy(const HostTensor& tensor) {
  Ref copy = bridge::NewTensor(static_cast<int>(tensor.dtype), tensor.sizes, tensor.strides);
  const int64_t bytes = SpanBytes(tensor);
  if (!copy || bytes == 0) return copy;
  const std::optional<void*> data = bridge::WritableData(copy.get(), bytes);
  if (!data) return Ref::Steal(PyErr_NoMemory());
  std::memcpy(*data, tensor.data, bytes);
  return copy;
}

// `source` has the dtype, sizes and strides of `target`. False, with the Python error set, on failure.
bool Store(PyObject* source, const HostTensor& target, int device) {
  const int64_t bytes = SpanBytes(target);
  if (bytes == 0) return true;
  const int64_t elements = std::accumulate(target.sizes.begin(), target.sizes.end(), int64_t{1}, std::multiplies());
  const std::optional<void*> data = bridge::ReadableData(source, bytes);
  if (data == target.data) return true;
  if (!data || device != bridge::kCpu || bytes > elements * graph::ByteSize(target.dtype)) {
    return static_cast<bool>(bridge::CallMethod(Borrow(target, device).get(), "copy_", {source}));
  }
  std::memcpy(target.data, *data, bytes);
  return true;
}

}  // namespace

bool AtenHost::Call(int64_t id, std::span<const HostTensor> operands, std::span<const HostTensor> results) {
  if (released_ != nullptr) PyEval_RestoreThread(released_);
  const bool succeeded = CallWithGil(calls_[id], operands, results);
  if (released_ != nullptr) released_ = PyEval_SaveThread();
  return succeeded;
}

bool AtenHost::CallWithGil(const graph::aten::OpaqueCall& opaque, std::span<const HostTensor> operands,
                           std::span<const HostTensor> results) {
  // A custom op may keep what it is given, so it never sees the plan's memory.
  const bool external = recording_.program.calls()[opaque.call].effects.external;
  absl::InlinedVector<Ref, 4> tensors;
  for (size_t k = 0; k < operands.size(); ++k) {
    const auto written = std::ranges::find(opaque.written, opaque.operands[k]);
    Ref tensor = external ? OwnedCopy(operands[k]) : Borrow(operands[k], device_);
    if (tensor && !external && written != opaque.written.end()) {
      const HostTensor& result = results[written - opaque.written.begin()];
      tensor = Store(tensor.get(), result, device_) ? Borrow(result, device_) : Ref();
    }
    if (!tensor) return false;
    tensors.push_back(std::move(tensor));
  }
  const auto tensor_for = [&](TensorId id) {
    return tensors[std::ranges::find(opaque.operands, id) - opaque.operands.begin()].get();
  };

  const ReplayScope scope;
  made_external_call_ |= external;
  const Ref returned = MakeCall(recording_, opaque.call, symbols_, tensor_for);
  if (!returned) return false;
  for (size_t k = 0; external && k < opaque.written.size(); ++k) {
    if (!Store(tensor_for(opaque.written[k]), results[k], device_)) return false;
  }
  for (size_t k = 0; k < opaque.fresh.size(); ++k) {
    const Ref result = CheckedResult(recording_, opaque.call, symbols_, opaque.fresh[k], returned.get(),
                                     made_external_call_ ? OnWrongStrides::kCopy : OnWrongStrides::kFail);
    if (!result || !Store(result.get(), results[opaque.written.size() + k], device_)) return false;
  }
  return true;
}

}  // namespace dynamo::runtime
