#include "codegen/autotune.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/plan/owned_buffers.h"
#include "codegen/plan/plan.h"

namespace dynamo::codegen {
namespace {

constexpr int kChoices = 6;
constexpr int kRounds = 5;
// The estimate's choice stands unless another is clearly faster.
constexpr double kWinningShare = 0.97;
constexpr std::string_view kKind = "tuning";

// The steps that are the same product.
struct Contest {
  std::vector<size_t> steps;
  std::array<double, kChoices> seconds = {};  // The least over the rounds. 0 until it has run.
};

class IdleHost final : public Host {
 public:
  bool Call(int64_t /*id*/, std::span<const HostTensor> /*operands*/,
            std::span<const HostTensor> /*results*/) override {
    return true;
  }
};

std::string ProcessorName() {
  std::ifstream description("/proc/cpuinfo");
  std::string name;
  for (std::string line; std::getline(description, line) && !line.starts_with("stepping");) name += line;
  return name;
}

std::map<std::string, Contest> FindContests(const Schedule& schedule, const Workshop& workshop,
                                            std::span<const int64_t> hints) {
  const cpu::Machine& machine = workshop.machine;
  const std::string setting = absl::StrCat(BuildIdentity(), " ", ProcessorName(), " ", Name(machine.target.isa), " ",
                                           machine.threads, " ", absl::StrJoin(hints, ","));
  std::map<std::string, Contest> contests;
  for (size_t k = 0; k < schedule.steps.size(); ++k) {
    const auto* nest = std::get_if<LoopNest>(&schedule.steps[k].work);
    if (nest == nullptr || !nest->head || std::holds_alternative<graph::op::Attention>(nest->head->op)) continue;
    contests[absl::StrCat(setting, MayPack(schedule, schedule.steps[k], workshop) ? " constant " : " ",
                          Describe(*nest))]
        .steps.push_back(k);
  }
  return contests;
}

// Each candidate packs in its own way, but any zeros will do.
bool Allocate(const graph::Graph& graph, std::span<const Assembly> candidates, std::vector<OwnedBuffers>& sets) {
  const auto add = [](OwnedBuffers& buffers, int64_t bytes) {
    return buffers.Add(bytes) && std::memset(buffers.addresses().back(), 0, bytes) != nullptr;
  };
  const auto bytes_of = [&](graph::ValueId value, graph::SizeSpan strides) {
    return HintOf(StorageExtent(graph.sizes(value), strides)) * ByteSize(graph.dtype(value));
  };
  bool fits = true;
  for (int input = 0; input < std::ssize(graph.inputs()); ++input)
    fits = fits && add(sets[0], bytes_of(graph.inputs()[input], graph.input_strides(input)));
  std::vector<int64_t> packed;
  for (const Assembly& candidate : candidates) {
    packed.resize(std::max(packed.size(), candidate.packed_bytes.size()));
    for (size_t k = 0; k < candidate.packed_bytes.size(); ++k)
      packed[k] = std::max(packed[k], candidate.packed_bytes[k]);
  }
  for (const int64_t bytes : packed) fits = fits && add(sets[0], bytes);
  for (const graph::Output& output : graph.outputs())
    fits = fits && add(sets[1], bytes_of(output.value, output.strides));
  return fits;
}

void Time(const graph::Graph& graph, std::vector<Assembly> candidates, std::span<const int64_t> hints,
          std::map<std::string, Contest>& contests) {
  std::vector<OwnedBuffers> buffers(2);
  if (!Allocate(graph, candidates, buffers)) return;
  std::vector<std::unique_ptr<Plan>> plans;
  plans.reserve(candidates.size());
  for (Assembly& candidate : candidates) {
    candidate.plan.hints.assign(hints.begin(), hints.end());
    plans.push_back(std::make_unique<Plan>(std::move(candidate.plan)));
  }
  IdleHost host;
  for (int turn = 0; turn < kRounds * kChoices; ++turn) {
    Plan& plan = *plans[turn % kChoices];
    plan.SetProfiling(true);
    static_cast<void>(plan.Run(buffers[0].addresses(), buffers[1].addresses(), &host, hints));
    const std::vector<LaunchProfile> profile = plan.Profile();
    plan.SetProfiling(false);
    for (auto& [key, contest] : contests) {
      double seconds = 0;
      for (const size_t step : contest.steps) seconds += profile[step].seconds;
      double& least = contest.seconds[turn % kChoices];
      least = least == 0 ? seconds : std::min(least, seconds);
    }
  }
}

}  // namespace

std::vector<int> Autotune(const graph::Graph& graph, const Schedule& schedule, const Workshop& workshop,
                          std::span<const int64_t> hints) {
  std::vector<int> choices(schedule.steps.size());
  const auto choose = [&](const Contest& contest, int choice) {
    for (const size_t step : contest.steps) choices[step] = choice;
  };
  std::map<std::string, Contest> contests = FindContests(schedule, workshop, hints);
  std::erase_if(contests, [&](const auto& entry) {
    int choice = 0;
    const bool is_known = absl::SimpleAtoi(workshop.cache.Find(kKind, entry.first).value_or(""), &choice);
    if (is_known) choose(entry.second, choice);
    return is_known;
  });
  if (contests.empty()) return choices;

  const DiskCache nowhere;  // Most candidates will never run again.
  std::vector<Assembly> candidates;
  for (int choice = kChoices; choice-- > 0;) {
    for (const auto& [key, contest] : contests) choose(contest, choice);
    absl::StatusOr<Assembly> candidate = Assemble(schedule, {workshop.machine, nowhere, workshop.is_constant}, choices);
    if (!candidate.ok()) return std::vector<int>(choices.size());
    candidates.insert(candidates.begin(), *std::move(candidate));
  }
  Time(graph, std::move(candidates), hints, contests);
  for (auto& [key, contest] : contests) {
    contest.seconds[0] *= kWinningShare;
    const auto* winner = std::ranges::min_element(contest.seconds);
    if (*winner == 0) continue;
    const auto choice = static_cast<int>(winner - contest.seconds.data());
    choose(contest, choice);
    workshop.cache.Store(kKind, key, absl::StrCat(choice));
  }
  return choices;
}

}  // namespace dynamo::codegen
