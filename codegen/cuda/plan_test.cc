// What a plan asks of the driver and the libraries.
#include "codegen/cuda/plan.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "codegen/cuda/testing/fixture.h"
#include "codegen/cuda/testing/graphs.h"
#include "gmock/gmock.h"

namespace dynamo::codegen::cuda {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kSide = 64;
constexpr int kElements = kSide * kSide;

// -((-x) x), in three launches with two temporaries.
constexpr std::string_view kSquare = R"(
  %0: f32[64, 64] = input() index=0 strides=[64, 1]
  %1: f32[64, 64] = neg(%0)
  %2: f32[64, 64] = matmul(%1, %0)
  %3: f32[64, 64] = neg(%2)
  output(%3) strides=[64, 1])";

constexpr std::string_view kConvolution = R"(
  %0: f32[1, 8, 8, 8] = input() index=0 strides=[512, 1, 64, 8]
  %1: f32[8, 8, 3, 3] = input() index=1 strides=[72, 1, 24, 8]
  %2: f32[1, 8, 6, 6] = convolution(%0, %1) stride=[1, 1] padding=[0, 0] dilation=[1, 1] groups=1
  output(%2) strides=[288, 1, 48, 8])";

void* const kStream = reinterpret_cast<void*>(0x50);  // NOLINT(performance-no-int-to-ptr): the double takes any handle.

class Plans : public testing::DoubleTest {
 protected:
  std::unique_ptr<Plan> Compile(std::string_view text, const Options& options = {}) {
    return Plan::Compile(device(), testing::SymbolicGraph(text), options).value();
  }
  float* Filled(float value, int count = kElements) { return Floats(std::vector<float>(count, value)); }
  static std::vector<float> Read(const float* data) { return {data, data + kElements}; }

  // As a caching allocator does, it gives the same memory to each run.
  RunContext Context(void* stream = nullptr) { return {.stream = stream, .allocate = allocate_}; }
  static absl::Status Run(const Plan& plan, std::vector<void*> inputs, void* output, const RunContext& context) {
    return plan.Run(inputs, {&output, 1}, {}, context);
  }

 private:
  std::map<int64_t, void*> blocks_;
  const std::function<void*(int64_t)> allocate_ = [this](int64_t bytes) {
    void*& block = blocks_[bytes];
    return block != nullptr ? block : block = Allocate(bytes);
  };
};

TEST_F(Plans, WorkGoesOnTheCallersStreamAndIsNeverWaitedFor) {
  const std::unique_ptr<Plan> plan = Compile(kSquare);
  float* out = Filled(0);
  ASSERT_EQ(Run(*plan, {Filled(2)}, out, Context(kStream)), absl::OkStatus());
  EXPECT_EQ(controls.synchronisations + controls.copies, 0);
  EXPECT_EQ(controls.kernel_launches, 2);
  EXPECT_EQ(controls.library_launches, 1);
  EXPECT_EQ(Wait(), 0);
  EXPECT_EQ(out[0], 0);
  EXPECT_EQ(Wait(kStream), 0);
  EXPECT_THAT(Read(out), Each(4 * kSide));
}

TEST_F(Plans, RunsOnOneStreamMayShareTheirTemporaries) {
  const std::unique_ptr<Plan> plan = Compile(kSquare);
  float* first = Filled(0);
  float* second = Filled(0);
  ASSERT_EQ(Run(*plan, {Filled(1)}, first, Context()), absl::OkStatus());
  ASSERT_EQ(Run(*plan, {first}, second, Context()), absl::OkStatus());
  EXPECT_EQ(Wait(), 0);
  EXPECT_THAT(Read(second), Each(kSide * kSide * kSide));
}

TEST_F(Plans, WorkOutlivesItsPlan) {
  float* out = Filled(0);
  ASSERT_EQ(Run(*Compile(kSquare), {Filled(1)}, out, Context()), absl::OkStatus());
  EXPECT_EQ(Wait(), 0);
  EXPECT_THAT(Read(out), Each(kSide));
}

TEST_F(Plans, AnyThreadMayRunAPlan) {
  const std::unique_ptr<Plan> plan = Compile(kSquare);
  float* out = Filled(0);
  void* in = Filled(1);
  std::thread([&] { EXPECT_EQ(Run(*plan, {in}, out, Context()), absl::OkStatus()); }).join();
  EXPECT_EQ(Wait(), 0);
  EXPECT_THAT(Read(out), Each(kSide));
}

