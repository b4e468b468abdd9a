#include "runtime/python/graphs.h"

#include <algorithm>
#include <tuple>

#include "runtime/cache.h"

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

}  // namespace

PyObject* GraphSummaries(PyObject* /*module*/, PyObject* /*unused*/) {
  std::vector<Ref> rows;
  for (const std::shared_ptr<CacheEntry>& entry : EntriesWithGraphs()) {
    const GraphSummary summary = entry->graph->Summary();
    std::vector<Ref> calls;
    std::ranges::transform(summary.aten_calls, std::back_inserter(calls), bridge::NewString);
    rows.push_back(Ref::Steal(Py_BuildValue("(iOs)", summary.generated_kernels, bridge::NewTuple(calls).get(),
                                            summary.fallback_reason.c_str())));
  }
  return bridge::NewTuple(rows).release();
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
