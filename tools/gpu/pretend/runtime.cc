// The part of the CUDA runtime that PyTorch needs to believe in one H100, on the memory of the driver's double. It is
// preloaded. Work is done at once, so streams and events have nothing to do, and PyTorch's own kernels cannot launch.
#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "codegen/cuda/testing/controls.h"

namespace dynamo::tools {
namespace {

using codegen::cuda::testing::Controls;

constexpr int kOutOfMemory = 2;
constexpr int kNotSupported = 801;
constexpr size_t kMemoryBytes = size_t{8} << 30;

template <typename Function>
Function* FromDouble(const char* name) {
  static void* const library =
      dlopen((std::string(std::getenv("CDYNAMO_CUDA_LIBRARIES")) + "/libcuda.so.1").c_str(), RTLD_LAZY | RTLD_GLOBAL);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// Each thread keeps the context, as it does under the real runtime.
void Connect() {
  thread_local const bool connected = [] {
    Controls* controls = FromDouble<Controls*()>(codegen::cuda::testing::kControlsSymbol)();
    controls->defers_work = controls->checks_races = false;
    controls->memory_bytes = kMemoryBytes;
    return FromDouble<int(void*)>("cuCtxPushCurrent_v2")(controls) == 0;
  }();
  static_cast<void>(connected);
}

template <typename T>
int Give(T* out, T value) {
  *out = value;
  return 0;
}

int NewHandle(uintptr_t* handle) {
  static uintptr_t count = 0;
  return Give(handle, ++count << 20);
}

thread_local int last_error = 0;

// The fields of CUDA 13's cudaDeviceProp that PyTorch's choice of kernels reads.
struct Properties {
  char name[256];
  char identifiers[32];
  size_t memory_bytes;
  char limits[64];
  int major;
  int minor;
  char more_limits[16];
  int multiprocessors;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

int cudaGetDeviceCount(int* count) { return Give(count, 1); }
int cudaGetDevice(int* device) { return Give(device, 0); }
int cudaSetDevice(int /*device*/) { return 0; }
int cudaDriverGetVersion(int* version) { return Give(version, 13000); }
int cudaGetDeviceProperties(Properties* properties, int /*device*/) {
  return Give(properties, {.name = "A pretend GPU", .memory_bytes = kMemoryBytes, .major = 9, .multiprocessors = 1});
}
int cudaGetLastError() { return std::exchange(last_error, 0); }
int cudaPeekAtLastError() { return last_error; }
int cudaLaunchKernel() { return last_error = kNotSupported; }

int cudaMalloc(void** address, size_t bytes) {
  Connect();
  return FromDouble<int(void**, size_t)>("cuMemAlloc_v2")(address, bytes) == 0 ? 0 : kOutOfMemory;
}
int cudaFree(void* address) { return address == nullptr ? 0 : FromDouble<int(void*)>("cuMemFree_v2")(address); }
int cudaMemGetInfo(size_t* available, size_t* total) {
  return Give(available, kMemoryBytes) + Give(total, kMemoryBytes);
}
int cudaPointerGetAttributes(int* kind_and_device) {
  constexpr int kOnDevice = 2;
  return Give(kind_and_device, kOnDevice) + Give(kind_and_device + 1, 0);
}
int cudaMemcpyAsync(void* to, const void* from, size_t bytes) {
  std::memmove(to, from, bytes);
  return 0;
}
int cudaMemsetAsync(void* to, int value, size_t bytes) {
  std::memset(to, value, bytes);
  return 0;
}

int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return Give(least, 0) + Give(greatest, -1); }
int cudaStreamCreateWithPriority(uintptr_t* stream) { return NewHandle(stream); }
int cudaStreamIsCapturing(void* /*stream*/, int* status) { return Give(status, 0); }
int cudaStreamGetCaptureInfo(void* /*stream*/, int* status) { return Give(status, 0); }
int cudaEventCreateWithFlags(uintptr_t* event) { return NewHandle(event); }
int cudaThreadExchangeStreamCaptureMode() { return 0; }
int cudaStreamSynchronize() { return 0; }
int cudaStreamWaitEvent() { return 0; }
int cudaDeviceSynchronize() { return 0; }
int cudaEventRecord() { return 0; }
int cudaEventRecordWithFlags() { return 0; }
int cudaEventQuery() { return 0; }
int cudaEventDestroy() { return 0; }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace dynamo::tools
