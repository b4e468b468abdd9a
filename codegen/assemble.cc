#include "codegen/assemble.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "codegen/cpu/jit.h"
#include "codegen/fusion/producers.h"
#include "codegen/plan/placement.h"

namespace dynamo::codegen {
namespace {

// What decides the code of a step.
struct Variety {
  const LoopNest* nest = nullptr;
  bool may_pack = false;
  int choice = 0;

  friend bool operator==(const Variety& a, const Variety& b) {
    return std::tie(a.may_pack, a.choice, *a.nest) == std::tie(b.may_pack, b.choice, *b.nest);
  }
  template <typename H>
  friend H AbslHashValue(H state, const Variety& self) {
    return H::combine(std::move(state), *self.nest);
  }
};

class Assembler {
 public:
  Assembler(const Schedule& schedule, const Workshop& workshop)
      : schedule_(schedule), workshop_(workshop), placement_(schedule) {
    made_.plan = {.threads = workshop.machine.threads, .temporaries = placement_.temporaries()};
    made_.packing.threads = workshop.machine.threads;
    made_.is_read.resize(workshop.is_constant.size());
  }

  absl::Status Add(const Step& step, int choice) {
    std::vector<Address> addresses = placement_.Addresses(step);
    if (const auto* call = std::get_if<HostCall>(&step.work)) {
      NoteReads(addresses, -1);
      made_.plan.launches.push_back({LaunchOf(*call, addresses), absl::StrCat("call ", call->id)});
      return absl::OkStatus();
    }
    const LoopNest& nest = std::get<LoopNest>(step.work);
    const auto [entry, is_new] = known_.try_emplace({&nest, MayPack(schedule_, step, workshop_), choice});
    if (absl::Status status = is_new ? Emit(entry->first, entry->second) : absl::OkStatus(); !status.ok())
      return status;
    const Known& known = entry->second;
    const int packed = known.packed_bytes > 0 ? nest.head->operands[1].first.argument : -1;
    NoteReads(addresses, packed >= 0 && !IsReadElsewhere(nest, packed) ? packed : -1);
    if (packed >= 0) addresses.push_back(PackedCopy(addresses[packed], known));
    made_.plan.launches.push_back({KernelLaunch{known.kernel, std::move(addresses)}, known.description});
    made_.plan.estimated_seconds += known.seconds;
    return absl::OkStatus();
  }

  absl::StatusOr<Assembly> Finish() && {
    std::vector<std::vector<int>> producers = ProducersOf(schedule_);
    for (size_t k = 0; k < producers.size(); ++k) made_.plan.launches[k].producers = std::move(producers[k]);
    const size_t count = kernels_.size();
    kernels_.insert(kernels_.end(), packers_.begin(), packers_.end());
    absl::StatusOr<std::vector<cpu::CompiledKernel>> code =
        cpu::CompileKernels(kernels_, workshop_.machine.target, workshop_.cache);
    if (!code.ok()) return code.status();
    for (size_t k = 0; k < kernels_.size(); ++k) {
      (k < count ? made_.plan : made_.packing)
          .kernels.push_back({std::move((*code)[k]), kernels_[k].task_count, kernels_[k].scratch_bytes});
    }
    return std::move(made_);
  }

 private:
  struct Known {
    int kernel = 0;
    double seconds = 0;
    std::string description;
    int packer = 0;
    int64_t packed_bytes = 0;
  };

  absl::Status Emit(const Variety& variety, Known& known) {
    cpu::Machine machine = workshop_.machine;
    machine.choice = variety.choice;
    absl::StatusOr<cpu::EmittedNest> emitted = cpu::EmitNest(*variety.nest, machine, variety.may_pack);
    if (!emitted.ok()) return emitted.status();
    known = {static_cast<int>(kernels_.size()), emitted->estimated_seconds, Describe(*variety.nest), 0,
             emitted->packed_bytes};
    kernels_.push_back(std::move(emitted->kernel));
    if (known.packed_bytes == 0) return absl::OkStatus();
    known.description += " on packed weights";
    known.packer = static_cast<int>(std::ranges::find(packers_, emitted->packer) - packers_.begin());
    if (known.packer == std::ssize(packers_)) packers_.push_back(std::move(emitted->packer));
    return absl::OkStatus();
  }

  static bool IsReadElsewhere(const LoopNest& nest, int argument) {
    return nest.head->operands[0].first.argument == argument || std::ranges::any_of(nest.exprs, [&](const Expr& expr) {
             return expr.kind == Expr::Kind::kLoad && expr.access.argument == argument;
           });
  }

  void NoteReads(const std::vector<Address>& addresses, int except) {
    for (int k = 0; k < std::ssize(addresses) && !made_.is_read.empty(); ++k) {
      if (k != except && addresses[k].space == Address::Space::kInput) made_.is_read[addresses[k].index] = true;
    }
  }

  Address PackedCopy(const Address& source, const Known& known) {
    const auto [copy, is_new] =
        copies_.try_emplace({known.packer, source.index, source.offset.constant()}, made_.packed_bytes.size());
    if (is_new) {
      made_.packed_bytes.push_back(known.packed_bytes);
      made_.packing.launches.push_back(
          {KernelLaunch{known.packer, {source, {Address::Space::kOutput, copy->second}}}, "pack"});
    }
    return {Address::Space::kInput, static_cast<int>(workshop_.is_constant.size()) + copy->second};
  }

  const Schedule& schedule_;
  const Workshop& workshop_;
  const Placement placement_;
  Assembly made_;
  std::vector<kernel::Kernel> kernels_;
  std::vector<kernel::Kernel> packers_;
  absl::flat_hash_map<Variety, Known> known_;
  absl::flat_hash_map<std::tuple<int, int, int64_t>, int> copies_;  // By packer, input and offset.
};

}  // namespace

bool MayPack(const Schedule& schedule, const Step& step, const Workshop& workshop) {
  const auto* nest = std::get_if<LoopNest>(&step.work);
  if (workshop.is_constant.empty() || nest == nullptr || !nest->head || nest->head->operands.size() != 2) return false;
  const Template::Operand& operand = nest->head->operands[1];
  const Location& location = step.arguments[operand.first.argument];
  const Buffer& buffer = schedule.buffers[location.buffer];
  // A batch that only repeats the operand may be symbolic.
  for (size_t d = 0; d < operand.sizes.size(); ++d) {
    const bool repeats = operand.strides[d] == 0 && d + 2 < operand.sizes.size();
    if (!operand.strides[d].is_constant() || (!operand.sizes[d].is_constant() && !repeats)) return false;
  }
  return buffer.kind == Buffer::Kind::kInput && workshop.is_constant[buffer.index] && location.offset.is_constant() &&
         operand.first.index.is_constant();
}

absl::StatusOr<Assembly> Assemble(const Schedule& schedule, const Workshop& workshop, std::span<const int> choices) {
  Assembler assembler(schedule, workshop);
  for (size_t k = 0; k < schedule.steps.size(); ++k) {
    if (absl::Status status = assembler.Add(schedule.steps[k], choices.empty() ? 0 : choices[k]); !status.ok())
      return status;
  }
  return std::move(assembler).Finish();
}

}  // namespace dynamo::codegen
