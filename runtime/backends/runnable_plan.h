// Generated code for either kind of device, as graphs run it. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/plan/frozen_plan.h"
#include "graph/graph.h"
#include "runtime/backends/aten_host.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/compiled_graph.h"

namespace dynamo::runtime {

class RunnablePlan {
 public:
  // Both failures leave a Python error set.
  enum class Result : uint8_t {
    kOk,
    kFailed,  // No input has been written.
    kBroken,  // A device failed part way.
  };

  virtual ~RunnablePlan() = default;

  virtual Result Run(std::span<void* const> inputs, std::span<void* const> outputs, AtenHost& host) const = 0;
  // If the request had constant inputs, Run() takes the addresses of what this makes of them after the graph's inputs.
  // Nothing if memory runs out.
  virtual std::optional<codegen::OwnedBuffers> Freeze(std::span<void* const> /*inputs*/) const { return std::nullopt; }
  virtual bool Accepts(std::span<const int64_t> symbols) const = 0;

  virtual int kernel_count() const = 0;
  // An estimate of how many runs take as long as compiling it.
  virtual double RunsPerCompilation() const = 0;

  virtual void StartProfile() = 0;
  // Also ends profiling.
  virtual std::vector<LaunchTime> TakeProfile() = 0;
};

struct PlanRequest {
  int device = graph::aten::kCpu;
  std::vector<int> host_inputs = {};  // Those on the CPU, if the plan is not.
  std::span<const graph::Size> symbols = {};
  std::span<const int64_t> hints = {};
  NativeOptions options = {};
  std::vector<bool> constant_inputs = {};  // By input, or empty. Only for a CPU.
};

// Lets other threads run meanwhile.
absl::StatusOr<std::unique_ptr<RunnablePlan>> CompilePlan(const graph::Graph& graph, const PlanRequest& request);
// Its two halves.
absl::StatusOr<std::unique_ptr<RunnablePlan>> CompileForCpu(const graph::Graph& graph, const PlanRequest& request);
absl::StatusOr<std::unique_ptr<RunnablePlan>> CompileForCuda(const graph::Graph& graph, const PlanRequest& request);

std::vector<LaunchTime> LaunchTimesOf(std::vector<codegen::LaunchProfile> profile);

// Puts the names of the ATen ops in the place of their numbers.
std::vector<LaunchTime> WithNamesOfCalls(std::vector<LaunchTime> times, const graph::aten::Program& program,
                                         std::span<const graph::aten::OpaqueCall> calls);

// Says on the logger `cdynamo.dynamo` that ATen runs what a GPU's generated code was to. Each `reason` is given once.
void WarnOfFallback(std::string_view reason);

}  // namespace dynamo::runtime
