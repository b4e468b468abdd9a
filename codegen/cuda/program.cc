#include "codegen/cuda/program.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/cuda/loops/emit_nest.h"
#include "codegen/cuda/loops/team.h"
#include "codegen/cuda/passes/use_libraries.h"
#include "codegen/cuda/source/printer.h"
#include "codegen/fusion/fuse.h"
#include "codegen/fusion/producers.h"
#include "codegen/passes/legalize.h"
#include "codegen/passes/split_reductions.h"
#include "codegen/passes/usable_sizes.h"
#include "graph/verifier.h"

namespace dynamo::codegen::cuda {
namespace {

constexpr int64_t kMaxBlocks = INT32_MAX;

// A reduction is split while its teams leave most of the device idle, and have work to spare.
int64_t ChunksFor(const ReductionShape& shape, const Target& target) {
  constexpr int64_t kMaxChunks = 1024;
  constexpr int64_t kElementsPerThread = 8;
  const int64_t team = shape.is_innermost ? kMaxBlockThreads : kMaxBlockThreads / kernel::kWarpSize;
  const int64_t threads = shape.results * team;
  if (2 * threads > target.resident_threads || shape.elements <= 4 * kElementsPerThread * threads) return 1;
  return std::min({kMaxChunks, 2 * target.resident_threads / threads, shape.elements / (kElementsPerThread * threads)});
}

FusionTarget FusionFor(const Target& target) {
  // Each row may get a whole block, so a few dozen rows already beat another trip through memory.
  return {.threads = 16,
          .rows_around_nested_reduction = target.resident_threads / 8,
          .reduces_in_ordered_loops = false,
          .recovers_from_checks = false,
          .first_library_call = kFirstLibraryCall};
}

int AlignmentOf(const Address& address) {
  int alignment = kBufferAlignment;
  while (Mod(address.offset, alignment) != 0) alignment /= 2;
  return alignment;
}

std::string DescribeCall(const LibraryCall& call, const HostLaunch& tensors) {
  const auto* convolution = std::get_if<Convolution>(&call);
  std::string text = convolution != nullptr
                         ? convolution->is_filter_gradient ? "cudnn filter_gradient" : "cudnn convolution"
                     : std::holds_alternative<Product>(call) ? "cublas matmul"
                                                             : "cudnn attention";
  const auto append = [&](const HostLaunch::Tensor& tensor) {
    absl::StrAppend(&text, " ", Name(tensor.dtype), ":", absl::StrJoin(tensor.sizes, "x"), "/",
                    absl::StrJoin(tensor.strides, ","));
  };
  std::ranges::for_each(tensors.operands, append);
  text += " ->";
  append(tensors.results.front());
  return text;
}

class Assembler {
 public:
  Assembler(const graph::Graph& graph, const Options& options, std::vector<LibraryCall> calls)
      : graph_(graph), options_(options), calls_(std::move(calls)) {
    program_.inputs.resize(graph.inputs().size());
    for (const graph::WriteBack& write : graph.write_backs()) program_.inputs[write.input].is_written = true;
    for (const int input : options.host_inputs) program_.inputs[input].is_on_host = true;
  }

  absl::StatusOr<Program> Assemble(Schedule schedule) && {
    const Placement placement(schedule);
    program_.temporaries = placement.temporaries();
    std::vector<std::vector<int>> producers = ProducersOf(schedule);
    for (Step& step : schedule.steps) {
      const std::vector<Address> addresses = placement.Addresses(step);
      if (const auto* call = std::get_if<HostCall>(&step.work)) {
        AddCall(*call, addresses);
      } else if (absl::Status status = AddKernel(std::move(std::get<LoopNest>(step.work)), addresses); !status.ok()) {
        return status;
      }
      program_.launches.back().producers = std::move(producers[program_.launches.size() - 1]);
    }
    return std::move(program_);
  }

 private:
  void NoteInputs(const std::vector<Address>& addresses, bool needs_alignment) {
    for (const Address& address : addresses) {
      if (address.space != Address::Space::kInput) continue;
      const graph::ValueId value = graph_.inputs()[address.index];
      Program::Input& input = program_.inputs[address.index];
      input.bytes = graph::StorageExtent(graph_.sizes(value), graph_.input_strides(address.index)) *
                    ByteSize(graph_.dtype(value));
      input.needs_alignment |= needs_alignment;
    }
  }