TEST_F(Plans, NothingIsLaunchedWithoutMemory) {
  const std::unique_ptr<Plan> plan = Compile(kSquare);
  float* data = Filled(1);
  controls.memory_bytes = 0;
  EXPECT_TRUE(absl::IsResourceExhausted(Run(*plan, {data}, data, Context())));
  EXPECT_EQ(controls.kernel_launches + controls.library_launches, 0);
}

TEST_F(Plans, AMisalignedInputIsCopiedAndWrittenBack) {
  const std::unique_ptr<Plan> plan = Compile(R"(
    %0: f32[4096] = input() index=0 strides=[1]
    %1: f32[4096] = neg(%0)
    write_back(%1) input=0 offset=0 strides=[1])",
                                             {.target = {.resident_threads = 512}});
  float* data = Filled(3, kElements + 2);
  void* input = data + 1;
  ASSERT_EQ(plan->Run({&input, 1}, {}, {}, Context()), absl::OkStatus());
  EXPECT_EQ(Wait(), 0);
  EXPECT_EQ(controls.copies, 2);
  EXPECT_THAT(Read(data + 1), Each(-3));
  EXPECT_THAT((std::vector{data[0], data[kElements + 1]}), Each(3));
}

TEST_F(Plans, AnInputOnTheHostIsReadBeforeTheRunReturns) {
  const std::unique_ptr<Plan> plan = Compile(R"(
    %0: f32[] = input() index=0 strides=[]
    %1: f32[4096] = reindex(%0) at=[]
    output(%1) strides=[1])",
                                             {.host_inputs = {0}});
  float number = 5;
  float* out = Filled(0);
  ASSERT_EQ(Run(*plan, {&number}, out, Context()), absl::OkStatus());
  number = 6;
  EXPECT_EQ(Wait(), 0);
  EXPECT_THAT(Read(out), Each(5));
}

TEST_F(Plans, AddressesThatComeBackAreReplayedAsOneGraph) {
  std::unique_ptr<Plan> plan = Compile(kSquare);
  RunContext context = Context(kStream);
  context.replays = true;
  float* in = Filled(0);
  float* outs[] = {Filled(0), Filled(0)};
  for (int run = 1; run <= 10; ++run) {
    std::fill_n(in, kElements, run);
    ASSERT_EQ(Run(*plan, {in}, outs[run % 2], context), absl::OkStatus());
    EXPECT_EQ(Wait(kStream), 0);
    EXPECT_THAT(Read(outs[run % 2]), Each(run * run * kSide));
  }
  EXPECT_EQ(controls.graph_launches, 6);
  EXPECT_EQ(controls.live_graphs, 2);
  plan.reset();
  EXPECT_EQ(controls.live_graphs, 0);
}

TEST_F(Plans, LaunchesGoOneByOneIfAGraphCannotBeMade) {
  controls.captures = false;
  const std::unique_ptr<Plan> plan = Compile(kSquare);
  RunContext context = Context();
  context.replays = true;
  float* in = Filled(1);
  float* out = Filled(0);
  for (int run = 0; run < 4; ++run) {
    out[0] = 0;
    ASSERT_EQ(Run(*plan, {in}, out, context), absl::OkStatus());
    EXPECT_EQ(Wait(), 0);
    EXPECT_EQ(out[0], kSide);
  }
  EXPECT_EQ(controls.graph_launches + controls.live_graphs, 0);
}

TEST_F(Plans, ARunJoinsTheCallersCapture) {
  const std::unique_ptr<Plan> plan = Compile(kSquare);
  float* in = Filled(1);
  float* out = Filled(0);
  const Device::Scope scope(device());
  const std::shared_ptr<void> graph = device().Capture([&](void* stream) {
    RunContext context = Context(stream);
    context.replays = true;
    absl::Status status;
    for (int run = 0; run < 4; ++run) status.Update(Run(*plan, {in}, out, context));
    return status;
  });
  ASSERT_NE(graph, nullptr);
  EXPECT_EQ(controls.live_graphs, 1);
  std::fill_n(in, kElements, 3);
  driver().cuGraphLaunch(graph.get(), nullptr);
  EXPECT_EQ(Wait(), 0);
  EXPECT_THAT(Read(out), Each(9 * kSide));
}

TEST_F(Plans, ProductsUseTf32OnlyWhileItIsAllowed) {
  constexpr float kFine = 1 + 0x1p-12F;  // TF32 has ten bits after the point.
  const std::unique_ptr<Plan> plan = Compile(kSquare);
  float* out = Filled(0);
  std::vector<bool> rounds;
  for (const bool tf32 : {false, true, false}) {
    RunContext context = Context();
    context.precision.tf32_products = tf32;
    ASSERT_EQ(Run(*plan, {Filled(kFine)}, out, context), absl::OkStatus());
    EXPECT_EQ(Wait(), 0);
    rounds.push_back(out[0] == kSide);
  }
  EXPECT_THAT(rounds, ElementsAre(false, true, false));
}

