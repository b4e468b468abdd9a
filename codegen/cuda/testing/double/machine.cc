#include "codegen/cuda/testing/double/machine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace dynamo::codegen::cuda::testing {
namespace {

using Work = std::vector<std::function<void()>>;

constexpr int kInvalidValue = 1;
constexpr size_t kAllocationAlignment = 256;

struct Stream {
  Work pending;
  std::optional<Work> captured;
};

std::map<const std::byte*, Allocation>& Allocations() {
  static auto& allocations = *new std::map<const std::byte*, Allocation>;
  return allocations;
}

// Any pointer names a stream.
Stream& StreamOf(void* handle) {
  static auto& streams = *new std::map<void*, Stream>;
  return streams[handle];
}

int64_t allocated_bytes = 0;
thread_local int contexts = 0;

void Run(const Work& work) {
  for (const std::function<void()>& each : work) {
    if (controls().error == 0) each();
  }
}

int Copy(void* to, const void* from, size_t bytes, void* stream, std::vector<const void*> on_device,
         std::shared_ptr<void> keep = nullptr) {
  const auto lock = Lock();
  ++controls().copies;
  return Enqueue(stream, [=, on_device = std::move(on_device), keep = std::move(keep)] {
    if (std::ranges::all_of(on_device,
                            [&](const void* address) { return FindAllocation(address, bytes) != nullptr; })) {
      std::memmove(to, from, bytes);
    } else {
      Fault("a copy leaves the device's live memory");
    }
  });
}

}  // namespace

extern "C" __attribute__((visibility("default"))) Controls* CdynamoDoubleControls() { return &controls(); }

Controls& controls() {
  static Controls controls;
  return controls;
}

std::unique_lock<std::recursive_mutex> Lock() {
  static auto& mutex = *new std::recursive_mutex;
  return std::unique_lock(mutex);
}

int Fault(std::string_view message) {
  if (controls().error != 0) return controls().error;
  std::snprintf(controls().fault, sizeof(controls().fault), "%s", std::string(message).c_str());
  std::fprintf(stderr, "The CUDA double found a fault: %s\n", controls().fault);
  return controls().error = kIllegalAddress;
}

Allocation* FindAllocation(const void* address, size_t bytes) {
  auto next = Allocations().upper_bound(static_cast<const std::byte*>(address));
  if (next == Allocations().begin()) return nullptr;
  Allocation& last = std::prev(next)->second;
  return last.Holds(address, bytes) ? &last : nullptr;
}

int CheckContext() { return contexts > 0 ? controls().error : Fault("the thread has no context"); }

int Enqueue(void* stream, std::function<void()> work) {
  if (const int error = CheckContext(); error != 0) return error;
  Stream& queue = StreamOf(stream);
  if (queue.captured || controls().defers_work) {
    (queue.captured ? *queue.captured : queue.pending).push_back(std::move(work));
  } else {
    work();
  }
  return 0;
}

int cuInit(unsigned flags) { return flags == 0 ? 0 : kInvalidValue; }

int cuDriverGetVersion(int* version) {
  *version = controls().driver_version;
  return 0;
}

int cuGetErrorName(int status, const char** name) {
  *name = status == api::CUDA_ERROR_ASSERT          ? "CUDA_ERROR_ASSERT"
          : status == api::CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
          : status == kInvalidValue                 ? "CUDA_ERROR_INVALID_VALUE"
                                                    : controls().fault;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal == 0 ? 0 : kInvalidValue;
}

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  *value = attribute == api::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT       ? controls().multiprocessors
           : attribute == api::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? controls().architecture / 10
                                                                            : controls().architecture % 10;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &controls();
  return 0;
}

// PyTorch asks this of a pretend GPU.
extern "C" __attribute__((visibility("default"))) int
cuDevicePrimaryCtxGetState(  // NOLINT(readability-identifier-naming)
    int /*device*/, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = 1;
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  ++contexts;
  return context == &controls() ? 0 : Fault("an unknown context is pushed");
}

