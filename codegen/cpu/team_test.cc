#include "codegen/cpu/team.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#include "codegen/cpu/parallel_for.h"

namespace dynamo::codegen::cpu {
namespace {

constexpr int kThreads = 6;

int SixThreads() { return kThreads; }

constexpr ThreadPool kAllAtOnce{SixThreads, [](int64_t begin, int64_t end, int64_t, ThreadPool::Body body, void* data) {
                                  std::vector<std::jthread> others;
                                  for (int64_t i = begin + 1; i < end; ++i) others.emplace_back(body, i, i + 1, data);
                                  body(begin, begin + 1, data);
                                }};
// As a pool does inside a parallel region of its owner's.
constexpr ThreadPool kInTurn{
    SixThreads, [](int64_t begin, int64_t end, int64_t, ThreadPool::Body body, void* data) { body(begin, end, data); }};
constexpr ThreadPool kLastFirst{SixThreads, [](int64_t begin, int64_t end, int64_t, ThreadPool::Body body, void* data) {
                                  while (end-- > begin) body(end, end + 1, data);
                                }};

class TeamTest : public testing::Test {
 protected:
  void TearDown() override { SetThreadPool(nullptr); }
};

TEST_F(TeamTest, RunsEachTaskOnceAndEachLoopAfterTheLast) {
  for (const ThreadPool* pool : {&kAllAtOnce, &kInTurn, &kLastFirst, &OwnThreadPool()}) {
    SetThreadPool(pool);
    constexpr int64_t kMostTasks = 150;
    std::vector<int64_t> runs(kMostTasks);
    std::array<std::atomic<bool>, kThreads> busy{};
    int leaders = 0;
    Team::Run(kThreads - 1, [&](Team& team) {
      ++leaders;
      for (int64_t count = kMostTasks; count >= 0; --count) {
        team.ParallelFor(count, [&](int64_t begin, int64_t end, int worker) {
          ASSERT_LT(begin, end);
          ASSERT_LT(worker, kThreads - 1);
          EXPECT_FALSE(busy[worker].exchange(true));
          for (int64_t task = begin; task < end; ++task) EXPECT_EQ(runs[task]++, kMostTasks - count);
          busy[worker] = false;
        });
      }
    });
    EXPECT_EQ(leaders, 1);
    for (int64_t task = 0; task < kMostTasks; ++task) EXPECT_EQ(runs[task], kMostTasks - task);
  }
}

// Each loop ends only if another thread takes over from the one that is stuck, even after all have fallen asleep.
TEST_F(TeamTest, OthersTakeTheTasksOfAStuckThread) {
  SetThreadPool(&kAllAtOnce);
  constexpr int64_t kTasks = 8;
  int64_t total = 0;
  Team::Run(2, [&](Team& team) {
    for (const int64_t stuck : {int64_t{0}, kTasks / 2}) {
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
      std::atomic<int64_t> done = 0;
      team.ParallelFor(kTasks, [&](int64_t begin, int64_t end, int) {
        if (begin == stuck) {
          while (done != kTasks - (end - begin)) std::this_thread::yield();
          std::this_thread::sleep_for(std::chrono::milliseconds(30));
        }
        done += end - begin;
      });
      total += done;
    }
  });
  EXPECT_EQ(total, 2 * kTasks);
}

}  // namespace
}  // namespace dynamo::codegen::cpu
