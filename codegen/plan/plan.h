#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/plan/host.h"
#include "graph/dtype.h"

namespace dynamo::codegen {

enum class RunStatus : uint8_t {
  kOk,
  kCheckFailed,  // No input was written and no call with effects was made. The outputs hold garbage.
  kHostFailed,   // Host::Call returned false. Earlier calls have run; no input was written back.
  kOutOfMemory,  // The arena could not be allocated. Nothing ran.
};

// The end of each buffer that touches an inaccessible page; see Plan::SetGuardPages.
enum class GuardPages : uint8_t { kOff, kBefore, kAfter };

struct PlanContents;

// A compiled graph: a flat list of launches over one arena. Owns its machine code. Every method is thread-safe and Run
// is reentrant: concurrent runs never share an arena. Once warm, Run allocates nothing until the sizes change.
//
// With CDYNAMO_PROFILE=1 in the environment every plan profiles itself, and prints its profile to stderr when it is
// destroyed or the process exits.
class Plan {
 public:
  explicit Plan(PlanContents contents);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  // `inputs` and `outputs` point at the first element of each of the graph's inputs and outputs, in order, laid out as
  // the graph declares. Only inputs with a write-back are written, and those must overlap no other input. The caller
  // allocates the outputs, which overlap nothing. `host` may be null unless has_host_calls(). `sizes` are the values of
  // the graph's symbols, which the plan must accept.
  RunStatus Run(std::span<void* const> inputs, std::span<void* const> outputs, Host* host = nullptr,
                std::span<const int64_t> sizes = {}) const;
  // Whether the code is right for these values of the symbols, which lie in their ranges. It is, unless they make a
  // tensor empty or change a size that kernels need as a constant, such as that of a convolution's window.
  bool Accepts(std::span<const int64_t> sizes) const;

  bool has_host_calls() const;
  // A rough single-thread duration of the generated kernels for the hints, for deciding whether to release a lock
  // around Run.
  double estimated_seconds() const;
  size_t arena_bytes() const;
  int launch_count() const;
  // The number of distinct kernels; equal launches share one.
  int kernel_count() const;
  // One line per launch.
  std::string Describe() const;

  // Profiling times every launch, which costs some tens of nanoseconds each. Switching it on clears the totals.
  void SetProfiling(bool enabled);
  std::vector<LaunchProfile> Profile() const;

  // A slow mode for finding faults in kernels. Each run maps every intermediate buffer and every worker's scratch
  // memory on its own, with an inaccessible page at `side`. A kernel that reads or writes past that end, or writes past
  // the other, ends the process. Such runs are not profiled.
  void SetGuardPages(GuardPages side);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace dynamo::codegen
