#include "runtime/entry_runner.h"

#include "absl/strings/str_cat.h"
#include "bridge/python/frame_hook.h"
#include "bridge/torch/python_api.h"
#include "runtime/hooks.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

bool IsTorchProfiling() {
  static PyObject* const globals = bridge::TorchAttr("autograd.profiler.__dict__");
  static PyObject* const flag = bridge::Intern("_is_profiler_enabled");
  return PyDict_GetItemWithError(globals, flag) == Py_True;
}

}  // namespace

Progress RunEntry(const CacheEntry& entry, std::span<PyObject* const> gathered) {
  // Under `fullgraph` an eager entry stands for an exception, which must not turn into a callee's `Unsupported`.
  if (entry.eager) return {entry.options.fullgraph ? Progress::Kind::kWhollyEager : Progress::Kind::kEager};
  OwnedValues outputs;
  if (entry.graph != nullptr) {
    const RunResult result =
        entry.graph->Run(gathered.last(entry.input_count).data(), outputs.Prepare(entry.output_count));
    if (result != RunResult::kOk)
      return {result == RunResult::kRaised ? Progress::Kind::kEnded : Progress::Kind::kWhollyEager};
  }
  Ref value = entry.replay.Run(gathered.data(), outputs.values().data());
  if (!value || entry.break_site == nullptr) return {Progress::Kind::kEnded, std::move(value)};
  return {entry.starts_debugger ? Progress::Kind::kWhollyEager : Progress::Kind::kBroke, std::move(value),
          entry.break_site};
}

std::string RegionName(callbacks::CompileId id) { return absl::StrCat("Torch-Compiled Region: ", ToString(id)); }

bool ProfiledRegion::Begin(const CacheEntry& entry) {
  const Hooks& hooks = TheHooks();
  const bool profiling = IsTorchProfiling();
  if ((!hooks.profiler_start && !profiling) || entry.eager) return true;
  const bridge::FrameHookScope unhooked(nullptr);
  const Ref name = bridge::NewString(RegionName(entry.id));
  if (const Ref start = hooks.profiler_start) {
    end_hook_ = hooks.profiler_end;
    token_ = bridge::Call(start.get(), {name.get()});
    if (!token_) return false;
  }
  if (profiling) {
    event_ = bridge::Call(bridge::TorchAttr("_C._profiler._RecordFunctionFast"), {name.get()});
    if (!bridge::CallMethod(event_.get(), "__enter__")) event_ = {};
    bridge::DropException();
  }
  return true;
}

bool ProfiledRegion::Close() {
  const bridge::FrameHookScope unhooked(nullptr);
  Ref earlier = bridge::TakeException();
  if (event_ && !bridge::CallMethod(event_.get(), "__exit__", {Py_None, Py_None, Py_None})) bridge::DropException();
  const bool ended = !end_hook_ || bridge::Call(end_hook_.get(), {token_.get()});
  if (ended) {
    PyErr_SetRaisedException(earlier.release());
    return true;
  }
  Ref raised = bridge::TakeException();
  if (earlier) PyException_SetContext(raised.get(), earlier.release());
  PyErr_SetRaisedException(raised.release());
  return false;
}

}  // namespace dynamo::runtime
