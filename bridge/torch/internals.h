// What we know of PyTorch's C++ side: where its objects keep their fields, and its exported functions.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>

namespace dynamo::bridge::internal {

// The start of c10::StorageImpl.
struct StorageHead {
  void* counted_object[2];
  char* data;
  void* deleter_context_and_device[3];
  int64_t size_bytes;
};

// The start of c10::TensorImpl.
struct TensorHead {
  void* counted_object[2];
  StorageHead* storage;
  void* autograd_meta;
};

// The end of c10::TensorImpl. What lies between head and tail varies with the version.
struct TensorTail {
  static constexpr size_t kInlineRank = 5;

  const int64_t* sizes() const { return rank <= kInlineRank ? inline_geometry : heap_geometry; }
  const int64_t* strides() const { return rank <= kInlineRank ? inline_geometry + kInlineRank : heap_geometry + rank; }

  size_t rank;
  union {
    int64_t inline_geometry[2 * kInlineRank];
    const int64_t* heap_geometry;
  };
  int64_t storage_offset;
  int64_t element_count;
  uint16_t scalar_type;
  int8_t device_type;
  int8_t device_index;
  uint8_t flags[4];
  uint64_t dispatch_keys;
};

// An at::Tensor. The destructor makes the calling convention treat it as it treats the real one.
struct TensorHandle {
  ~TensorHandle() {}  // NOLINT(modernize-use-equals-default): a defaulted one would be trivial.
  TensorHead* impl;
};

// A c10::IntArrayRef.
struct IntArray {
  const int64_t* data;
  size_t size;
};

// The members of each group are all set, if the group passed its check, or all null.
struct FastPaths {
  struct Layout {
    size_t tail_offset = 0;
    bool (*requires_grad)(const TensorHead*) = nullptr;
  } layout;

  // These may throw.
  struct Memory {
    TensorHandle (*empty_strided)(IntArray sizes, IntArray strides, int8_t scalar_type, bool pinned) = nullptr;
    PyObject* (*wrap)(TensorHandle&&) = nullptr;
    void (*bump_version)(const TensorHandle&) = nullptr;
    int32_t (*mutable_data)(TensorHandle*, void** data) = nullptr;
    int32_t (*from_blob)(void* data, int64_t rank, const int64_t* sizes, const int64_t* strides, int64_t offset,
                         int32_t scalar_type, int32_t device_type, int32_t device_index, TensorHandle**) = nullptr;
    int32_t (*delete_handle)(TensorHandle*) = nullptr;
  } memory;

  struct Switches {
    bool (*grad_enabled)() = nullptr;
    void (*set_grad_enabled)(bool) = nullptr;
    bool (*inference)() = nullptr;
    bool (*autocast)(int8_t device_type) = nullptr;
    void (*set_autocast)(int8_t device_type, bool) = nullptr;
    int8_t (*autocast_dtype)(int8_t device_type) = nullptr;
    int8_t (*default_dtype)() = nullptr;
    bool (*function_mode)() = nullptr;
    int64_t (*dispatch_mode_count)() = nullptr;
    const void* context = nullptr;
    bool (*flash_attention)(const void* context) = nullptr;
    bool (*math_attention)(const void* context) = nullptr;
    bool (*reduced_precision_attention)(const void* context) = nullptr;
    bool (*mkldnn)(const void* context) = nullptr;
    bool (*deterministic)(const void* context) = nullptr;
  } switches;

  struct Threads {
    int32_t (*count)(uint32_t*) = nullptr;
    int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                            void* context) = nullptr;
  } threads;
};

inline constexpr int8_t kCpuDevice = 0;
inline constexpr int8_t kCudaDevice = 1;

// Written by InitializeTorch() and constant afterwards.
extern FastPaths fast;
// The dispatch keys of an ordinary CPU tensor, and of one made in inference mode.
extern uint64_t plain_keys;
extern uint64_t inference_keys;
// The same on a CUDA device. 0 if this PyTorch has none.
extern uint64_t cuda_keys;
extern uint64_t cuda_inference_keys;

// The address of an exported symbol of PyTorch, or null. For a thread-local it is the calling thread's. Needs no GIL.
void* FindSymbol(const char* name);

// The calling thread's included and excluded dispatch keys, each XORed with its default. Null if they cannot be found.
const uint64_t* ThreadDispatchKeys();

// The bits that `key` adds to a dispatch key set, or 0 if PyTorch has no such key.
uint64_t KeyBit(const char* key);

// The bits of `tensor`'s dispatch key set, through Python.
uint64_t DispatchKeysOf(PyObject* tensor);

// These need the layout group.
inline TensorHandle& HandleOf(PyObject* tensor) { return *reinterpret_cast<TensorHandle*>(tensor + 1); }
inline const TensorTail& TailOf(const TensorHead* head) {
  return *reinterpret_cast<const TensorTail*>(reinterpret_cast<const char*>(head) + fast.layout.tail_offset);
}
inline bool RequiresGrad(const TensorHead* head) {
  return head->autograd_meta != nullptr && fast.layout.requires_grad(head);
}

}  // namespace dynamo::bridge::internal
