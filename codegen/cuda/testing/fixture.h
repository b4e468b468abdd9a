// A fixture with a fresh double of the device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "codegen/cuda/device.h"
#include "codegen/cuda/testing/double.h"
#include "gtest/gtest.h"

namespace dynamo::codegen::cuda::testing {

class DoubleTest : public ::testing::Test {
 protected:
  DoubleTest() { controls = {}; }
  ~DoubleTest() override {
    if (device_ == nullptr) return;
    Wait();
    for (void* address : allocations_) driver().cuMemFree_v2(address);
  }

  // It opens on first use, so a test may set the controls before.
  Device& device() {
    if (device_ == nullptr) device_ = Device::Open(0, libraries, DiskCache()).value();
    return *device_;
  }
  const api::Driver& driver() { return device().driver(); }

  // Null if memory has run out. It lasts as long as the test.
  void* Allocate(int64_t bytes) {
    const Device::Scope scope(device());
    void* address = nullptr;
    return driver().cuMemAlloc_v2(&address, bytes) == 0 ? allocations_.emplace_back(address) : nullptr;
  }
  // The double's memory is the host's, so a test may read and write it in place.
  float* Floats(const std::vector<float>& values) {
    auto* floats = static_cast<float*>(Allocate(std::ssize(values) * int64_t{sizeof(float)}));
    std::ranges::copy(values, floats);
    return floats;
  }
  int Wait(void* stream = nullptr) {
    const Device::Scope scope(device());
    return driver().cuStreamSynchronize(stream);
  }

  Controls& controls = DoubleControls();
  Libraries libraries{DoubleDirectory()};

 private:
  std::unique_ptr<Device> device_;
  std::vector<void*> allocations_;
};

}  // namespace dynamo::codegen::cuda::testing
