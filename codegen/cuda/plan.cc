#include "codegen/cuda/plan.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <deque>
#include <mutex>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "codegen/cuda/replays.h"
#include "codegen/cuda/sized_program.h"

namespace dynamo::codegen::cuda {
namespace {

constexpr size_t kMaxSizesKept = 64;
// Fewer launches than this are as quick one by one.
constexpr size_t kMinLaunchesInGraph = 3;

bool CallsHost(const Program::Launch& launch) { return std::holds_alternative<HostLaunch>(launch.action); }

bool HasAttention(const Program& program) {
  return std::ranges::any_of(program.launches, [](const Program::Launch& launch) {
    const auto* library = std::get_if<Program::LibraryLaunch>(&launch.action);
    return library != nullptr && std::holds_alternative<Attention>(library->call);
  });
}

void* Advance(void* base, int64_t bytes) { return static_cast<std::byte*>(base) + bytes; }

}  // namespace

class Plan::State {
 public:
  struct Sized {
    explicit Sized(SizedProgram program) : program(std::move(program)) {}

    const SizedProgram program;
    Replays replays;
  };
  class Run;

  State(Device& device, Program program) : device_(device), program_(std::move(program)) {}

  absl::Status LoadKernels() {
    std::vector<std::string_view> sources;
    sources.reserve(program_.kernels.size());
    for (const Program::Kernel& kernel : program_.kernels) sources.emplace_back(kernel.source);
    absl::StatusOr<std::vector<void*>> functions = device_.LoadKernels(sources);
    if (functions.ok()) functions_ = *functions;
    return functions.status();
  }

  absl::StatusOr<std::shared_ptr<Sized>> SizedFor(std::span<const int64_t> sizes, Precision precision) {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Sized>& sized : sized_) {
      if (sized->program.precision == precision && std::ranges::equal(sized->program.sizes, sizes)) return sized;
    }
    absl::StatusOr<SizedProgram> program = SizedProgram::Of(program_, device_, sizes, precision);
    if (!program.ok()) return program.status();
    if (sized_.size() >= kMaxSizesKept) sized_.pop_back();
    return sized_.emplace_front(std::make_shared<Sized>(*std::move(program)));
  }

 private:
  friend class Plan;

  Device& device_;
  const Program program_;
  std::vector<void*> functions_;
  std::atomic<bool> is_profiling_ = false;
  std::mutex mutex_;  // Guards what follows.
  std::deque<std::shared_ptr<Sized>> sized_;
  std::vector<LaunchProfile> profile_;
};

class Plan::State::Run {
 public:
  Run(State& plan, Sized& sized, std::span<void* const> inputs, std::span<void* const> outputs,
      const RunContext& context)
      : plan_(plan),
        program_(plan.program_),
        device_(plan.device_),
        driver_(device_.driver()),
        sized_(sized.program),
        replays_(sized.replays),
        context_(context),
        given_(inputs),
        inputs_(inputs.begin(), inputs.end()),
        outputs_(outputs) {}

  absl::Status Execute() {
    // A captured copy would read the host's memory long after it has gone.
    if (sized_.upload_bytes > 0 && IsCapturing())
      return absl::UnimplementedError("a tensor on the CPU cannot be captured");
    if (!Allocate()) return absl::ResourceExhaustedError("the device is out of memory");
    absl::Status status = Upload();
    if (status.ok()) status = CopyMisaligned(/*back=*/false);
    if (status.ok()) status = plan_.is_profiling_ ? LaunchAndTime() : LaunchAll();
    if (status.ok()) status = CopyMisaligned(/*back=*/true);
    return status;
  }

 private:
  bool IsCapturing() const {
    int status = api::CU_STREAM_CAPTURE_STATUS_NONE;
    return driver_.cuStreamIsCapturing(context_.stream, &status) != 0 || status != api::CU_STREAM_CAPTURE_STATUS_NONE;
  }

