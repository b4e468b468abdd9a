#include "codegen/compile.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "codegen/assemble.h"
#include "codegen/autotune.h"
#include "codegen/cpu/parallel_for.h"
#include "codegen/cpu/target.h"
#include "codegen/fusion/fuse.h"
#include "codegen/passes/hoist_checks.h"
#include "codegen/passes/legalize.h"
#include "codegen/passes/merge_products.h"
#include "codegen/passes/share_heads.h"
#include "codegen/passes/split_constants.h"
#include "codegen/passes/split_products.h"
#include "codegen/passes/split_reductions.h"
#include "codegen/passes/usable_sizes.h"
#include "codegen/plan/contents.h"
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
  if (graph.ok()) graph = MergeProducts(*std::move(graph));
  if (graph.ok()) graph = SplitProducts(*std::move(graph), threads);
  if (graph.ok()) graph = SplitReductions(*std::move(graph));
  if (graph.ok()) graph = HoistChecks(*std::move(graph));
  return graph;
}

absl::StatusOr<Assembly> RunStages(const graph::Graph& graph, const Workshop& workshop, const Options& options) {
  const absl::StatusOr<graph::Graph> prepared = RunPasses(graph, workshop.machine.threads);
  if (!prepared.ok()) return prepared.status();
  const absl::StatusOr<Schedule> schedule = Fuse(*prepared, {workshop.machine.threads});
  if (!schedule.ok()) return schedule.status();
  return Assemble(*schedule, workshop,
                  options.autotune ? Autotune(*prepared, *schedule, workshop, options.hints) : std::vector<int>());
}

// Calls `build` where the options' symbols have their hints.
template <typename Build>
auto WithSizes(const Options& options, const Build& build) -> decltype(build()) {
  if (options.symbols.size() != options.hints.size()) return absl::InvalidArgumentError("each symbol needs one hint");
  graph::SizeContext sizes(options.symbols, options.hints);
  const graph::SizeContext::Scope scope(&sizes, graph::SizeContext::Comparisons::kByForm);
  try {
    return build();
  } catch (const graph::NotConstant&) {
    return absl::UnimplementedError("the graph has a symbolic size without a hint");
  }
}

// Gives the plan apart from the rest of `assembly`. Runs under WithSizes().
absl::StatusOr<std::unique_ptr<Plan>> Generate(const graph::Graph& graph, std::vector<bool> is_constant,
                                               const Options& options, Assembly& assembly) {
  const absl::StatusOr<cpu::Machine> machine = ChooseMachine(options);
  if (!machine.ok()) return machine.status();
  const absl::StatusOr<GuardPages> guard_pages = GuardPagesOfEnvironment();
  if (!guard_pages.ok()) return guard_pages.status();
  absl::StatusOr<Assembly> made = RunStages(graph, {*machine, options.cache, std::move(is_constant)}, options);
  if (!made.ok()) return made.status();
  assembly = *std::move(made);
  const std::span<const graph::Condition> conditions = graph::SizeContext::Current()->conditions();
  assembly.plan.hints = options.hints;
  assembly.plan.conditions.assign(conditions.begin(), conditions.end());
  auto plan = std::make_unique<Plan>(std::move(assembly.plan));
  plan->SetGuardPages(*guard_pages);
  return plan;
}

absl::StatusOr<std::unique_ptr<FrozenPlan>> GenerateFrozen(const graph::Graph& graph, std::vector<bool> is_constant,
                                                           const Options& options) {
  const absl::StatusOr<SplitGraph> split = SplitConstants(graph, is_constant);
  if (!split.ok()) return split.status();
  absl::StatusOr<std::unique_ptr<Plan>> folding =
      Compile(split->constants, {.isa = options.isa, .threads = options.threads, .cache = options.cache});
  if (!folding.ok()) return folding.status();
  std::vector<FrozenPlan::Stage> stages(2);
  stages[0].plan = *std::move(folding);
  for (const graph::Output& output : split->constants.outputs()) {
    const graph::TensorType& type = split->constants.type(output.value);
    stages[0].output_bytes.push_back(type.elements().constant() * ByteSize(type.dtype));
  }
  is_constant.resize(split->rest.inputs().size(), true);
  Assembly assembly;
  absl::StatusOr<std::unique_ptr<Plan>> plan = Generate(split->rest, std::move(is_constant), options, assembly);
  if (!plan.ok()) return plan.status();
  stages[1] = {std::make_unique<Plan>(std::move(assembly.packing)), assembly.packed_bytes};
  return std::make_unique<FrozenPlan>(
      std::move(stages), *std::move(plan),
      std::vector<bool>(assembly.is_read.begin() + std::ssize(graph.inputs()), assembly.is_read.end()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Plan>> Compile(const graph::Graph& graph, const Options& options) {
  Assembly assembly;
  return WithSizes(options, [&] { return Generate(graph, {}, options, assembly); });
}

absl::StatusOr<std::unique_ptr<FrozenPlan>> CompileFrozen(const graph::Graph& graph, std::vector<bool> is_constant,
                                                          const Options& options) {
  if (absl::Status valid = graph::Verify(graph); !valid.ok()) return valid;
  if (is_constant.size() != graph.inputs().size() ||
      std::ranges::any_of(graph.write_backs(),
                          [&](const graph::WriteBack& write) { return is_constant[write.input]; })) {
    return absl::InvalidArgumentError(
        "each input must be marked as constant or not, and no constant one may be written");
  }
  return WithSizes(options, [&] { return GenerateFrozen(graph, std::move(is_constant), options); });
}

}  // namespace dynamo::codegen
