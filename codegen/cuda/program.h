// The first half of compiling a graph for a GPU. It needs no device and no NVIDIA library.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/cuda/library_call.h"
#include "codegen/cuda/target.h"
#include "codegen/plan/host_launch.h"
#include "codegen/plan/placement.h"
#include "graph/graph.h"
#include "graph/size_context.h"

namespace dynamo::codegen::cuda {

struct Options {
  Target target;
  // Whether colliding updates of a scatter land in row-major order, as the graph says, or in any order, which is
  // faster.
  bool deterministic = false;
  bool fused_attention = true;  // Whether cuDNN may be given attention.
  // The inputs that lie in the host's memory. They are small, and none is written.
  std::vector<int> host_inputs = {};
  // The symbols s0, s1, ... of the graph's sizes, and for each the value to tune the code for.
  std::vector<graph::Size> symbols = {};
  std::vector<int64_t> hints = {};
};

// CUDA source, and a flat list of launches over one arena. A plain value.
struct Program {
  struct Kernel {
    std::string source;
    graph::Size blocks;
    int threads = 0;
  };
  struct KernelLaunch {
    int kernel = 0;
    std::vector<Address> buffers;
  };
  struct LibraryLaunch {
    LibraryCall call;
    HostLaunch tensors;
  };
  struct Launch {
    std::variant<KernelLaunch, LibraryLaunch, HostLaunch> action;
    std::string description;
    std::vector<int> producers = {};  // See LaunchProfile.
  };
  struct Input {
    graph::Size bytes;  // From its first element to the end of its last. 0 if no launch touches it.
    bool is_written = false;
    bool is_on_host = false;
    bool needs_alignment = false;  // To kBufferAlignment.
  };

  // Whether the code is right for these values of the symbols, which lie in their ranges.
  bool Accepts(std::span<const int64_t> sizes) const;
  // One line per launch.
  std::string Describe() const;

  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
  std::vector<Input> inputs;
  std::vector<Temporary> temporaries;
  std::vector<int64_t> hints;
  std::vector<graph::Condition> conditions;
};

// Refuses, with a reason, a graph that is invalid (InvalidArgument), or that has a symbolic size which lacks a hint or
// is 0 for it (Unimplemented). Thread-safe.
absl::StatusOr<Program> Generate(const graph::Graph& graph, const Options& options = {});

}  // namespace dynamo::codegen::cuda
