// The emulator finds each kind of fault that it is there for.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "codegen/cuda/testing/fixture.h"
#include "gmock/gmock.h"

namespace dynamo::codegen::cuda::testing {
namespace {

using ::testing::HasSubstr;

class Emulator : public DoubleTest {
 protected:
  // Runs two blocks of 64 threads, each thread `i`, on 128 floats. Returns the fault.
  std::string FaultOf(std::string_view body) {
    const std::string source =
        absl::StrCat(R"(extern "C" __global__ void __launch_bounds__(64) cdynamo_kernel(float* data) {
      __shared__ __align__(16) unsigned char shared[256];
      float* tile = (float*)shared;
      const int t = threadIdx.x, i = blockIdx.x * 64 + t;
      )",
                     body, "}");
    data_ = Floats(std::vector<float>(128, 1));
    const Device::Scope scope(device());
    void* parameters[] = {static_cast<void*>(&data_)};
    driver().cuLaunchKernel(device().LoadKernels({source}).value()[0], 2, 1, 1, 64, 1, 1, 0, nullptr, parameters,
                            nullptr);
    Wait();
    return controls.fault;
  }

  float* data_ = nullptr;
};

TEST_F(Emulator, RunsExchangesAndBarriers) {
  EXPECT_EQ(FaultOf("tile[t] = __shfl_xor_sync(~0U, (float)i, 5); __syncthreads(); data[i] = tile[63 - t];"), "");
  EXPECT_EQ(data_[64], 127 ^ 5);
}

TEST_F(Emulator, FindsAReadOutOfBounds) {
  EXPECT_THAT(FaultOf("if (data[i + 1] == 7) data[0] = 0;"), HasSubstr("read is out of bounds"));
}

TEST_F(Emulator, FindsAWriteBeyondSharedMemory) {
  EXPECT_THAT(FaultOf("tile[t + 1] = 0;"), HasSubstr("write is out of bounds"));
}

TEST_F(Emulator, FindsAMisalignedVector) {
  EXPECT_THAT(FaultOf("struct alignas(8) Two { float a, b; }; if (i == 0) *(Two*)(data + 1) = Two{1, 2};"),
              HasSubstr("misaligned"));
}

TEST_F(Emulator, FindsAnIndexThatOverflows) {
  EXPECT_THAT(FaultOf("data[i] = i * 100000000;"), HasSubstr("overflows"));
}

TEST_F(Emulator, FindsAMissingBarrier) {
  EXPECT_THAT(FaultOf("tile[t] = i; data[i] = tile[63 - t];"), HasSubstr("shared memory is read before"));
}

TEST_F(Emulator, FindsARaceBetweenBlocks) { EXPECT_THAT(FaultOf("data[t] = i;"), HasSubstr("races")); }

TEST_F(Emulator, FindsABarrierThatAWarpSkips) {
  EXPECT_THAT(FaultOf("if (t < 32) __syncthreads();"), HasSubstr("same barrier"));
}

TEST_F(Emulator, FindsAnExchangeThatAThreadSkips) {
  EXPECT_THAT(FaultOf("if (t != 3) data[i] = __shfl_xor_sync(~0U, 1.0f, 1);"), HasSubstr("same exchange"));
}

}  // namespace

}  // namespace dynamo::codegen::cuda::testing
