#include "codegen/cpu/parallel_for.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/base/config.h"

namespace dynamo::codegen::cpu {
namespace {

#ifdef ABSL_HAVE_THREAD_SANITIZER

// ThreadSanitizer cannot see how oneTBB's prebuilt library hands work over, but it understands plain threads.
void RunOnNewThreads(int64_t begin, int64_t end, int64_t grain, ThreadPool::Body body, void* context) {
  std::vector<std::jthread> threads;
  grain = std::max(grain, (end - begin + 7) / 8);
  for (; begin < end; begin += grain) threads.emplace_back(body, begin, std::min(begin + grain, end), context);
}

constexpr ThreadPool kOwnPool{[] { return 4; }, RunOnNewThreads};

#else

void RunOnTbb(int64_t begin, int64_t end, int64_t grain, ThreadPool::Body body, void* context) {
  using Range = tbb::blocked_range<int64_t>;
  // Isolated, or this thread could pick up one of its caller's tasks and ask for a lock that it holds.
  tbb::this_task_arena::isolate([&] {
    tbb::parallel_for(
        Range(begin, end, grain), [&](const Range& range) { body(range.begin(), range.end(), context); },
        tbb::static_partitioner());
  });
}

constexpr ThreadPool kOwnPool{[] { return tbb::this_task_arena::max_concurrency(); }, RunOnTbb};

#endif

std::atomic<const ThreadPool*> current_pool = &kOwnPool;

// A borrowed pool may have started its threads without us, so every child counts as having lost them.
std::atomic<bool> is_forked_child = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

}  // namespace

void SetThreadPool(const ThreadPool* pool) { current_pool = pool != nullptr ? pool : &kOwnPool; }

const ThreadPool& OwnThreadPool() { return kOwnPool; }

bool IsForkedChild() { return is_forked_child; }

int ThreadCount() { return IsForkedChild() ? 1 : std::max(1, current_pool.load()->thread_count()); }

void ParallelFor(int64_t count, int max_workers, absl::FunctionRef<void(int64_t, int64_t, int)> body) {
  int64_t workers = std::min<int64_t>(count, max_workers);
  if (workers > 1) workers = std::min<int64_t>(workers, ThreadCount());
  if (workers <= 1) {
    if (count > 0) body(0, count, 0);
    return;
  }
  auto run_workers = [&](int64_t first, int64_t last) {
    for (int64_t worker = first; worker < last; ++worker) {
      body(StartOf(worker, count, workers), StartOf(worker + 1, count, workers), static_cast<int>(worker));
    }
  };
  auto trampoline = [](int64_t first, int64_t last, void* context) {
    (*static_cast<decltype(run_workers)*>(context))(first, last);
  };
  current_pool.load()->run(0, workers, 1, trampoline, &run_workers);
}

}  // namespace dynamo::codegen::cpu
