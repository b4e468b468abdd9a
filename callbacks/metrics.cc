#include "callbacks/metrics.h"

#include <algorithm>
#include <utility>

namespace dynamo::callbacks {

void MetricsLog::Add(CompilationMetrics metrics) {
  if (compilations_.size() == kKept) compilations_.pop_front();
  compilations_.push_back(std::move(metrics));
}

void MetricsLog::AddTime(std::string_view phase, double seconds) {
  const auto known = std::ranges::find(phases_, phase, &PhaseTimes::name);
  if (known != phases_.end()) {
    known->seconds.push_back(seconds);
  } else {
    phases_.push_back({.name = std::string(phase), .seconds = {seconds}});
  }
}

}  // namespace dynamo::callbacks
