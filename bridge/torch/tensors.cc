#include "bridge/torch/tensors.h"

#include <array>
#include <exception>
#include <utility>

#include "bridge/torch/internals.h"
#include "bridge/torch/python_api.h"

namespace dynamo::bridge {
namespace {

using internal::fast;

int64_t ItemSize(int scalar_type) {
  static std::array<int8_t, 64> known{};
  int8_t& size = known[scalar_type % known.size()];
  if (size == 0) size = static_cast<int8_t>(ToInteger(GetAttr(DtypeOf(scalar_type), "itemsize")));
  return size;
}

std::optional<void*> Locate(char* base, int64_t size_bytes, int64_t offset_bytes, int64_t span_bytes) {
  if (span_bytes == 0) return base;
  if (base == nullptr || offset_bytes + span_bytes > size_bytes) return std::nullopt;
  return base + offset_bytes;
}

// UntypedStorage.data_ptr() asks for writable memory.
std::optional<void*> DataThroughPython(PyObject* tensor, int64_t span_bytes) {
  const Ref storage = CallMethod(tensor, "untyped_storage");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python gives addresses as integers.
  char* base = reinterpret_cast<char*>(ToInteger(CallMethod(storage.get(), "data_ptr")));
  const int64_t offset = ToInteger(CallMethod(tensor, "storage_offset")) * ToInteger(GetAttr(tensor, "itemsize"));
  return Locate(base, ToInteger(CallMethod(storage.get(), "nbytes")), offset, span_bytes);
}

Ref BorrowThroughPython(void* data, int scalar_type, absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides,
                        int device) {
  static PyObject* const new_storage = TorchAttr("_C._construct_storage_from_data_pointer");
  const int64_t bytes = ElementSpan(sizes, strides) * ItemSize(scalar_type);
  const Ref storage =
      Call(new_storage, {NewInt(reinterpret_cast<intptr_t>(data)).get(), DeviceObject(device), NewInt(bytes).get()});
  return CallMethod(NewTensor(scalar_type, {0}, {1}, device).get(), "set_",
                    {storage.get(), NewInt(0).get(), NewIntegerTuple(sizes).get(), NewIntegerTuple(strides).get()});
}

}  // namespace

std::optional<void*> ReadableData(PyObject* tensor, int64_t span_bytes) {
  if (fast.layout.tail_offset == 0) return DataThroughPython(tensor, span_bytes);
  const internal::TensorHead* head = internal::HandleOf(tensor).impl;
  if (head->storage == nullptr) return std::nullopt;
  const internal::TensorTail& tail = internal::TailOf(head);
  const int64_t offset = tail.storage_offset == 0 ? 0 : tail.storage_offset * ItemSize(tail.scalar_type);
  return Locate(head->storage->data, head->storage->size_bytes, offset, span_bytes);
}

std::optional<void*> WritableData(PyObject* tensor, int64_t span_bytes) {
  if (fast.memory.wrap == nullptr) return DataThroughPython(tensor, span_bytes);
  void* unchecked = nullptr;
  if (!ReadableData(tensor, span_bytes) || fast.memory.mutable_data(&internal::HandleOf(tensor), &unchecked) != 0) {
    return std::nullopt;
  }
  return ReadableData(tensor, span_bytes);
}

Ref NewTensor(int scalar_type, absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides, int device) {
  if (fast.memory.wrap == nullptr || device != kCpu) {
    static PyObject* const empty_strided = TorchAttr("_C._VariableFunctions.empty_strided");
    static PyObject* const names = KeywordNames({"dtype", "device"});
    return CallWithKeywords(
        empty_strided,
        {NewIntegerTuple(sizes).get(), NewIntegerTuple(strides).get(), DtypeOf(scalar_type), DeviceObject(device)},
        names);
  }
  try {
    return Ref::Steal(fast.memory.wrap(fast.memory.empty_strided(
        {sizes.data(), sizes.size()}, {strides.data(), strides.size()}, static_cast<int8_t>(scalar_type), false)));
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return {};
  }
}

Ref BorrowMemory(void* data, int scalar_type, absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides,
                 int device) {
  if (ElementSpan(sizes, strides) == 0) return NewTensor(scalar_type, sizes, strides, device);
  if (fast.memory.wrap == nullptr) return BorrowThroughPython(data, scalar_type, sizes, strides, device);
  internal::TensorHandle* handle = nullptr;
  if (fast.memory.from_blob(data, std::ssize(sizes), sizes.data(), strides.data(), 0, scalar_type,
                            device == kCpu ? internal::kCpuDevice : internal::kCudaDevice, device, &handle) != 0) {
    PyErr_SetString(PyExc_RuntimeError, "cannot make a tensor over borrowed memory");
    return {};
  }
  Ref tensor;
  try {
    tensor = Ref::Steal(fast.memory.wrap(std::move(*handle)));
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  fast.memory.delete_handle(handle);
  return tensor;
}

void BumpVersion(PyObject* tensor) {
  if (fast.memory.wrap != nullptr) return fast.memory.bump_version(internal::HandleOf(tensor));
  static PyObject* const increment = TorchAttr("_C._increment_version");
  const ExceptionStash stash;
  Call(increment, {NewTuple({tensor}).get()});
}

int64_t ElementSpan(absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides) {
  int64_t span = 1;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 0) return 0;
    span += (sizes[d] - 1) * strides[d];
  }
  return span;
}

}  // namespace dynamo::bridge