  bool Allocate() {
    const auto allocate = [&](int64_t bytes, void*& into) {
      return bytes == 0 || (into = context_.allocate(bytes)) != nullptr;
    };
    if (!allocate(sized_.arena_bytes, arena_)) return false;
    for (size_t k = 0; context_.separates_buffers && k < program_.temporaries.size(); ++k) {
      if (!allocate(Evaluate(program_.temporaries[k].bytes, sized_.sizes), separate_.emplace_back())) return false;
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Program::Input& input = program_.inputs[i];
      if (input.is_on_host) {
        inputs_[i] = Advance(arena_, sized_.upload_start + sized_.upload_offsets[i]);
      } else if (input.needs_alignment && reinterpret_cast<uintptr_t>(inputs_[i]) % kBufferAlignment != 0) {
        misaligned_.push_back(i);
        if (!allocate(sized_.input_bytes[i], inputs_[i])) return false;
      }
    }
    return true;
  }

  // The driver has read pageable memory by the time that it returns.
  absl::Status Upload() const {
    if (sized_.upload_bytes == 0) return absl::OkStatus();
    std::vector<std::byte> packed(sized_.upload_bytes);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (program_.inputs[i].is_on_host && sized_.input_bytes[i] > 0)
        std::memcpy(&packed[sized_.upload_offsets[i]], given_[i], sized_.input_bytes[i]);
    }
    return device_.Judge(driver_.cuMemcpyHtoDAsync_v2(Advance(arena_, sized_.upload_start), packed.data(),
                                                      packed.size(), context_.stream),
                         "cuMemcpyHtoDAsync");
  }

  absl::Status CopyMisaligned(bool back) const {
    for (const size_t i : misaligned_) {
      if (back && !program_.inputs[i].is_written) continue;
      const int status = driver_.cuMemcpyDtoDAsync_v2(back ? given_[i] : inputs_[i], back ? inputs_[i] : given_[i],
                                                      sized_.input_bytes[i], context_.stream);
      if (status != 0) return device_.Judge(status, "cuMemcpyDtoDAsync");
    }
    return absl::OkStatus();
  }

  void* Locate(const SizedProgram::Pointer& pointer) const {
    if (pointer.space != Address::Space::kArena) {
      return Advance(pointer.space == Address::Space::kInput ? inputs_[pointer.index] : outputs_[pointer.index],
                     pointer.offset);
    }
    if (context_.separates_buffers) return Advance(separate_[pointer.index], pointer.offset);
    return Advance(arena_, sized_.temporary_offsets[pointer.index] + pointer.offset);
  }

  absl::Status Launch(size_t number, void* stream) const {
    const SizedProgram::Step& step = sized_.steps[number];
    absl::InlinedVector<void*, 16> pointers;
    for (const SizedProgram::Pointer& pointer : step.pointers) pointers.push_back(Locate(pointer));
    if (step.operation != nullptr)
      return device_.Enqueue(*step.operation, {pointers.data(), pointers.size()}, arena_, stream);
    if (const auto* call = std::get_if<HostLaunch>(&program_.launches[number].action)) {
      return CallHost(*call, pointers.data(), sized_.sizes, context_.host)
                 ? absl::OkStatus()
                 : absl::AbortedError("a call to the host failed");
    }
    const int kernel = std::get<Program::KernelLaunch>(program_.launches[number].action).kernel;
    absl::InlinedVector<int64_t, 4> sizes(sized_.sizes.begin(), sized_.sizes.end());
    absl::InlinedVector<void*, 20> parameters;
    for (void*& pointer : pointers) parameters.push_back(static_cast<void*>(&pointer));
    for (int64_t& size : sizes) parameters.push_back(&size);
    return device_.Judge(
        driver_.cuLaunchKernel(plan_.functions_[kernel], step.blocks, 1, 1, program_.kernels[kernel].threads, 1, 1, 0,
                               stream, parameters.data(), nullptr),
        "cuLaunchKernel");
  }

  absl::Status LaunchRange(size_t first, size_t end, void* stream) const {
    absl::Status status;
    for (size_t number = first; number < end && status.ok(); ++number) status = Launch(number, stream);
    return status;
  }

  // A call to the host is a stretch of its own.
  size_t EndOfStretch(size_t first) const {
    const auto begin = program_.launches.begin();
    return std::max<size_t>(
        std::find_if(begin + static_cast<ptrdiff_t>(first), program_.launches.end(), CallsHost) - begin, first + 1);
  }

  Replays::Graphs CaptureStretches() const {
    Replays::Graphs graphs;
    for (size_t first = 0, end = 0; first < sized_.steps.size(); first = end) {
      end = EndOfStretch(first);
      graphs.push_back(end - first < kMinLaunchesInGraph ? nullptr : device_.Capture([&](void* stream) {
        return LaunchRange(first, end, stream);
      }));
    }
    return graphs;
  }

  absl::Status LaunchAll() const {
    std::shared_ptr<const Replays::Graphs> graphs;
    // If the caller is capturing, the launches belong in its graph.
    if (context_.replays && !context_.separates_buffers && sized_.steps.size() >= kMinLaunchesInGraph &&
        !IsCapturing()) {
      std::vector<void*> addresses = {arena_};
      addresses.insert(addresses.end(), inputs_.begin(), inputs_.end());
      addresses.insert(addresses.end(), outputs_.begin(), outputs_.end());
      graphs = replays_.Find(addresses, [&] { return CaptureStretches(); });
    }
    if (graphs == nullptr) return LaunchRange(0, sized_.steps.size(), context_.stream);
    size_t first = 0;
    for (const std::shared_ptr<void>& graph : *graphs) {
      const size_t end = EndOfStretch(first);
      absl::Status status = graph != nullptr
                                ? device_.Judge(driver_.cuGraphLaunch(graph.get(), context_.stream), "cuGraphLaunch")
                                : LaunchRange(first, end, context_.stream);
      if (!status.ok()) return status;
      first = end;
    }
    return absl::OkStatus();
  }

  absl::Status LaunchAndTime() const {
    if (IsCapturing()) return LaunchAll();
    const auto wait = [&] {
      return device_.Judge(driver_.cuStreamSynchronize(context_.stream), "cuStreamSynchronize");
    };
    absl::Status status = wait();
    for (size_t number = 0; number < sized_.steps.size() && status.ok(); ++number) {
      const auto start = std::chrono::steady_clock::now();
      status = Launch(number, context_.stream);
      status.Update(wait());
      const std::lock_guard lock(plan_.mutex_);
      ++plan_.profile_[number].runs;
      plan_.profile_[number].seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    return status;
  }

  State& plan_;
  const Program& program_;
  Device& device_;
  const api::Driver& driver_;
  const SizedProgram& sized_;
  Replays& replays_;
  const RunContext& context_;
  const std::span<void* const> given_;
  absl::InlinedVector<void*, 16> inputs_;  // As the launches see them.
  const std::span<void* const> outputs_;
  void* arena_ = nullptr;
  std::vector<void*> separate_;
  std::vector<size_t> misaligned_;
};

