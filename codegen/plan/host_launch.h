// An opaque call, as a plan holds it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codegen/fusion/schedule.h"
#include "codegen/plan/host.h"
#include "codegen/plan/placement.h"

namespace dynamo::codegen {

struct HostLaunch {
  struct Tensor {
    Address address;
    graph::DType dtype{};
    graph::Sizes sizes;
    graph::Sizes strides;
  };

  int64_t id = 0;
  std::vector<Tensor> operands;
  std::vector<Tensor> results;
};

HostLaunch LaunchOf(const HostCall& call, const std::vector<Address>& addresses);

// `pointers` are those of its operands, then those of its results.
bool CallHost(const HostLaunch& launch, void* const* pointers, std::span<const int64_t> sizes, Host* host);

}  // namespace dynamo::codegen
