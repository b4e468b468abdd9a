#pragma once

#include <Python.h>

#include <cstdint>
#include <string>
#include <vector>

namespace dynamo::runtime {

enum class RunResult : uint8_t {
  kOk,
  // An op failed on its data, or an input is unusable. Nothing outside the graph has changed, the random state is as it
  // was and no Python error is set, so running the frame eagerly gives eager's own exception and effects.
  kRerunEagerly,
  // An op failed after an effect that cannot be undone. The Python error is set.
  kRaised,
};

// How a graph runs, for logs and reports.
struct GraphSummary {
  int generated_kernels = 0;
  std::vector<std::string> aten_calls;  // The ops left to ATen, one entry per call.
  std::string fallback_reason;          // Why the graph, or a piece of it, runs through ATen. Empty if none does.
};

struct LaunchTime {
  std::string name;
  bool is_aten = false;
  double seconds = 0;  // Summed over the runs since profiling began.
  int64_t runs = 0;
  std::vector<int> producers = {};  // The launches whose results it reads, by how far before it they are listed.
};

// A recording made runnable. Every method, and the destructor, needs the GIL.
class CompiledGraph {
 public:
  virtual ~CompiledGraph() = default;

  // `inputs` are borrowed: one tensor per entry of Recording::used_inputs, with the facts that were recorded, and then
  // an int for each of its symbols, under the Modes in which recording began. On kOk, `outputs` receives one new
  // reference per output; otherwise it receives nothing. Modes are left as they were found. Reentrant, and may release
  // the GIL, so threads may call it at once. An input that is None gives kRerunEagerly.
  virtual RunResult Run(PyObject* const* inputs, PyObject** outputs) = 0;

  virtual GraphSummary Summary() const = 0;

  // Makes later runs time each launch, until TakeProfile() returns the totals. Only native plans have launches.
  virtual void StartProfile() {}
  virtual std::vector<LaunchTime> TakeProfile() { return {}; }
};

}  // namespace dynamo::runtime
