#include "runtime/backends/snapshot.h"

#include <algorithm>
#include <utility>

#include "bridge/torch/python_api.h"
#include "bridge/torch/tensors.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

Ref BytesAt(void* address, int64_t count, int device) {
  return bridge::BorrowMemory(address, static_cast<int>(graph::DType::kU8), {count}, {1}, device);
}

}  // namespace

Snapshot::Snapshot(const Footprint& footprint, const InputData& data) {
  const bridge::ExceptionStash stash;
  struct Parts {
    std::vector<Ref> tensors;
    int64_t bytes = 0;
  };
  std::vector<Parts> by_device;
  for (const int input : footprint.written) {
    Span& span = spans_.emplace_back(
        Span{input, footprint.inputs[input].device, std::ssize(on_cpu_), footprint.inputs[input].SpanBytes(data)});
    if (span.device == bridge::kCpu) {
      on_cpu_.append(static_cast<const char*>(data.addresses[input]), span.bytes);
      continue;
    }
    by_device.resize(std::max<size_t>(by_device.size(), span.device + 1));
    Parts& parts = by_device[span.device];
    span.offset = std::exchange(parts.bytes, parts.bytes + span.bytes);
    parts.tensors.push_back(BytesAt(data.addresses[input], span.bytes, span.device));
  }
  // One launch copies them all.
  static PyObject* const concatenate = bridge::TorchAttr("cat");
  for (const Parts& parts : by_device) {
    on_cuda_.push_back(parts.tensors.empty() ? Ref()
                                             : bridge::Call(concatenate, {bridge::NewTuple(parts.tensors).get()}));
    bridge::DropException();
  }
}

bool Snapshot::Has(int input) const { return std::ranges::count(spans_, input, &Span::input) > 0; }

bool Snapshot::CopyTo(int input, void* address) const {
  const Span& span = *std::ranges::find(spans_, input, &Span::input);
  if (span.device == bridge::kCpu) {
    on_cpu_.copy(static_cast<char*>(address), span.bytes, span.offset);
    return true;
  }
  if (!on_cuda_[span.device]) return static_cast<bool>(Ref::Steal(PyErr_NoMemory()));
  const Ref part = bridge::CallMethod(
      on_cuda_[span.device].get(), "narrow",
      {bridge::NewInt(0).get(), bridge::NewInt(span.offset).get(), bridge::NewInt(span.bytes).get()});
  return static_cast<bool>(bridge::CallMethod(BytesAt(address, span.bytes, span.device).get(), "copy_", {part.get()}));
}

}  // namespace dynamo::runtime
