#include "codegen/cpu/loops/emit_nest.h"

#include <optional>
#include <utility>

#include "codegen/cpu/loops/loop_emitter.h"
#include "codegen/cpu/loops/strategy.h"
#include "codegen/cpu/loops/template_emitter.h"
#include "codegen/cpu/loops/tile_emitter.h"
#include "codegen/cpu/templates/packing.h"
#include "codegen/kernel/builder.h"
#include "codegen/loops/dependences.h"
#include "codegen/loops/simplify_loops.h"

namespace dynamo::codegen::cpu {

absl::StatusOr<EmittedNest> EmitNest(LoopNest nest, const Machine& machine, bool may_pack) {
  kernel::Builder builder;
  double seconds = 0;
  std::optional<Packing> packing;
  if (nest.head) {
    if (may_pack) {
      const Access& first = nest.head->operands[1].first;
      packing.emplace(nest.arguments[first.argument].dtype, first.index.constant());
    }
    EmitTemplate(nest, machine, packing ? &*packing : nullptr, builder);
    seconds = EstimateTemplateSeconds(nest);
  } else {
    SimplifyLoops(nest);
    const Dependences dependences(nest);
    const Strategy strategy(nest, dependences, machine);
    if (const std::optional<Transposition> transposition = FindTransposition(nest)) {
      EmitTiles(nest, *transposition, machine.target, machine.threads > 1 && strategy.worth_threading(), builder);
    } else {
      EmitLoops(nest, dependences, strategy, builder);
    }
    seconds = strategy.estimated_seconds();
  }
  absl::StatusOr<kernel::Kernel> kernel = builder.Finish();
  if (!kernel.ok()) return kernel.status();
  if (!packing || packing->bytes() == 0) return EmittedNest{*std::move(kernel), seconds};
  absl::StatusOr<kernel::Kernel> packer = packing->Finish();
  if (!packer.ok()) return packer.status();
  return EmittedNest{*std::move(kernel), seconds, *std::move(packer), packing->bytes()};
}

}  // namespace dynamo::codegen::cpu
