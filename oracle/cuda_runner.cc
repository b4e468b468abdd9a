#include "oracle/cuda_runner.h"

#include <algorithm>
#include <cstddef>
#include <deque>
#include <vector>

#include "absl/strings/str_cat.h"

namespace dynamo::oracle {
namespace {

namespace cuda = codegen::cuda;

// Owns the device memory of one run, and copies on the default stream.
class Transfers {
 public:
  explicit Transfers(const cuda::Device& device) : driver_(device.driver()) {}
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers() {
    for (void* address : allocations_) driver_.cuMemFree_v2(address);
  }

  std::byte* Allocate(int64_t bytes) {
    void* address = nullptr;
    return driver_.cuMemAlloc_v2(&address, std::max<int64_t>(bytes, 1)) == 0
               ? static_cast<std::byte*>(allocations_.emplace_back(address))
               : nullptr;
  }
  void* Upload(std::span<const std::byte> from, void* to) const {
    if (!from.empty()) driver_.cuMemcpyHtoDAsync_v2(to, from.data(), from.size(), nullptr);
    return to;
  }
  std::vector<std::byte> Download(const void* from, size_t bytes) const {
    std::vector<std::byte> copy(bytes);
    if (bytes > 0) driver_.cuMemcpyDtoHAsync_v2(copy.data(), from, bytes, nullptr);
    Wait();
    return copy;
  }
  int Wait() const { return driver_.cuStreamSynchronize(nullptr); }

 private:
  const cuda::api::Driver& driver_;
  std::vector<void*> allocations_;
};

// Gives another host copies of the device's tensors.
class CopyingHost final : public codegen::Host {
 public:
  CopyingHost(const Transfers& transfers, codegen::Host& host) : transfers_(transfers), host_(host) {}

  bool Call(int64_t id, std::span<const codegen::HostTensor> operands,
            std::span<const codegen::HostTensor> results) override {
    std::deque<std::vector<std::byte>> copies;
    const auto fetch = [&](std::span<const codegen::HostTensor> tensors) {
      std::vector<codegen::HostTensor> local(tensors.begin(), tensors.end());
      for (codegen::HostTensor& tensor : local) {
        const graph::Size span = graph::StorageExtent(graph::Sizes(tensor.sizes.begin(), tensor.sizes.end()),
                                                      graph::Sizes(tensor.strides.begin(), tensor.strides.end()));
        tensor.data =
            copies.emplace_back(transfers_.Download(tensor.data, span.constant() * ByteSize(tensor.dtype))).data();
      }
      return local;
    };
    const std::vector<codegen::HostTensor> given = fetch(operands);
    if (!host_.Call(id, given, fetch(results))) return false;
    for (size_t k = 0; k < results.size(); ++k) transfers_.Upload(copies[operands.size() + k], results[k].data);
    return true;
  }

 private:
  const Transfers& transfers_;
  codegen::Host& host_;
};

}  // namespace

absl::StatusOr<codegen::RunStatus> RunOnCuda(const cuda::Device& device, const cuda::Plan& plan, const CudaRun& options,
                                             Spans inputs, Spans outputs, codegen::Host& host) {
  const cuda::Device::Scope scope(device);
  Transfers transfers(device);
  const auto upload = [&](Spans spans, int64_t offset) {
    std::vector<void*> addresses;
    for (const std::span<std::byte> span : spans)
      addresses.push_back(transfers.Upload(span, transfers.Allocate(offset + std::ssize(span)) + offset));
    return addresses;
  };
  const std::vector<void*> given = upload(inputs, options.input_offset);
  const std::vector<void*> results = upload(outputs, 0);
  CopyingHost copying(transfers, host);
  const auto allocate = [&](int64_t bytes) -> void* { return transfers.Allocate(bytes); };
  absl::Status status =
      plan.Run(given, results, options.sizes,
               {.allocate = allocate, .host = &copying, .separates_buffers = options.separates_buffers});
  const int error = transfers.Wait();
  if (error == cuda::api::CUDA_ERROR_ASSERT) return codegen::RunStatus::kCheckFailed;
  status.Update(device.Judge(error, "the run"));
  if (!status.ok()) return status;

  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::vector<std::byte> after = transfers.Download(given[i], inputs[i].size());
    if (std::ranges::equal(after, inputs[i])) continue;
    if (!plan.program().inputs[i].is_written) return absl::InternalError(absl::StrCat("input ", i, " was written"));
    std::ranges::copy(after, inputs[i].begin());
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    std::ranges::copy(transfers.Download(results[i], outputs[i].size()), outputs[i].begin());
  return codegen::RunStatus::kOk;
}

}  // namespace dynamo::oracle