TEST_F(Plans, ConvolutionsTakeOnlyTheLibertiesThatAreAllowed) {
  constexpr int64_t kTensorCore = 1 << api::CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  const std::unique_ptr<Plan> plan = Compile(kConvolution);
  const auto notes = [&](Precision precision) {
    RunContext context = Context();
    context.precision = precision;
    EXPECT_EQ(Run(*plan, {Filled(1), Filled(1)}, Filled(0), context), absl::OkStatus());
    EXPECT_EQ(Wait(), 0);
    return controls.convolution_notes;
  };
  EXPECT_EQ(notes({.tf32_convolutions = true}), kTensorCore);
  EXPECT_EQ(notes({.deterministic_convolutions = false}), 0);
  EXPECT_EQ(notes({.tf32_convolutions = true, .deterministic_convolutions = false}),
            kTensorCore | 1 << api::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
}

TEST_F(Plans, AFailedCheckIsADeviceAssert) {
  const std::unique_ptr<Plan> plan = Compile(R"(
    %0: f32[4096] = input() index=0 strides=[1]
    %1: bool[4096] = ne(%0, %0)
    check(%1))");
  void* input = Filled(1);
  ASSERT_EQ(plan->Run({&input, 1}, {}, {}, Context()), absl::OkStatus());
  EXPECT_EQ(Wait(), api::CUDA_ERROR_ASSERT);
  EXPECT_TRUE(absl::IsInternal(plan->Run({&input, 1}, {}, {}, Context())));
}

TEST_F(Plans, AKernelIsCompiledOnceAndForTheDevice) {
  controls.architecture = 86;
  Compile(kSquare);
  Compile(kSquare);
  EXPECT_EQ(controls.compilations, 1);
  EXPECT_STREQ(controls.fault, "");
}

TEST_F(Plans, KernelsAreKeptOnDiskByArchitecture) {
  const auto compilations = [&](int architecture) {
    controls = {.architecture = architecture};
    const std::unique_ptr<Device> fresh =
        Device::Open(0, libraries, DiskCache(::testing::TempDir() + "/cubins")).value();
    EXPECT_TRUE(Plan::Compile(*fresh, testing::SymbolicGraph(kSquare), {}).ok());
    return controls.compilations;
  };
  EXPECT_THAT((std::vector{compilations(90), compilations(80), compilations(90)}), ElementsAre(1, 1, 0));
}

TEST_F(Plans, AProductThatTheLibraryLacksIsRefusedWhenCompiling) {
  controls.has_product_kernel = false;
  EXPECT_TRUE(absl::IsUnimplemented(Plan::Compile(device(), testing::SymbolicGraph(kSquare), {}).status()));
  EXPECT_EQ(controls.live_descriptors, 0);
}

TEST_F(Plans, AnOldDriverOrDeviceIsNamed) {
  controls.driver_version = 12040;
  EXPECT_THAT(Device::Open(0, libraries).status().message(), HasSubstr("driver supports CUDA 12.4"));
  controls = {.architecture = 52};
  EXPECT_THAT(Device::Open(0, libraries).status().message(), HasSubstr("sm_52"));
}

TEST_F(Plans, AMissingLibraryStopsOnlyTheGraphsThatNeedIt) {
  const std::filesystem::path directory = std::filesystem::path(::testing::TempDir()) / "libraries";
  std::filesystem::create_directory(directory);
  Libraries none(directory.string());
  EXPECT_THAT(Device::Open(0, none).status().message(), HasSubstr("libcuda.so.1) was not found"));

  for (const auto& [from, to] : {std::pair("libcuda.so.1", "libcuda.so.1"),
                                 {"libnvrtc.so.13", "libnvrtc.so.12"},
                                 {"libcublasLt.so.13", "libcublasLt.so.12"}}) {
    std::filesystem::create_symlink(testing::DoubleDirectory() + "/" + from, directory / to);
  }
  Libraries some(directory.string());
  const std::unique_ptr<Device> other = Device::Open(0, some, DiskCache()).value();
  EXPECT_TRUE(Plan::Compile(*other, testing::SymbolicGraph(kSquare), {}).ok());
  const absl::Status status = Plan::Compile(*other, testing::SymbolicGraph(kConvolution), {}).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status.message(), HasSubstr("cuDNN (libcudnn.so.9) was not found"));
}

}  // namespace

}  // namespace dynamo::codegen::cuda
