#include "codegen/compile.h"

#include <cstdlib>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "codegen/cpu/jit.h"
#include "codegen/cpu/loops/emit_nest.h"
#include "codegen/cpu/parallel_for.h"
#include "codegen/cpu/target.h"
#include "codegen/fusion/fuse.h"
#include "codegen/passes/hoist_checks.h"
#include "codegen/passes/legalize.h"
#include "codegen/passes/share_heads.h"
#include "codegen/passes/split_products.h"
#include "codegen/passes/split_reductions.h"
#include "codegen/passes/usable_sizes.h"
#include "codegen/plan/contents.h"
#include "codegen/plan/placement.h"
#include "graph/verifier.h"

namespace dynamo::codegen {
namespace {

absl::StatusOr<cpu::Machine> ChooseMachine(const Options& options) {
  std::optional<cpu::Isa> isa;
  if (!options.isa.empty()) {
    const absl::StatusOr<cpu::Isa> named = cpu::ParseIsa(options.isa);
    if (!named.ok()) return named.status();
    isa = *named;
  }
  const absl::StatusOr<cpu::Target> target = cpu::HostTarget(isa);
  if (!target.ok()) return target.status();
  return cpu::Machine{*target, options.threads > 0 ? options.threads : cpu::ThreadCount()};
}

absl::StatusOr<GuardPages> GuardPagesOfEnvironment() {
  const std::string_view value = absl::NullSafeStringView(std::getenv("CDYNAMO_GUARD_PAGES"));
  if (value.empty()) return GuardPages::kOff;
  if (value == "before") return GuardPages::kBefore;
  if (value == "after") return GuardPages::kAfter;
  return absl::InvalidArgumentError(absl::StrCat("CDYNAMO_GUARD_PAGES must be `before` or `after`, not `", value, "`"));
}

absl::StatusOr<graph::Graph> RunPasses(const graph::Graph& input, int threads) {
  if (absl::Status valid = graph::Verify(input); !valid.ok()) return valid;
  if (absl::Status usable = RequireUsableSizes(input); !usable.ok()) return usable;
  absl::StatusOr<graph::Graph> graph = Legalize(input);
  if (graph.ok()) graph = ShareHeads(*std::move(graph));
  if (graph.ok()) graph = SplitProducts(*std::move(graph), threads);
  if (graph.ok()) graph = SplitReductions(*std::move(graph));
  if (graph.ok()) graph = HoistChecks(*std::move(graph));
  return graph;
}

// Generates code once for each distinct nest.
absl::StatusOr<PlanContents> Assemble(Schedule schedule, const cpu::Machine& machine) {
  struct Known {
    int kernel = 0;
    double seconds = 0;
    std::string description;
  };
  const Placement placement(schedule);
  PlanContents plan = {.threads = machine.threads, .temporaries = placement.temporaries()};
  std::vector<kernel::Kernel> kernels;
  absl::flat_hash_map<LoopNest, Known> known;
  for (Step& step : schedule.steps) {
    if (const auto* call = std::get_if<HostCall>(&step.work)) {
      plan.launches.push_back({LaunchOf(*call, placement.Addresses(step)), absl::StrCat("call ", call->id)});
      continue;
    }
    const auto [entry, is_new] = known.try_emplace(std::move(std::get<LoopNest>(step.work)));
    auto& [nest, facts] = *entry;
    if (is_new) {
      absl::StatusOr<cpu::EmittedNest> emitted = cpu::EmitNest(nest, machine);
      if (!emitted.ok()) return emitted.status();
      facts = {static_cast<int>(kernels.size()), emitted->estimated_seconds, Describe(nest)};
      kernels.push_back(std::move(emitted->kernel));
    }
    plan.launches.push_back({KernelLaunch{facts.kernel, placement.Addresses(step)}, facts.description});
    plan.estimated_seconds += facts.seconds;
  }

  absl::StatusOr<std::vector<cpu::CompiledKernel>> code = cpu::CompileKernels(kernels, machine.target);
  if (!code.ok()) return code.status();
  for (size_t k = 0; k < kernels.size(); ++k) {
    plan.kernels.push_back({std::move((*code)[k]), kernels[k].task_count, kernels[k].scratch_bytes});
  }
  return plan;
}

absl::StatusOr<PlanContents> Generate(const graph::Graph& graph, const cpu::Machine& machine) {
  try {
    const absl::StatusOr<graph::Graph> prepared = RunPasses(graph, machine.threads);
    if (!prepared.ok()) return prepared.status();
    absl::StatusOr<Schedule> schedule = Fuse(*prepared, {machine.threads});
    if (!schedule.ok()) return schedule.status();
    return Assemble(*std::move(schedule), machine);
  } catch (const graph::NotConstant&) {
    return absl::UnimplementedError("the graph has a symbolic size without a hint");
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Plan>> Compile(const graph::Graph& graph, const Options& options) {
  const absl::StatusOr<cpu::Machine> machine = ChooseMachine(options);
  if (!machine.ok()) return machine.status();
  const absl::StatusOr<GuardPages> guard_pages = GuardPagesOfEnvironment();
  if (!guard_pages.ok()) return guard_pages.status();
  if (options.symbols.size() != options.hints.size()) return absl::InvalidArgumentError("each symbol needs one hint");
  graph::SizeContext sizes(options.symbols, options.hints);
  const graph::SizeContext::Scope scope(&sizes, graph::SizeContext::Comparisons::kByForm);
  absl::StatusOr<PlanContents> contents = Generate(graph, *machine);
  if (!contents.ok()) return contents.status();
  contents->hints = options.hints;
  contents->conditions.assign(sizes.conditions().begin(), sizes.conditions().end());
  auto plan = std::make_unique<Plan>(*std::move(contents));
  plan->SetGuardPages(*guard_pages);
  return plan;
}

}  // namespace dynamo::codegen
