#include "runtime/backends/runnable_plan.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "graph/text.h"
#include "runtime/log.h"

namespace dynamo::runtime {
namespace {

bool profiles_new_code = false;

// With CDYNAMO_DUMP_GRAPHS, each graph goes to a file of its own in that directory.
void Dump(const graph::Graph& graph, const PlanRequest& request) {
  static int count = 0;
  const char* directory = std::getenv("CDYNAMO_DUMP_GRAPHS");
  if (directory == nullptr || *directory == '\0') return;
  std::ofstream(std::filesystem::path(directory) / absl::StrCat(getpid(), "-", count++, ".txt"))
      << "# hints: " << absl::StrJoin(request.hints, " ") << "\n"
      << ToString(graph);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunnablePlan>> CompilePlan(const graph::Graph& graph, const PlanRequest& request) {
  Dump(graph, request);
  absl::StatusOr<std::unique_ptr<RunnablePlan>> plan =
      request.device == graph::aten::kCpu ? CompileForCpu(graph, request) : CompileForCuda(graph, request);
  if (plan.ok() && profiles_new_code) (*plan)->StartProfile();
  return plan;
}

void ProfileNewCode(bool enabled) { profiles_new_code = enabled; }

std::vector<LaunchTime> LaunchTimesOf(std::vector<codegen::LaunchProfile> profile) {
  std::vector<LaunchTime> times;
  times.reserve(profile.size());
  for (codegen::LaunchProfile& launch : profile) {
    for (int& producer : launch.producers) producer = static_cast<int>(times.size()) - producer;
    times.push_back(
        {std::move(launch.description), launch.is_host_call, launch.seconds, launch.runs, std::move(launch.producers)});
  }
  return times;
}

std::vector<LaunchTime> WithNamesOfCalls(std::vector<LaunchTime> times, const graph::aten::Program& program,
                                         std::span<const graph::aten::OpaqueCall> calls) {
  for (LaunchTime& launch : times) {
    size_t id = 0;
    if (launch.is_aten && absl::SimpleAtoi(absl::StripPrefix(launch.name, "call "), &id) && id < calls.size()) {
      launch.name = "call " + program.calls()[calls[id].call].name;
    }
  }
  return times;
}

void WarnOfFallback(std::string_view reason) {
  static auto& given = *new absl::flat_hash_set<std::string>;
  if (!given.emplace(reason).second) return;
  Log("dynamo", Level::kWarning, [&] { return absl::StrCat(reason, ". PyTorch's own CUDA kernels run instead."); });
}

}  // namespace dynamo::runtime
