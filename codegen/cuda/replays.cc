#include "codegen/cuda/replays.h"

#include <algorithm>

namespace dynamo::codegen::cuda {
namespace {

constexpr size_t kMaxEntries = 32;
// The earlier runs also let the libraries load what they need, which they may not do under capture.
constexpr int kRunsBeforeCapture = 2;
// Capturing costs several runs, so after the first few, captures have to be earned.
constexpr int64_t kFreeCaptures = 8;
constexpr int64_t kReplaysPerCapture = 16;

}  // namespace

std::shared_ptr<const Replays::Graphs> Replays::Find(const std::vector<void*>& addresses,
                                                     absl::FunctionRef<Graphs()> capture) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= kMaxEntries && !entries_.contains(addresses)) {
    entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second.last_run; }));
  }
  Entry& entry = entries_[addresses];
  entry.last_run = ++runs_;
  if (entry.graphs != nullptr) {
    ++replays_;
  } else if (entry.runs < kRunsBeforeCapture) {
    ++entry.runs;
  } else if (captures_ < kFreeCaptures + replays_ / kReplaysPerCapture) {
    ++captures_;
    entry.graphs = std::make_shared<const Graphs>(capture());
  }
  return entry.graphs;
}

}  // namespace dynamo::codegen::cuda
