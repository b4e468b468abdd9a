// What a plan does at run time, above all when something fails.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "codegen/compile.h"
#include "codegen/testing/layers.h"

namespace dynamo::codegen {
namespace {

using graph::ValueId;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;
using Floats = std::vector<float>;
using Pointers = std::vector<void*>;

// Copies each call's operand to its result, after `during_call` has had its say.
class CopyingHost : public Host {
 public:
  bool Call(int64_t id, std::span<const HostTensor> operands, std::span<const HostTensor> results) override {
    ids.push_back(id);
    if (!during_call()) return false;
    std::copy_n(static_cast<float*>(operands[0].data), operands[0].sizes[0], static_cast<float*>(results[0].data));
    return true;
  }

  std::function<bool()> during_call = [] { return true; };
  std::vector<int64_t> ids;
};

class RunTest : public ::testing::Test {
 protected:
  std::unique_ptr<Plan> CompilePlan() { return Compile(b_.Build(), {.threads = 2}).value(); }
  void CheckPositive(ValueId x) { b_.Check(b_.Binary(graph::ScalarOp::kGt, x, b_.ConstantLike(x, 0))); }

  testing::Layers b_;
  CopyingHost host_;
};

TEST_F(RunTest, FailedCheckLeavesInputsAlone) {
  b_.WriteBack(0, b_.Plus(b_.Floats({2}), 1), 0, {1});
  const ValueId table = b_.Floats({3, 1});
  b_.Output(b_.Lookup(table, b_.Input({graph::DType::kI64, {1}})));
  const std::unique_ptr<Plan> plan = CompilePlan();

  Floats counters = {1, 2};
  Floats rows = {10, 20, 30};
  int64_t position = 3;
  float row = 0;
  const Pointers inputs = {counters.data(), rows.data(), &position};
  EXPECT_EQ(plan->Run(inputs, Pointers{&row}), RunStatus::kCheckFailed);
  EXPECT_THAT(counters, ElementsAre(1, 2));
  position = 2;
  EXPECT_EQ(plan->Run(inputs, Pointers{&row}), RunStatus::kOk);
  EXPECT_THAT(counters, ElementsAre(2, 3));
  EXPECT_EQ(row, 30);
}

TEST_F(RunTest, CheckFailsOnAnyThread) {
  CheckPositive(b_.Floats({1'000'003}));
  const std::unique_ptr<Plan> plan = CompilePlan();
  Floats x(1'000'003, 1);
  EXPECT_EQ(plan->Run(Pointers{x.data()}, {}), RunStatus::kOk);
  for (int position : {0, 700'000, 1'000'002}) {
    x[position] = 0;
    EXPECT_EQ(plan->Run(Pointers{x.data()}, {}), RunStatus::kCheckFailed) << position;
    x[position] = 1;
  }
}

TEST_F(RunTest, LaterCheckRunsBeforeACallThatWritesOutside) {
  const ValueId x = b_.Floats({1});
  b_.Opaque(7, x, /*writes_outside=*/true);
  CheckPositive(x);
  const std::unique_ptr<Plan> plan = CompilePlan();
  float value = -1;
  EXPECT_EQ(plan->Run(Pointers{&value}, {}, &host_), RunStatus::kCheckFailed);
  EXPECT_THAT(host_.ids, IsEmpty());
  value = 1;
  EXPECT_EQ(plan->Run(Pointers{&value}, {}, &host_), RunStatus::kOk);
  EXPECT_THAT(host_.ids, ElementsAre(7));
}

TEST_F(RunTest, CheckThatNeedsSuchACallIsRefused) {
  CheckPositive(b_.Opaque(7, b_.Floats({1}), /*writes_outside=*/true));
  EXPECT_EQ(Compile(b_.Build()).status().code(), absl::StatusCode::kUnimplemented);
}

TEST_F(RunTest, FailedCallEndsTheRunBeforeAnyWriteBack) {
  const ValueId next = b_.Plus(b_.Floats({1}), 1);
  b_.WriteBack(0, next, 0, {1});
  b_.Output(b_.Opaque(2, b_.Opaque(1, next)));
  host_.during_call = [] { return false; };
  float x = 5;
  float y = 0;
  EXPECT_EQ(CompilePlan()->Run(Pointers{&x}, Pointers{&y}, &host_), RunStatus::kHostFailed);
  EXPECT_THAT(host_.ids, ElementsAre(1));
  EXPECT_EQ(x, 5);
}

TEST_F(RunTest, HostMayRunThePlanAgainWithinACall) {
  b_.Output(b_.Plus(b_.Opaque(0, b_.Plus(b_.Floats({1}), 1)), 1));
  const std::unique_ptr<Plan> plan = CompilePlan();
  Floats x = {10, 20};
  Floats y(2);
  host_.during_call = [&] {
    CopyingHost inner;
    return plan->Run(Pointers{&x[1]}, Pointers{&y[1]}, &inner) == RunStatus::kOk;
  };
  EXPECT_EQ(plan->Run(Pointers{x.data()}, Pointers{y.data()}, &host_), RunStatus::kOk);
  EXPECT_THAT(y, ElementsAre(12, 22));
}

TEST_F(RunTest, ConcurrentRunsShareNoArena) {
  b_.Output(b_.Plus(b_.Opaque(0, b_.Plus(b_.Floats({64}), 1)), 1));
  const std::unique_ptr<Plan> plan = CompilePlan();
  std::vector<std::jthread> threads;
  threads.reserve(24);
  for (int t = 0; t < 24; ++t) {
    threads.emplace_back([&plan, start = static_cast<float>(t)] {
      CopyingHost host;
      host.during_call = [] {
        std::this_thread::yield();
        return true;
      };
      Floats x(64, start);
      Floats y(64);
      for (int run = 0; run < 50; ++run) {
        ASSERT_EQ(plan->Run(Pointers{x.data()}, Pointers{y.data()}, &host), RunStatus::kOk);
        ASSERT_THAT(y, Each(start + 2));
      }
    });
  }
}

// Threads compile equal and unequal graphs, so that kernels are shared, loaded and unloaded at the same time.
TEST(ConcurrencyTest, ThreadsCompileRunAndDropPlans) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([t] {
      for (int round = 0; round < 4; ++round) {
        const int step = (t + round) % 3;
        testing::Layers b;
        b.Output(b.Plus(b.Opaque(0, b.Plus(b.Floats({8}), step)), 10 + step));
        Floats x(8, 1);
        Floats y(8);
        CopyingHost host;
        ASSERT_EQ(Compile(b.Build()).value()->Run(Pointers{x.data()}, Pointers{y.data()}, &host), RunStatus::kOk);
        ASSERT_THAT(y, Each(11 + 2 * step));
      }
    });
  }
}

TEST_F(RunTest, ThreadedKernelsRunConcurrentlyWhileTheyAreProfiled) {
  constexpr int kSize = 200'003;
  const ValueId x = b_.Floats({kSize});
  CheckPositive(x);
  b_.Output(b_.Plus(x, 1));
  const std::unique_ptr<Plan> plan = CompilePlan();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&plan, t] {
      Floats in(kSize, static_cast<float>(t));
      Floats out(kSize);
      for (int run = 0; run < 10; ++run) {
        plan->SetProfiling(run % 2 == 0);
        ASSERT_EQ(plan->Run(Pointers{in.data()}, Pointers{out.data()}),
                  t > 0 ? RunStatus::kOk : RunStatus::kCheckFailed);
        ASSERT_EQ(plan->Profile().size(), plan->launch_count());
      }
      EXPECT_TRUE(t == 0 || std::ranges::count(out, t + 1) == kSize);
    });
  }
}

