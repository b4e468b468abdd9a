// Keeps the pool's threads together for a series of parallel loops, which saves a fork and a join for each.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "absl/container/fixed_array.h"
#include "absl/functional/function_ref.h"
#include "codegen/cpu/target.h"

namespace dynamo::codegen::cpu {

// One thread leads, and the others help with its loops. Each has a share of a loop, and then takes what others have
// not started. So a slow core delays little, and nothing depends on the pool really running its threads at once.
class Team {
 public:
  using Body = absl::FunctionRef<void(int64_t begin, int64_t end, int worker)>;

  // Calls `lead` once, as a rule on the calling thread, with a team of at most `max_workers`. It must not throw.
  static void Run(int max_workers, absl::FunctionRef<void(Team&)> lead);

  // Calls `body` on disjoint ranges that cover [0, count), and returns when all are done. Calls that overlap in time
  // differ in `worker`, which is less than `max_workers`. For the leader only.
  void ParallelFor(int64_t count, Body body);

 private:
  // Says which loop is running, and how it is cut: into `shares`, each of `pieces`.
  struct alignas(8) Round {
    uint32_t number = 0;
    uint16_t shares = 0;
    uint16_t pieces = 0;
    bool operator==(const Round&) const = default;
  };
  // How many pieces of a share were taken, in the last round in which any was.
  struct alignas(8) Progress {
    uint32_t round = 0;
    uint32_t taken = 0;
  };
  struct alignas(kCacheLineBytes) Share {
    std::atomic<Progress> progress;
  };

  explicit Team(int workers) : shares_(workers) {}

  bool BecomeLeader(int worker);
  void Help(int worker);
  // Runs what is left of the worker's own share, and of the `others` that follow it.
  void Work(Round round, int worker, int others);
  void Announce(Round round);
  // Spins at first, and then sleeps until the next WakeSleepers.
  void WaitUntil(absl::FunctionRef<bool()> done);
  void WakeSleepers();

  absl::FixedArray<Share, 128> shares_;
  std::atomic<int> leader_ = -1;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  // The loop may be read only by those who hold a piece of it.
  alignas(kCacheLineBytes) std::atomic<Round> round_;
  int64_t count_ = 0;
  const Body* body_ = nullptr;
  alignas(kCacheLineBytes) std::atomic<int> unfinished_pieces_ = 0;
};

}  // namespace dynamo::codegen::cpu
