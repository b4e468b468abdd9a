#include "runtime/reports/compilation_profile.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "runtime/log.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// Null if another profiler is running, since CPython allows one.
Ref StartProfiler() {
  const ErrorShield shield;
  if (bridge::Call(bridge::Import("sys", "getprofile").get()).get() != Py_None) return {};  // 3.11 would replace it.
  Ref profiler = bridge::Call(bridge::Import("cProfile", "Profile").get());
  if (bridge::CallMethod(profiler.get(), "enable")) return profiler;
  bridge::DropException();
  return {};
}

Ref FunctionKey(const std::string& name) { return Ref::Steal(Py_BuildValue("(sis)", "cdynamo", 0, name.c_str())); }

// `caller` may be null.
bool AddFunction(PyObject* table, const Ref& key, const Ref& caller, int runs, double own, double total) {
  own = std::max(own, 0.0);
  const Ref callers =
      Ref::Steal(caller ? Py_BuildValue("{O(iidd)}", caller.get(), runs, runs, own, total) : PyDict_New());
  const Ref row = Ref::Steal(Py_BuildValue("(iiddO)", runs, runs, own, total, callers.get()));
  return key && row && PyObject_SetItem(table, key.get(), row.get()) == 0;
}

double ProfiledSeconds(const Ref& stats) {
  const Ref seconds = bridge::GetAttr(stats.get(), "total_tt");
  return seconds ? PyFloat_AsDouble(seconds.get()) : 0;
}

// The name is unpredictable, since other users and other processes share the directory.
Ref NewTemporaryFile(const callbacks::CompileId& id) {
  const Ref suffix = bridge::NewString(absl::StrCat("_", id.frame_id, "_", id.frame_compile_id, ".profile"));
  const Ref made =
      bridge::Call(bridge::Import("tempfile", "mkstemp").get(), {suffix.get(), bridge::NewString("cdynamo_").get()});
  int descriptor = -1;
  PyObject* path = nullptr;
  if (!made || PyArg_ParseTuple(made.get(), "iO", &descriptor, &path) == 0) return {};
  close(descriptor);
  return Ref::Borrow(path);
}

}  // namespace

void CompilationProfile::Run(std::string_view phase, absl::FunctionRef<double()> work) {
  const Ref profiler = StartProfiler();
  const double seconds = work();
  Phase& known = phases_[phase];
  known = {.runs = known.runs + 1, .seconds = known.seconds + seconds};
  if (!profiler) return;
  const ErrorShield shield;
  bridge::CallMethod(profiler.get(), "disable");
  profilers_.emplace_back(phase, profiler);
}

Ref CompilationProfile::Collect(double total_seconds) const {
  const Ref stats = bridge::Call(bridge::Import("pstats", "Stats").get());
  if (!stats) return {};
  absl::btree_map<std::string, double> in_python;
  for (const auto& [phase, profiler] : profilers_) {
    const double before = ProfiledSeconds(stats);
    // A profiler that saw no call cannot be added.
    const Ref calls = bridge::CallMethod(profiler.get(), "getstats");
    if (!calls || (PyObject_IsTrue(calls.get()) == 1 && !bridge::CallMethod(stats.get(), "add", {profiler.get()})))
      return {};
    in_python[phase] += ProfiledSeconds(stats) - before;
  }
  const Ref table = bridge::GetAttr(stats.get(), "stats");
  const Ref root = FunctionKey("compile");
  if (!table || !root) return {};
  double outside_phases = total_seconds;
  for (const auto& [name, phase] : phases_) {
    if (!AddFunction(table.get(), FunctionKey(name), root, phase.runs, phase.seconds - in_python[name], phase.seconds))
      return {};
    outside_phases -= phase.seconds;
  }
  return AddFunction(table.get(), root, {}, 1, outside_phases, total_seconds) ? stats : Ref();
}

std::string CompilationProfile::Write(const callbacks::CompileId& id, double total_seconds) const {
  const ErrorShield shield;
  const Ref stats = Collect(total_seconds);
  const Ref path = stats ? NewTemporaryFile(id) : Ref();
  return path && bridge::CallMethod(stats.get(), "dump_stats", {path.get()}) ? bridge::Str(path.get()) : "";
}

}  // namespace dynamo::runtime
