#include "codegen/plan/host_launch.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "graph/size_context.h"

namespace dynamo::codegen {

HostLaunch LaunchOf(const HostCall& call, const std::vector<Address>& addresses) {
  HostLaunch launch = {.id = call.id};
  auto address = addresses.begin();
  const auto locate = [&](const HostCall::Tensor& tensor) -> HostLaunch::Tensor {
    return {*address++, tensor.dtype, tensor.sizes, tensor.strides};
  };
  for (const HostCall::Tensor& operand : call.operands) launch.operands.push_back(locate(operand));
  for (const HostCall::Tensor& result : call.results) launch.results.push_back(locate(result));
  return launch;
}

bool CallHost(const HostLaunch& launch, void* const* pointers, std::span<const int64_t> sizes, Host* host) {
  const auto for_each_tensor = [&](auto visit) {
    std::ranges::for_each(launch.operands, visit);
    std::ranges::for_each(launch.results, visit);
  };
  absl::InlinedVector<int64_t, 64> numbers;
  for_each_tensor([&](const HostLaunch::Tensor& tensor) {
    for (const graph::Size size : tensor.sizes) numbers.push_back(Evaluate(size, sizes));
    for (const graph::Size stride : tensor.strides) numbers.push_back(Evaluate(stride, sizes));
  });
  absl::InlinedVector<HostTensor, 8> tensors;
  const int64_t* next = numbers.data();
  for_each_tensor([&](const HostLaunch::Tensor& tensor) {
    const size_t rank = tensor.sizes.size();
    tensors.push_back({*pointers++, tensor.dtype, {next, rank}, {next + rank, rank}});
    next += 2 * rank;
  });
  const std::span<const HostTensor> all(tensors.data(), tensors.size());
  return host != nullptr && host->Call(launch.id, all.first(launch.operands.size()), all.last(launch.results.size()));
}

}  // namespace dynamo::codegen