int cuCtxPopCurrent_v2(void** context) {
  *context = &controls();
  return contexts-- > 0 ? 0 : Fault("no context is left to pop");
}

int cuMemAlloc_v2(void** address, size_t bytes) {
  const auto lock = Lock();
  if (const int error = CheckContext(); error != 0 || bytes == 0) return error != 0 ? error : kInvalidValue;
  if (std::cmp_greater(bytes, controls().memory_bytes - allocated_bytes) ||
      posix_memalign(address, 2 * kAllocationAlignment, bytes) != 0) {
    return api::CUDA_ERROR_OUT_OF_MEMORY;
  }
  allocated_bytes += static_cast<int64_t>(bytes);
  auto* start = static_cast<std::byte*>(std::memset(*address, 0xff, bytes));  // NaNs.
  Allocations()[start] = {start, bytes};
  return 0;
}

// Unlike the real one it does not wait, just as a caching allocator does not.
int cuMemFree_v2(void* address) {
  const auto lock = Lock();
  const auto freed = Allocations().extract(static_cast<const std::byte*>(address));
  if (freed.empty()) return Fault("memory is freed twice");
  allocated_bytes -= static_cast<int64_t>(freed.mapped().bytes);
  std::free(address);
  return 0;
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  const auto lock = Lock();
  if (StreamOf(stream).captured) return Fault("a copy from pageable memory is captured");
  const auto staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
  return Copy(to, staged->data(), bytes, stream, {to}, staged);
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return Copy(to, from, bytes, stream, {from});
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return Copy(to, from, bytes, stream, {to, from});
}

int cuStreamCreate(void** stream, unsigned /*flags*/) {
  const auto lock = Lock();
  static uintptr_t count = 0;
  *stream = reinterpret_cast<void*>(++count << 12);
  return CheckContext();
}

int cuStreamSynchronize(void* stream) {
  const auto lock = Lock();
  ++controls().synchronisations;
  if (StreamOf(stream).captured) return Fault("a stream is waited for while it captures");
  Run(std::exchange(StreamOf(stream).pending, {}));
  return CheckContext();
}

int cuStreamIsCapturing(void* stream, int* status) {
  const auto lock = Lock();
  *status = StreamOf(stream).captured ? api::CU_STREAM_CAPTURE_STATUS_ACTIVE : api::CU_STREAM_CAPTURE_STATUS_NONE;
  return CheckContext();
}

int cuStreamBeginCapture_v2(void* stream, int /*mode*/) {
  const auto lock = Lock();
  if (stream == nullptr || StreamOf(stream).captured)
    return Fault("the default stream, or a capturing one, begins a capture");
  StreamOf(stream).captured.emplace();
  return CheckContext();
}

int cuStreamEndCapture(void* stream, void** graph) {
  const auto lock = Lock();
  if (!StreamOf(stream).captured) return Fault("a capture ends that has not begun");
  *graph = new Work(*std::exchange(StreamOf(stream).captured, std::nullopt));
  ++controls().live_graphs;
  return 0;
}

int cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long /*flags*/) {
  const auto lock = Lock();
  if (!controls().captures) return api::CUDA_ERROR_OUT_OF_MEMORY;
  *executable = new Work(*static_cast<Work*>(graph));
  ++controls().live_graphs;
  return 0;
}

int cuGraphLaunch(void* executable, void* stream) {
  const auto lock = Lock();
  ++controls().graph_launches;
  return Enqueue(stream, [work = *static_cast<Work*>(executable)] { Run(work); });
}

int cuGraphDestroy(void* graph) {
  const auto lock = Lock();
  delete static_cast<Work*>(graph);
  --controls().live_graphs;
  return 0;
}

int cuGraphExecDestroy(void* executable) { return cuGraphDestroy(executable); }

}  // namespace dynamo::codegen::cuda::testing