// Notes where within its page the operand of a call starts.
class LocatingHost : public CopyingHost {
 public:
  bool Call(int64_t id, std::span<const HostTensor> operands, std::span<const HostTensor> results) override {
    offset = reinterpret_cast<intptr_t>(operands[0].data) % getpagesize();
    return CopyingHost::Call(id, operands, results);
  }

  int64_t offset = -1;
};

TEST_F(RunTest, TheEnvironmentAsksForGuardPages) {
  b_.Output(b_.Plus(b_.Opaque(0, b_.Plus(b_.Floats({3}), 1)), 1));
  const graph::Graph graph = b_.Build();
  for (const auto& [side, offset] : {std::pair{"before", 0}, std::pair{"after", getpagesize() - 12}}) {
    setenv("CDYNAMO_GUARD_PAGES", side, 1);
    Floats x = {1, 2, 3};
    Floats y(3);
    LocatingHost host;
    EXPECT_EQ(Compile(graph).value()->Run(Pointers{x.data()}, Pointers{y.data()}, &host), RunStatus::kOk);
    EXPECT_THAT(y, ElementsAre(3, 4, 5));
    EXPECT_EQ(host.offset, offset);
  }
  setenv("CDYNAMO_GUARD_PAGES", "around", 1);
  EXPECT_EQ(Compile(graph).status().code(), absl::StatusCode::kInvalidArgument);
  unsetenv("CDYNAMO_GUARD_PAGES");
}

TEST_F(RunTest, EqualLayersShareKernelsAndArena) {
  ValueId x = b_.Floats({4, 16});
  for (int layer = 0; layer < 50; ++layer) x = b_.Add(x, b_.Linear(b_.Standardize(x, 1), 16));
  b_.Output(x);
  const std::unique_ptr<Plan> plan = CompilePlan();
  EXPECT_EQ(plan->launch_count(), 100);
  EXPECT_EQ(plan->kernel_count(), 2);
  EXPECT_EQ(plan->arena_bytes(), sizeof(float) * 3 * 4 * 16);
  EXPECT_FALSE(plan->has_host_calls());
}

TEST_F(RunTest, ARunBetweenGuardPagesIsProfiled) {
  b_.Output(b_.Exp(b_.Floats({1})));
  const std::unique_ptr<Plan> plan = CompilePlan();
  plan->SetGuardPages(GuardPages::kAfter);
  plan->SetProfiling(true);
  float x = 0;
  float y = 0;
  ASSERT_EQ(plan->Run(Pointers{&x}, Pointers{&y}, &host_), RunStatus::kOk);
  EXPECT_THAT(plan->Profile(), ElementsAre(Field(&LaunchProfile::runs, 1)));
}

TEST_F(RunTest, ProfileCountsRunsAndTellsCallsFromKernels) {
  b_.Output(b_.Opaque(0, b_.Exp(b_.Floats({1}))));
  const std::unique_ptr<Plan> plan = CompilePlan();
  float x = 0;
  float y = 0;
  for (bool enabled : {false, true, false}) {
    plan->SetProfiling(enabled);
    ASSERT_EQ(plan->Run(Pointers{&x}, Pointers{&y}, &host_), RunStatus::kOk);
  }
  EXPECT_THAT(plan->Profile(), Each(Field(&LaunchProfile::runs, 1)));
  EXPECT_THAT(plan->Profile(),
              ElementsAre(Field(&LaunchProfile::is_host_call, false), Field(&LaunchProfile::is_host_call, true)));
}

}  // namespace
}  // namespace dynamo::codegen