  void AddCall(const HostCall& call, const std::vector<Address>& addresses) {
    HostLaunch launch = LaunchOf(call, addresses);
    NoteInputs(addresses, call.id >= kFirstLibraryCall);
    if (call.id < kFirstLibraryCall) {
      program_.launches.push_back({std::move(launch), absl::StrCat("call ", call.id)});
      return;
    }
    const LibraryCall& library = calls_[call.id - kFirstLibraryCall];
    std::string description = DescribeCall(library, launch);
    program_.launches.push_back({Program::LibraryLaunch{library, std::move(launch)}, std::move(description)});
  }

  absl::Status AddKernel(LoopNest nest, const std::vector<Address>& addresses) {
    std::vector<int> alignments;
    alignments.reserve(addresses.size());
    for (const Address& address : addresses) alignments.push_back(AlignmentOf(address));
    std::string description = Describe(nest);
    const auto [known, is_new] = numbers_.try_emplace({std::move(nest), alignments}, program_.kernels.size());
    if (is_new) {
      const absl::StatusOr<kernel::Kernel> kernel =
          EmitNest(known->first.first, options_.target, options_.deterministic);
      const absl::StatusOr<std::string> source =
          kernel.ok() ? PrintKernel(*kernel, alignments, options_.symbols) : kernel.status();
      if (!source.ok()) return source.status();
      if (!Holds(LessEqual(kernel->task_count, kMaxBlocks)))
        return absl::UnimplementedError("a kernel needs too many blocks");
      program_.kernels.push_back(
          {absl::StrCat("// ", description, "\n", *source), kernel->task_count, kernel->threads});
    }
    NoteInputs(addresses, absl::StrContains(program_.kernels[known->second].source, "Pack<"));
    program_.launches.push_back({Program::KernelLaunch{known->second, addresses}, std::move(description)});
    return absl::OkStatus();
  }

  const graph::Graph& graph_;
  const Options& options_;
  const std::vector<LibraryCall> calls_;
  Program program_;
  absl::flat_hash_map<std::pair<LoopNest, std::vector<int>>, int> numbers_;
};

absl::StatusOr<Program> RunStages(const graph::Graph& input, const Options& options) {
  if (absl::Status valid = graph::Verify(input); !valid.ok()) return valid;
  if (absl::Status usable = RequireUsableSizes(input); !usable.ok()) return usable;
  std::vector<LibraryCall> calls;
  absl::StatusOr<graph::Graph> graph = Legalize(input);
  if (graph.ok()) graph = UseLibraries(*graph, options.fused_attention, calls);
  if (graph.ok()) graph = Legalize(*graph);
  if (graph.ok())
    graph = SplitReductions(*std::move(graph),
                            [&](const ReductionShape& shape) { return ChunksFor(shape, options.target); });
  if (!graph.ok()) return graph.status();
  absl::StatusOr<Schedule> schedule = Fuse(*graph, FusionFor(options.target));
  if (!schedule.ok()) return schedule.status();
  return Assembler(*graph, options, std::move(calls)).Assemble(*std::move(schedule));
}

}  // namespace

bool Program::Accepts(std::span<const int64_t> sizes) const {
  return sizes.size() == hints.size() &&
         std::ranges::all_of(conditions, [&](const graph::Condition& each) { return each.HoldsFor(sizes); });
}

std::string Program::Describe() const {
  std::string text;
  for (const Launch& launch : launches) absl::StrAppend(&text, launch.description, "\n");
  return text;
}

absl::StatusOr<Program> Generate(const graph::Graph& graph, const Options& options) {
  if (options.symbols.size() != options.hints.size()) return absl::InvalidArgumentError("each symbol needs one hint");
  for (const int input : options.host_inputs) {
    if (input < 0 || input >= std::ssize(graph.inputs()) ||
        std::ranges::count(graph.write_backs(), input, &graph::WriteBack::input) > 0) {
      return absl::InvalidArgumentError("an input in the host's memory is missing or written");
    }
  }
  graph::SizeContext sizes(options.symbols, options.hints);
  const graph::SizeContext::Scope scope(&sizes, graph::SizeContext::Comparisons::kByForm);
  try {
    absl::StatusOr<Program> program = RunStages(graph, options);
    if (!program.ok()) return program;
    program->hints = options.hints;
    program->conditions.assign(sizes.conditions().begin(), sizes.conditions().end());
    return program;
  } catch (const graph::NotConstant&) {
    return absl::UnimplementedError("the graph has a symbolic size without a hint");
  }
}

}  // namespace dynamo::codegen::cuda
