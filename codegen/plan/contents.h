// What a Plan is made from.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <variant>
#include <vector>

#include "codegen/cpu/jit.h"
#include "codegen/plan/host_launch.h"
#include "codegen/plan/placement.h"
#include "graph/size_context.h"

namespace dynamo::codegen {

// A kernel with scratch memory may keep a cpu::Memo at its start. This must precede a thread's first call in a launch
// of several tasks.
inline void ClearMemo(void* scratch) { std::memset(scratch, 0, sizeof(int64_t)); }

struct PlanKernel {
  cpu::CompiledKernel code;
  graph::Size task_count = 1;
  graph::Size scratch_bytes = 0;
};

struct KernelLaunch {
  int kernel = 0;
  std::vector<Address> buffers;
};

struct Launch {
  std::variant<KernelLaunch, HostLaunch> action;
  std::string description;
  std::vector<int> producers = {};  // See LaunchProfile.
};

struct PlanContents {
  std::vector<PlanKernel> kernels;
  std::vector<Launch> launches;
  int threads = 1;  // The most that one launch may use.
  double estimated_seconds = 0;
  std::vector<Temporary> temporaries;
  std::vector<int64_t> hints;
  std::vector<graph::Condition> conditions;
};

}  // namespace dynamo::codegen
