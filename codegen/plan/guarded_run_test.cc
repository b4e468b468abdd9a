// Shows that guard pages catch kernels that stray, with hand-written functions in the place of generated ones.
#include <gtest/gtest.h>

#include <csignal>
#include <cstdint>
#include <tuple>
#include <utility>

#include "codegen/plan/contents.h"
#include "codegen/plan/plan.h"

namespace dynamo::codegen {
namespace {

constexpr int64_t kBytes = 64;

enum class Memory : uint8_t { kTemporary, kScratch };
enum class Action : uint8_t { kRead, kWrite };

struct Access {
  Memory memory{};
  Action action{};
  int64_t offset = 0;
};

// Its input is an Access, which its last task makes.
int32_t Touch(void* const* buffers, int64_t /*begin*/, int64_t end, void* scratch) {
  const Access& access = *static_cast<Access*>(buffers[0]);
  auto* const start = static_cast<volatile char*>(access.memory == Memory::kScratch ? scratch : buffers[1]);
  if (end != 2) return 0;
  if (access.action == Action::kWrite) start[access.offset] = 1;
  std::ignore = char{start[access.offset]};
  return 0;
}

// The kernel's temporary lies between two others in the arena.
RunStatus RunWith(GuardPages side, Access access) {
  PlanContents contents = {.threads = 2};
  contents.temporaries = {{kBytes}, {kBytes}, {kBytes}};
  contents.kernels.push_back({.code = {Touch}, .task_count = 2, .scratch_bytes = kBytes});
  const KernelLaunch launch = {.buffers = {{Address::Space::kInput}, {Address::Space::kArena, 1}}};
  contents.launches.push_back({launch, "the culprit"});
  Plan plan(std::move(contents));
  plan.SetGuardPages(side);
  void* const input = &access;
  return plan.Run({&input, 1}, {});
}

class GuardPagesDeathTest : public testing::TestWithParam<Memory> {
 protected:
  // Another test may have started threads.
  GuardPagesDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  // A sanitizer would turn the signal into a report and an exit.
  static void Stray(GuardPages side, Action action, int64_t offset) {
    std::signal(SIGSEGV, SIG_DFL);
    RunWith(side, {GetParam(), action, offset});
  }
};

TEST_P(GuardPagesDeathTest, AccessesWithinBoundsPass) {
  for (GuardPages side : {GuardPages::kBefore, GuardPages::kAfter}) {
    EXPECT_EQ(RunWith(side, {GetParam(), Action::kWrite, 0}), RunStatus::kOk);
    EXPECT_EQ(RunWith(side, {GetParam(), Action::kWrite, kBytes - 1}), RunStatus::kOk);
  }
}

TEST_P(GuardPagesDeathTest, OneByteTooFarFaults) {
  for (Action action : {Action::kRead, Action::kWrite}) {
    EXPECT_EXIT(Stray(GuardPages::kAfter, action, kBytes), testing::KilledBySignal(SIGSEGV), "");
    EXPECT_EXIT(Stray(GuardPages::kBefore, action, -1), testing::KilledBySignal(SIGSEGV), "");
  }
}

TEST_P(GuardPagesDeathTest, AWriteAtTheOtherEndIsReported) {
  EXPECT_DEATH(Stray(GuardPages::kAfter, Action::kWrite, -1), "out of bounds: the culprit");
  EXPECT_DEATH(Stray(GuardPages::kBefore, Action::kWrite, kBytes), "out of bounds: the culprit");
}

INSTANTIATE_TEST_SUITE_P(Each, GuardPagesDeathTest, testing::Values(Memory::kTemporary, Memory::kScratch));

}  // namespace
}  // namespace dynamo::codegen
