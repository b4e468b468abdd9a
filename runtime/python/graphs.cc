#include "runtime/python/graphs.h"

#include <algorithm>
#include <tuple>

#include "runtime/backends/backends.h"
#include "runtime/cache.h"
#include "runtime/python/binding.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// In the order of their compile ids.
std::vector<std::shared_ptr<CacheEntry>> EntriesWithGraphs() {
  std::vector<std::shared_ptr<CacheEntry>> entries;
  for (const CodeState* code : CodeState::All()) {
    for (const std::unique_ptr<Site>& site : code->sites()) {
      std::ranges::copy_if(site->entries, std::back_inserter(entries),
                           [](const auto& entry) { return entry->graph != nullptr; });
    }
  }
  std::ranges::sort(entries, {},
                    [](const auto& entry) { return std::pair(entry->id.frame_id, entry->id.frame_compile_id); });
  return entries;
}

Ref SummaryOf(const CompiledGraph& graph) {
  const GraphSummary summary = graph.Summary();
  return bridge::NewTuple({bridge::NewInt(summary.generated_kernels).get(), NewStringTuple(summary.aten_calls).get(),
                           bridge::NewString(summary.fallback_reason).get()});
}

Ref Describe(const LaunchTime& launch) {
  std::vector<Ref> producers;
  std::ranges::transform(launch.producers, std::back_inserter(producers), bridge::NewInt);
  return Ref::Steal(Py_BuildValue("(sOdLO)", launch.name.c_str(), launch.is_aten ? Py_True : Py_False, launch.seconds,
                                  static_cast<long long>(launch.runs), bridge::NewTuple(producers).get()));
}

}  // namespace

PyObject* GraphSummaries(PyObject* /*module*/, PyObject* /*unused*/) {
  std::vector<Ref> rows;
  for (const std::shared_ptr<CacheEntry>& entry : EntriesWithGraphs()) rows.push_back(SummaryOf(*entry->graph));
  return bridge::NewTuple(rows).release();
}

PyObject* TakeGraphReports(PyObject* /*module*/, PyObject* /*unused*/) {
  std::vector<Ref> rows;
  for (const std::shared_ptr<CacheEntry>& entry : EntriesWithGraphs()) {
    std::vector<Ref> launches;
    std::ranges::transform(entry->graph->TakeProfile(), std::back_inserter(launches), Describe);
    rows.push_back(bridge::NewTuple({bridge::NewString(ToString(entry->id)).get(), SummaryOf(*entry->graph).get(),
                                     bridge::NewTuple(launches).get()}));
  }
  return bridge::NewTuple(rows).release();
}

PyObject* SetProfilingOfNewCode(PyObject* /*module*/, PyObject* enabled) {
  ProfileNewCode(enabled == Py_True);
  Py_RETURN_NONE;
}

PyObject* StartProfile(PyObject* /*module*/, PyObject* /*unused*/) {
  for (const std::shared_ptr<CacheEntry>& entry : EntriesWithGraphs()) entry->graph->StartProfile();
  Py_RETURN_NONE;
}

PyObject* TakeProfile(PyObject* /*module*/, PyObject* /*unused*/) {
  std::vector<Ref> rows;
  for (const std::shared_ptr<CacheEntry>& entry : EntriesWithGraphs()) {
    for (const LaunchTime& launch : entry->graph->TakeProfile()) {
      rows.push_back(
          Ref::Steal(Py_BuildValue("(sOd)", launch.name.c_str(), launch.is_aten ? Py_True : Py_False, launch.seconds)));
    }
  }
  return bridge::NewTuple(rows).release();
}

}  // namespace dynamo::runtime
