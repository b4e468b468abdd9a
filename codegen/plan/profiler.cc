#include "codegen/plan/profiler.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string_view>
#include <variant>

#include "absl/strings/str_format.h"

namespace dynamo::codegen {
namespace {

bool RequestedByEnvironment() {
  static const bool requested = [] {
    const char* value = std::getenv("CDYNAMO_PROFILE");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return requested;
}

// The profilers that have yet to print. Plans often outlive main(), so their destructors cannot be relied on.
class PendingReports {
 public:
  static PendingReports& Get() {
    static PendingReports* const instance = [] {
      std::atexit([] { Get().PrintIf([](const Profiler*) { return true; }); });
      return new PendingReports;
    }();
    return *instance;
  }

  void Add(const Profiler* profiler) {
    const std::scoped_lock lock(mutex_);
    profilers_.push_back(profiler);
  }

  void PrintIf(const auto& is_due) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(profilers_, [&](const Profiler* profiler) {
      if (!is_due(profiler)) return false;
      std::fputs(profiler->Report().c_str(), stderr);
      return true;
    });
  }

 private:
  std::mutex mutex_;
  std::vector<const Profiler*> profilers_;
};

}  // namespace

Profiler::Profiler(absl::Span<const Launch> launches)
    : launches_(launches), totals_(launches.size()), enabled_(RequestedByEnvironment()) {
  if (RequestedByEnvironment()) PendingReports::Get().Add(this);
}

Profiler::~Profiler() {
  if (RequestedByEnvironment()) PendingReports::Get().PrintIf([&](const Profiler* other) { return other == this; });
}

void Profiler::SetEnabled(bool enabled) {
  if (enabled) {
    for (Total& total : totals_) total.runs = total.nanoseconds = 0;
  }
  enabled_ = enabled;
}

void Profiler::Record(size_t launch, int64_t nanoseconds) {
  totals_[launch].runs.fetch_add(1, std::memory_order_relaxed);
  totals_[launch].nanoseconds.fetch_add(nanoseconds, std::memory_order_relaxed);
}

std::vector<LaunchProfile> Profiler::Totals() const {
  std::vector<LaunchProfile> totals;
  totals.reserve(launches_.size());
  for (size_t i = 0; i < launches_.size(); ++i) {
    totals.push_back({.description = launches_[i].description,
                      .is_host_call = std::holds_alternative<HostLaunch>(launches_[i].action),
                      .runs = totals_[i].runs,
                      .seconds = static_cast<double>(totals_[i].nanoseconds) * 1e-9,
                      .producers = launches_[i].producers});
  }
  return totals;
}

std::string Profiler::Report() const {
  struct Row {
    double microseconds = 0;
    int launches = 0;
  };
  std::map<std::string, Row> by_description;
  double all = 0;
  double in_host = 0;
  for (const LaunchProfile& launch : Totals()) {
    if (launch.runs == 0) continue;
    const double microseconds = launch.seconds * 1e6 / static_cast<double>(launch.runs);
    Row& row = by_description[launch.description];
    row.microseconds += microseconds;
    ++row.launches;
    all += microseconds;
    in_host += launch.is_host_call ? microseconds : 0;
  }
  if (all == 0) return "";

  std::vector<std::pair<std::string, Row>> rows(by_description.begin(), by_description.end());
  std::ranges::sort(rows, {}, [](const auto& entry) { return -entry.second.microseconds; });
  std::string report = absl::StrFormat("cdynamo plan: %d launches, %d runs, %.1f us per run, %.1f%% in host calls\n",
                                       launches_.size(), totals_[0].runs.load(), all, 100 * in_host / all);
  for (const auto& [description, row] : rows) {
    absl::StrAppendFormat(&report, "%10.1f us %5.1f%% %4dx %s\n", row.microseconds, 100 * row.microseconds / all,
                          row.launches, description);
  }
  return report;
}

}  // namespace dynamo::codegen
