// Finds NVIDIA's libraries at run time. Each is loaded when it is first needed, and stays.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/cuda/nvidia/api.h"

namespace dynamo::codegen::cuda {

// If CDYNAMO_CUDA_LIBRARIES is set, only its directories are searched. They are separated by colons. Otherwise the
// order is: what the process has loaded; the directories of its CUDA runtime, which is how PyTorch's copies come first;
// the loader's own path; $CUDA_HOME/lib64; and /usr/local/cuda/lib64. CUDA 13 comes before 12, unless 12 is loaded.
//
// A library that is missing or too old is Unavailable, with a message for the user. Thread-safe.
class Libraries {
 public:
  // Takes the place of the environment variable.
  explicit Libraries(std::string_view directories);
  // The process's. It is never destroyed.
  static Libraries& Shared();

  absl::StatusOr<const api::Driver*> driver();
  absl::StatusOr<const api::Nvrtc*> nvrtc();
  absl::StatusOr<const api::Cublas*> cublas();
  absl::StatusOr<const api::Cudnn*> cudnn();

 private:
  template <typename Api>
  using Slot = std::optional<absl::StatusOr<Api>>;

  template <typename Api>
  absl::StatusOr<const Api*> Load(Slot<Api>& slot, std::string_view title, const std::vector<std::string>& files);
  void* Open(std::vector<std::string> files) const;

  std::vector<std::string> chosen_;
  std::mutex mutex_;
  Slot<api::Driver> driver_;
  Slot<api::Nvrtc> nvrtc_;
  Slot<api::Cublas> cublas_;
  Slot<api::Cudnn> cudnn_;
};

}  // namespace dynamo::codegen::cuda
