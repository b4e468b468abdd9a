#include "runtime/recompiles.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "runtime/errors.h"
#include "runtime/log.h"
#include "runtime/settings.h"
#include "runtime/skip_rules.h"

namespace dynamo::runtime {

const void* ModuleOf(const FrameAtSite& frame) {
  PyObject* first = frame.values.empty() ? nullptr : frame.values.front();
  if (first != nullptr && PyCell_Check(first)) first = PyCell_GET(first);
  return first != nullptr && IsTorchModule(first) ? first : nullptr;
}

std::vector<Miss> ExplainMisses(const FrameAtSite& frame, const CompileOptions& options) {
  std::vector<Miss> misses;
  for (const std::shared_ptr<CacheEntry>& entry : std::vector(frame.site.entries)) {
    if (!entry->Serves(options)) continue;
    misses.push_back({entry->id, entry->guards.ExplainFailure({frame.function, frame.values.data()})});
  }
  return misses;
}

std::string Describe(const std::vector<Miss>& misses) {
  std::string lines;
  for (const Miss& miss : misses) absl::StrAppend(&lines, "\n  ", ToString(miss.id), ": ", miss.reason);
  return lines;
}

int CountRivals(const FrameAtSite& frame, const CompileOptions& options) {
  const void* module = ModuleOf(frame);
  return static_cast<int>(std::ranges::count_if(std::vector(frame.site.entries), [&](const auto& entry) {
    return entry->counts_toward_limit && !entry->guards.expired() && entry->module == module && entry->Serves(options);
  }));
}

int RecompileLimit(const CompileOptions& options) {
  return options.recompile_limit.value_or(CurrentSettings().recompile_limit);
}

CompilationReport::Start StartOf(const FrameAtSite& frame, const CompileOptions& options, callbacks::CompileId id) {
  return {.id = id,
          .name = options.name,
          .cache_size = CountRivals(frame, options),
          .accumulated_cache_size = static_cast<int>(frame.site.entries.size()),
          .misses = ExplainMisses(frame, options)};
}

bool HasReachedLimit(const FrameAtSite& frame, const CompileOptions& options) {
  const Settings& settings = CurrentSettings();
  const int rivals = CountRivals(frame, options);
  const bool too_many_rivals = rivals >= RecompileLimit(options);
  if (!too_many_rivals && frame.site.compilations < settings.accumulated_recompile_limit) return false;
  const bool fails = options.fullgraph || settings.fail_on_recompile_limit_hit;
  const auto message = [&] {
    return absl::StrCat(DescribeCode(*frame.code.code()), " has been compiled ",
                        too_many_rivals ? rivals : frame.site.compilations, " times, which is the limit (",
                        too_many_rivals ? "recompile_limit" : "accumulated_recompile_limit", ")",
                        fails ? "" : ", so other calls of it run eagerly",
                        ". This call differs from each:", Describe(ExplainMisses(frame, options)));
  };
  if (!fails && std::exchange(frame.site.warned_of_limit, true)) return true;
  CompilationReport report(frame, StartOf(frame, options, CodeState::NextCompileId(frame.site)));
  if (fails) {
    Raise(Errors().recompile_limit, message());
  } else {
    Log("recompiles", Level::kWarning, message);
    report.GaveUp(message());
  }
  return true;
}

bool AnnounceRecompilation(const FrameAtSite& frame, const CompileOptions& options, const std::vector<Miss>& misses) {
  auto* const code = reinterpret_cast<PyObject*>(frame.code.code());
  for (const Miss& miss : misses) {
    if (options.guard_failed && !bridge::Call(options.guard_failed.get(), {bridge::NewString(miss.reason).get(), code}))
      return false;
  }
  if (misses.empty() || !CurrentSettings().error_on_recompile) return true;
  Raise(Errors().recompile, absl::StrCat(DescribeCode(*frame.code.code()),
                                         " would be compiled again, and error_on_recompile is set:", Describe(misses)));
  return false;
}

}  // namespace dynamo::runtime
