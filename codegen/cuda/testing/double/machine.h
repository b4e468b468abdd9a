// The device behind the double: its memory, its streams and its context. Device memory is host memory, with a record of
// each allocation. One lock covers all of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

#include "codegen/cuda/nvidia/api.h"
#include "codegen/cuda/testing/controls.h"

namespace dynamo::codegen::cuda::testing {

// Each library function has its real name.
#define DYNAMO_DECLARE(result, name, ...) __attribute__((visibility("default"))) result name(__VA_ARGS__);
extern "C" {
DYNAMO_DRIVER_FUNCTIONS(DYNAMO_DECLARE)
DYNAMO_NVRTC_FUNCTIONS(DYNAMO_DECLARE)
DYNAMO_CUBLAS_FUNCTIONS(DYNAMO_DECLARE)
DYNAMO_CUDNN_FUNCTIONS(DYNAMO_DECLARE)
}
#undef DYNAMO_DECLARE

inline constexpr int kIllegalAddress = 700;

Controls& controls();
std::unique_lock<std::recursive_mutex> Lock();

// Records a mistake of the code under test, and returns the sticky error.
int Fault(std::string_view message);

// Who last touched one byte. Numbers grow, so an old one is known by being small.
struct Shadow {
  uint32_t writer = 0;
  uint32_t reader = 0;
  bool has_more_readers = false;
};

struct Allocation {
  std::byte* start = nullptr;
  size_t bytes = 0;
  std::vector<Shadow> shadows;  // Empty until a race check needs them.

  bool Holds(const void* address, size_t count) const {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    return offset < bytes && count <= bytes - offset;
  }
};
// The live allocation that holds all these bytes, or null.
Allocation* FindAllocation(const void* address, size_t bytes);

// 0 if the thread has a context, and the device no error.
int CheckContext();
// Checks the context, and then puts `work` on the stream or into its capture.
int Enqueue(void* stream, std::function<void()> work);

}  // namespace dynamo::codegen::cuda::testing
