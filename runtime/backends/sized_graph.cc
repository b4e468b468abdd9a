#include "runtime/backends/sized_graph.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "bridge/torch/autograd.h"
#include "graph/size_context.h"

namespace dynamo::runtime {
namespace {

using Values = std::span<const int64_t>;

// Beyond these, sizes that no variant accepts run through ATen, and the others keep the tiles that they have.
constexpr size_t kMaxVariants = 32;
constexpr size_t kMaxVariantsForSpeed = 8;
// A variant is tuned for sizes up to about this many times larger or smaller than its hints.
constexpr double kTunedRatio = 2;

// How values compare with hints.
struct Distance {
  double ratio = 1;   // At least 1, whichever is larger.
  double growth = 1;  // Of the work.
};

Distance Compare(Values hints, Values values) {
  constexpr double kSmall = 4;  // Differences among tiny sizes change no tile.
  Distance distance;
  for (size_t i = 0; i < hints.size(); ++i) {
    const double each =
        (std::abs(static_cast<double>(values[i])) + kSmall) / (std::abs(static_cast<double>(hints[i])) + kSmall);
    distance.ratio *= std::max(each, 1 / each);
    distance.growth *= each;
  }
  return distance;
}

class SizedGraph final : public CompiledGraph {
 public:
  SizedGraph(std::shared_ptr<AtenGraph> aten, Generator generate)
      : aten_(std::move(aten)), generate_(std::move(generate)) {}

  // A failure is remembered as a variant without code.
  absl::Status Add(Values hints) {
    const graph::SizeContext::Scope no_trace(nullptr);
    absl::StatusOr<std::unique_ptr<Variant>> code = generate_(aten_, hints);
    const bool is_general = code.ok();
    if (!is_general) code = generate_(std::make_shared<AtenGraph>(Specialized(aten_->recording(), hints), ""), {});
    const absl::Status status = code.status();
    entries_.push_back({code.ok() ? *std::move(code) : nullptr, {hints.begin(), hints.end()}, is_general});
    return status;
  }

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    const tracer::SymbolValues values = ReadSymbols(aten_->recording(), inputs);
    // A checkpoint runs its region twice, and expects it to save the same both times.
    const bool must_repeat = aten_->recording().needs_gradients && bridge::HasSavedTensorHooks();
    Entry* entry = Find(values, must_repeat);
    if (entry == nullptr ? entries_.size() < kMaxVariants : !must_repeat && IsOutgrown(*entry, values)) {
      Add(values).IgnoreError();
      entry = Find(values, must_repeat);
    }
    return entry != nullptr && entry->code != nullptr ? entry->code->Run(inputs, outputs) : aten_->Run(inputs, outputs);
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
    double runs_far_off = 0;  // In runs of its hints.
  };

  // Counts a run, and says whether its sizes now deserve a variant.
  bool IsOutgrown(Entry& entry, Values values) const {
    const Distance distance = Compare(entry.hints, values);
    if (distance.ratio <= kTunedRatio || entries_.size() >= kMaxVariantsForSpeed) return false;
    if (entry.runs_far_off > entry.code->RunsPerGeneration()) {
      entry.runs_far_off = 0;
      return true;
    }
    entry.runs_far_off += distance.growth;
    return false;
  }

  // The one that is tuned best for `values`, or the oldest that is right for them.
  Entry* Find(Values values, bool oldest) {
    Entry* nearest = nullptr;
    for (Entry& entry : entries_) {
      if (entry.is_general ? !entry.code->Accepts(values) : !std::ranges::equal(entry.hints, values)) continue;
      if (oldest) return &entry;
      if (nearest == nullptr || Compare(entry.hints, values).ratio < Compare(nearest->hints, values).ratio) {
        nearest = &entry;
      }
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
