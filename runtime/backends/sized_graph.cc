#include "runtime/backends/sized_graph.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <utility>

#include "bridge/torch/autograd.h"
#include "graph/size_context.h"

namespace dynamo::runtime {
namespace {

using Clock = std::chrono::steady_clock;
using Values = std::span<const int64_t>;

// Beyond these, sizes that no variant accepts run through ATen, and the others keep the tiles that they have.
constexpr size_t kMaxVariants = 32;
constexpr size_t kMaxVariantsForSpeed = 8;
// A variant is tuned for sizes up to about this many times larger or smaller than its hints.
constexpr double kTunedRatio = 2;

// At least 1.
double Ratio(Values a, Values b) {
  constexpr double kSmall = 4;  // Differences among tiny sizes change no tile.
  double ratio = 1;
  for (size_t i = 0; i < a.size(); ++i) {
    const double each = (std::abs(static_cast<double>(a[i])) + kSmall) / (std::abs(static_cast<double>(b[i])) + kSmall);
    ratio *= std::max(each, 1 / each);
  }
  return ratio;
}

class SizedGraph final : public CompiledGraph {
 public:
  SizedGraph(std::shared_ptr<AtenGraph> aten, Generator generate)
      : aten_(std::move(aten)), generate_(std::move(generate)) {}

  // A failure is remembered as a variant without code.
  absl::Status Add(Values hints) {
    const Clock::time_point start = Clock::now();
    const graph::SizeContext::Scope no_trace(nullptr);
    absl::StatusOr<std::unique_ptr<Variant>> code = generate_(aten_, hints);
    const bool is_general = code.ok();
    if (!is_general) code = generate_(std::make_shared<AtenGraph>(Specialized(aten_->recording(), hints), ""), {});
    const absl::Status status = code.status();
    entries_.push_back(
        {code.ok() ? *std::move(code) : nullptr, {hints.begin(), hints.end()}, is_general, Clock::now() - start});
    return status;
  }

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    const tracer::SymbolValues values = ReadSymbols(aten_->recording(), inputs);
    // A checkpoint runs its region twice, and expects it to save the same both times.
    const bool must_repeat = aten_->recording().needs_gradients && bridge::HasSavedTensorHooks();
    Entry* entry = Find(values, must_repeat);
    const bool is_far = !must_repeat && entry != nullptr && Ratio(entry->hints, values) > kTunedRatio;
    if (entry == nullptr ? entries_.size() < kMaxVariants
                         : is_far && entry->time_far_off > entry->cost && entries_.size() < kMaxVariantsForSpeed) {
      if (entry != nullptr) entry->time_far_off = {};
      Add(values).IgnoreError();
      entry = Find(values, must_repeat);
    }
    if (entry == nullptr || entry->code == nullptr) return aten_->Run(inputs, outputs);
    if (!is_far) return entry->code->Run(inputs, outputs);
    const Clock::time_point start = Clock::now();
    const RunResult result = entry->code->Run(inputs, outputs);
    entry->time_far_off += Clock::now() - start;
    return result;
  }

  GraphSummary Summary() const override { return entries_.front().code->Summary(); }

  void StartProfile() override {
    for (const Entry& entry : entries_) {
      if (entry.code != nullptr) entry.code->StartProfile();
    }
  }

  std::vector<LaunchTime> TakeProfile() override {
    std::vector<LaunchTime> times;
    for (const Entry& entry : entries_) {
      if (entry.code != nullptr) std::ranges::move(entry.code->TakeProfile(), std::back_inserter(times));
    }
    return times;
  }

 private:
  struct Entry {
    std::unique_ptr<Variant> code;
    tracer::SymbolValues hints;
    bool is_general = false;  // Otherwise it serves only its hints.
    Clock::duration cost;
    Clock::duration time_far_off = {};
  };

  // The one that is tuned best for `values`, or the oldest that is right for them.
  Entry* Find(Values values, bool oldest) {
    Entry* nearest = nullptr;
    for (Entry& entry : entries_) {
      if (entry.is_general ? !entry.code->Accepts(values) : !std::ranges::equal(entry.hints, values)) continue;
      if (oldest) return &entry;
      if (nearest == nullptr || Ratio(entry.hints, values) < Ratio(nearest->hints, values)) nearest = &entry;
    }
    return nearest;
  }

  const std::shared_ptr<AtenGraph> aten_;
  const Generator generate_;
  std::deque<Entry> entries_;  // Other threads add to it while a run has let go of the GIL.
};

}  // namespace

absl::StatusOr<std::unique_ptr<CompiledGraph>> GenerateForAllSizes(const std::shared_ptr<AtenGraph>& graph,
                                                                   Generator generate) {
  if (graph->recording().symbols.empty()) return generate(graph, {});
  auto sized = std::make_unique<SizedGraph>(graph, std::move(generate));
  if (absl::Status status = sized->Add(graph->recording().hints); !status.ok()) return status;
  return sized;
}

}  // namespace dynamo::runtime
