// A graph that is ready to run on a GPU.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "codegen/cuda/device.h"
#include "codegen/cuda/program.h"
#include "codegen/plan/host.h"
#include "graph/graph.h"

namespace dynamo::codegen::cuda {

// What one run borrows from its caller.
struct RunContext {
  void* stream = nullptr;
  // Gives device memory that is aligned to kWorkspaceAlignment, or null. Once Run has returned, later work on `stream`
  // may use it again.
  absl::FunctionRef<void*(int64_t bytes)> allocate;
  Precision precision = {};
  Host* host = nullptr;  // Its tensors are on the device, and it must work on `stream`.
  // Launches with one CUDA graph whenever all addresses are those of earlier runs. Nothing is copied for that, so
  // inputs and outputs behave as they otherwise do.
  bool replays = false;
  // Allocates each intermediate buffer on its own, so that a checker of bounds can tell them apart.
  bool separates_buffers = false;
};

// Every method is thread-safe, and Run is reentrant.
class Plan {
 public:
  // Generates a Program, compiles and loads its kernels, and chooses those of the libraries for the hints and
  // `precision`. It fails as Generate() does, or with Unavailable if a library is missing.
  static absl::StatusOr<std::unique_ptr<Plan>> Compile(Device& device, const graph::Graph& graph, Options options,
                                                       Precision precision = {});

  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  const Program& program() const;

  // Puts the graph's work on the stream, and never waits for that. The arguments are as for codegen::Plan::Run, but on
  // the device. A check that fails is a device assert, which shows in a later call of the driver. The errors are:
  // - ResourceExhausted: `allocate` gave nothing. Nothing ran.
  // - Unimplemented: a library has no kernel for these sizes, or the stream is capturing what cannot be. Nothing ran.
  // - Aborted: the host failed. No input was written.
  // - Internal: the driver or a library failed.
  absl::Status Run(std::span<void* const> inputs, std::span<void* const> outputs, std::span<const int64_t> sizes,
                   const RunContext& context) const;

  // Profiling waits for each launch. Switching it on clears the totals.
  void SetProfiling(bool enabled);
  std::vector<LaunchProfile> Profile() const;

 private:
  class State;
  explicit Plan(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace dynamo::codegen::cuda
