// One GPU, with what has been loaded onto it.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "codegen/cache/disk_cache.h"
#include "codegen/cuda/library_call.h"
#include "codegen/cuda/nvidia/libraries.h"
#include "codegen/cuda/nvidia/operation.h"
#include "codegen/cuda/target.h"

namespace dynamo::codegen::cuda {

// It works in the device's primary context, as the CUDA runtime and so PyTorch do. Kernels stay loaded, because
// unloading one waits for the device. Thread-safe, and must outlive its plans.
class Device {
 public:
  // Unavailable, with a message for the user, if a library or the device is missing or the driver is too old.
  // `libraries` must outlive it.
  static absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal, Libraries& libraries = Libraries::Shared(),
                                                      DiskCache cache = DiskCache::OfUser());

  // Makes the context current on this thread while it lives. The methods below, but for the first three, need one.
  class Scope {
   public:
    explicit Scope(const Device& device)
        : device_(device), status_(device.driver_.cuCtxPushCurrent_v2(device.context_)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Device& device_;
    int status_;
  };

  const Target& target() const { return target_; }
  const api::Driver& driver() const { return driver_; }
  // Words the `status` that the driver's `function` returned. It is ResourceExhausted if memory ran out.
  absl::Status Judge(int status, std::string_view function) const;

  // The kernel of each source.
  absl::StatusOr<std::vector<void*>> LoadKernels(absl::Span<const std::string_view> sources);

  // Equal problems share an operation.
  absl::StatusOr<std::shared_ptr<Operation>> Prepare(const LibraryCall& call, const Problem& problem);
  absl::Status Enqueue(Operation& operation, std::span<void* const> pointers, void* workspace, void* stream);

  // An executable CUDA graph of what `enqueue` puts on the stream that it is given. Null on failure. Nothing runs.
  std::shared_ptr<void> Capture(absl::FunctionRef<absl::Status(void* stream)> enqueue);

 private:
  Device(Libraries& libraries, const api::Driver& driver, const api::Nvrtc& nvrtc, DiskCache cache);
  absl::Status Connect(int ordinal);
  OperationOr NewOperation(const LibraryCall& call, const Problem& problem);

  Libraries& libraries_;
  const api::Driver& driver_;
  const api::Nvrtc& nvrtc_;
  const DiskCache cache_;
  void* context_ = nullptr;
  Target target_;

  std::mutex kernel_mutex_;
  absl::flat_hash_map<std::string, void*> kernels_;  // By source.

  std::mutex library_mutex_;
  void* cublas_handle_ = nullptr;
  void* cudnn_handle_ = nullptr;
  absl::flat_hash_map<std::string, std::shared_ptr<Operation>> operations_;

  std::mutex capture_mutex_;
  void* capture_stream_ = nullptr;
};

}  // namespace dynamo::codegen::cuda
