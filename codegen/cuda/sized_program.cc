#include "codegen/cuda/sized_program.h"

#include <algorithm>
#include <utility>
#include <variant>

namespace dynamo::codegen::cuda {
namespace {

using Values = std::span<const int64_t>;

int64_t RoundUp(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

std::vector<int64_t> Evaluated(graph::SizeSpan list, Values sizes) {
  std::vector<int64_t> values;
  for (const graph::Size size : list) values.push_back(Evaluate(size, sizes));
  return values;
}

std::vector<HostLaunch::Tensor> TensorsOf(const HostLaunch& launch) {
  std::vector<HostLaunch::Tensor> tensors = launch.operands;
  tensors.insert(tensors.end(), launch.results.begin(), launch.results.end());
  return tensors;
}

Problem ProblemOf(const Program::LibraryLaunch& launch, Values sizes, Precision precision) {
  Problem problem = {.precision = precision};
  for (const HostLaunch::Tensor& tensor : TensorsOf(launch.tensors)) {
    const int64_t bits = Evaluate(tensor.address.offset, sizes) | kBufferAlignment;
    problem.tensors.push_back({tensor.dtype, Evaluated(tensor.sizes, sizes), Evaluated(tensor.strides, sizes),
                               static_cast<int>(bits & -bits)});
  }
  if (const auto* product = std::get_if<Product>(&launch.call)) {
    for (const int k : {0, 1}) {
      if (!product->is_transposed[k]) continue;
      std::swap(problem.tensors[k].sizes[1], problem.tensors[k].sizes[2]);
      std::swap(problem.tensors[k].strides[1], problem.tensors[k].strides[2]);
    }
  }
  if (const auto* convolution = std::get_if<Convolution>(&launch.call)) {
    problem.stride = Evaluated(convolution->attributes.stride, sizes);
    problem.padding = Evaluated(convolution->attributes.padding, sizes);
    problem.dilation = Evaluated(convolution->attributes.dilation, sizes);
  }
  return problem;
}

}  // namespace

absl::StatusOr<SizedProgram> SizedProgram::Of(const Program& program, Device& device, Values sizes,
                                              Precision precision) {
  SizedProgram sized = {.sizes = {sizes.begin(), sizes.end()}, .precision = precision};
  for (const Program::Launch& launch : program.launches) {
    Step& step = sized.steps.emplace_back();
    const auto add = [&](const Address& address) {
      step.pointers.push_back({address.space, address.index, Evaluate(address.offset, sizes)});
    };
    if (const auto* kernel = std::get_if<Program::KernelLaunch>(&launch.action)) {
      std::ranges::for_each(kernel->buffers, add);
      step.blocks = static_cast<unsigned>(Evaluate(program.kernels[kernel->kernel].blocks, sizes));
      continue;
    }
    const auto* library = std::get_if<Program::LibraryLaunch>(&launch.action);
    std::ranges::for_each(TensorsOf(library != nullptr ? library->tensors : std::get<HostLaunch>(launch.action)), add,
                          &HostLaunch::Tensor::address);
    if (library == nullptr) continue;
    absl::StatusOr<std::shared_ptr<Operation>> operation =
        device.Prepare(library->call, ProblemOf(*library, sizes, precision));
    if (!operation.ok()) return operation.status();
    step.operation = *std::move(operation);
    sized.upload_start = std::max(sized.upload_start, RoundUp(step.operation->workspace_bytes(), kWorkspaceAlignment));
  }
  for (const Program::Input& input : program.inputs) {
    sized.input_bytes.push_back(Evaluate(input.bytes, sizes));
    sized.upload_offsets.push_back(sized.upload_bytes);
    if (input.is_on_host) sized.upload_bytes += RoundUp(sized.input_bytes.back(), kBufferAlignment);
  }
  const int64_t start = sized.upload_start + RoundUp(sized.upload_bytes, kWorkspaceAlignment);
  const ArenaLayout arena = LayOutArena(program.temporaries, sizes);
  for (const int64_t offset : arena.offsets) sized.temporary_offsets.push_back(start + offset);
  sized.arena_bytes = start + arena.bytes;
  return sized;
}

}  // namespace dynamo::codegen::cuda