absl::StatusOr<std::unique_ptr<Plan>> Plan::Compile(Device& device, const graph::Graph& graph, Options options,
                                                    Precision precision) {
  absl::StatusOr<Program> program = Generate(graph, options);
  if (!program.ok()) return program.status();
  auto state = std::make_unique<State>(device, *std::move(program));
  const Device::Scope scope(device);
  absl::Status status = state->SizedFor(options.hints, precision).status();
  if (!status.ok() && HasAttention(state->program_)) {
    options.fused_attention = false;
    return Compile(device, graph, std::move(options), precision);
  }
  if (status.ok()) status = state->LoadKernels();
  if (!status.ok()) return status;
  return std::unique_ptr<Plan>(new Plan(std::move(state)));
}

Plan::Plan(std::unique_ptr<State> state) : state_(std::move(state)) {}
Plan::~Plan() = default;

const Program& Plan::program() const { return state_->program_; }

absl::Status Plan::Run(std::span<void* const> inputs, std::span<void* const> outputs, std::span<const int64_t> sizes,
                       const RunContext& context) const {
  const Device::Scope scope(state_->device_);
  const absl::StatusOr<std::shared_ptr<State::Sized>> sized = state_->SizedFor(sizes, context.precision);
  if (!sized.ok()) return absl::UnimplementedError(sized.status().message());
  return State::Run(*state_, **sized, inputs, outputs, context).Execute();
}

void Plan::SetProfiling(bool enabled) {
  const std::lock_guard lock(state_->mutex_);
  if (enabled) {
    state_->profile_.clear();
    for (const Program::Launch& launch : state_->program_.launches)
      state_->profile_.push_back(
          {.description = launch.description, .is_host_call = CallsHost(launch), .producers = launch.producers});
  }
  state_->is_profiling_ = enabled;
}

std::vector<LaunchProfile> Plan::Profile() const {
  const std::lock_guard lock(state_->mutex_);
  return state_->profile_;
}

}  // namespace dynamo::codegen::cuda
