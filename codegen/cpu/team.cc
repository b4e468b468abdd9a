#include "codegen/cpu/team.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>
#include <mutex>
#include <thread>

#include "codegen/cpu/parallel_for.h"

namespace dynamo::codegen::cpu {
namespace {

constexpr int64_t kMostPieces = 16;
// If every helper searched every share, a large team would spend its time on that. The leader does search all.
constexpr int kNeighboursToHelp = 3;
constexpr uint32_t kDismissed = std::numeric_limits<uint32_t>::max();

// Returns false if `done` has not held for a few milliseconds.
bool SpinUntil(absl::FunctionRef<bool()> done) {
  constexpr int kPauses = 1000;
  constexpr int kYields = 5000;
  for (int i = 0; i < kPauses + kYields; ++i) {
    if (done()) return true;
    if (i >= kPauses) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  return false;
}

}  // namespace

void Team::Run(int max_workers, absl::FunctionRef<void(Team&)> lead) {
  const int workers = std::clamp<int>(std::min(max_workers, ThreadCount()), 1, std::numeric_limits<uint16_t>::max());
  Team team(workers);
  cpu::ParallelFor(workers, workers, [&](int64_t, int64_t, int worker) {
    if (team.BecomeLeader(worker)) {
      lead(team);
      team.Announce({kDismissed});
    } else {
      team.Help(worker);
    }
  });
}

// Worker 0 is the caller's thread, but a pool may not get to it until another worker has returned.
bool Team::BecomeLeader(int worker) {
  int nobody = -1;
  if (worker != 0 && SpinUntil([&] { return leader_.load(std::memory_order_relaxed) != nobody; })) return false;
  return leader_.compare_exchange_strong(nobody, worker);
}

void Team::WaitUntil(absl::FunctionRef<bool()> done) {
  if (SpinUntil(done)) return;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, done);
  --sleepers_;
}

void Team::WakeSleepers() {
  if (sleepers_ == 0) return;
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
}

void Team::Announce(Round round) {
  round_ = round;
  WakeSleepers();
}

void Team::ParallelFor(int64_t count, Body body) {
  const int leader = leader_.load(std::memory_order_relaxed);
  const int64_t shares = std::min(count, std::ssize(shares_));
  if (shares <= 1) {
    if (count > 0) body(0, count, leader);
    return;
  }
  const Round round{round_.load(std::memory_order_relaxed).number + 1, static_cast<uint16_t>(shares),
                    static_cast<uint16_t>(std::min((count + shares - 1) / shares, kMostPieces))};
  count_ = count;
  body_ = &body;
  unfinished_pieces_.store(round.shares * round.pieces, std::memory_order_relaxed);
  Announce(round);
  Work(round, leader, round.shares - 1);
  WaitUntil([&] { return unfinished_pieces_ == 0; });
}

void Team::Help(int worker) {
  for (Round round;;) {
    WaitUntil([&] { return round_.load() != round; });
    round = round_.load();
    if (round.number == kDismissed) return;
    if (worker < round.shares) Work(round, worker, std::min(kNeighboursToHelp, round.shares - 1));
  }
}

void Team::Work(Round round, int worker, int others) {
  int finished = 0;
  for (int i = worker; i <= worker + others; ++i) {
    const int share = i % round.shares;
    std::atomic<Progress>& progress = shares_[share].progress;
    // A round ends only when all its pieces are taken, so a worker that comes too late finds none.
    for (Progress seen = progress.load(); seen.round <= round.number;) {
      const uint32_t piece = seen.round == round.number ? seen.taken : 0;
      if (piece == round.pieces) break;
      if (!progress.compare_exchange_weak(seen, {round.number, piece + 1})) continue;
      const int64_t first = StartOf(share, count_, round.shares);
      const int64_t length = StartOf(share + 1, count_, round.shares) - first;
      if (piece < length) {
        (*body_)(first + StartOf(piece, length, round.pieces), first + StartOf(piece + 1, length, round.pieces),
                 worker);
      }
      ++finished;
      seen = progress.load();
    }
  }
  if (finished > 0 && unfinished_pieces_.fetch_sub(finished) == finished) WakeSleepers();
}

}  // namespace dynamo::codegen::cpu
