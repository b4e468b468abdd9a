#include "runtime/backends/training/forward_pass.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "bridge/torch/autograd.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/tensors.h"
#include "codegen/backward/partition.h"
#include "runtime/backends/aten_call.h"
#include "runtime/backends/aten_host.h"
#include "runtime/backends/checkpoint.h"
#include "runtime/backends/first_run.h"
#include "runtime/backends/native_graph.h"
#include "runtime/backends/plans.h"
#include "runtime/backends/training/backward_pass.h"
#include "runtime/backends/training/kept_inputs.h"
#include "tracer/recording/joint.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using graph::aten::TensorId;

// What eager would save of the tensors that a piece is given and gives.
class EagerSaves {
 public:
  explicit EagerSaves(const tracer::Joint& joint)
      : program_(joint.recording.program), is_read_(program_.num_storages()), is_checked_(is_read_) {
    std::vector<bool> is_unversioned(program_.num_tensors());
    for (int position = 0; position < std::ssize(program_.calls()); ++position) {
      const graph::aten::Call& call = program_.calls()[position];
      for (const TensorId id : tracer::Operands(call)) {
        const graph::aten::StorageId storage = program_.tensor(id).storage;
        for (const TensorId result : call.results) {
          if (program_.tensor(result).storage != storage || result == id) continue;
          is_unversioned[result.index] = is_unversioned[id.index] || joint.recording.calls[position].op->name == "data";
        }
        if (position < joint.forward_calls) continue;
        is_read_[storage.index] = true;
        if (!is_unversioned[id.index]) is_checked_[storage.index] = true;
      }
    }
  }

  bool IsRead(TensorId id) const { return is_read_[program_.tensor(id).storage.index]; }
  // Whether the backward pass raises if the tensor has been written to.
  bool IsChecked(TensorId id) const { return is_checked_[program_.tensor(id).storage.index]; }

 private:
  const graph::aten::Program& program_;
  std::vector<bool> is_read_;  // By storage.
  std::vector<bool> is_checked_;
};

class ForwardPass final : public Variant {
 public:
  ForwardPass(std::shared_ptr<BackwardPass> backward, std::unique_ptr<RunnablePlan> plan,
              std::vector<int> version_bumps, std::span<const graph::Condition> conditions)
      : backward_(std::move(backward)),
        node_(backward_->node()),
        plan_(std::move(plan)),
        version_bumps_(std::move(version_bumps)),
        conditions_(conditions.begin(), conditions.end()) {}

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    const Footprint& footprint = node_.aten->footprint();
    InputData data;
    if (!footprint.Locate(inputs, data) || footprint.HasOverlap(data)) return RunResult::kRerunEagerly;
    Checkpoint checkpoint(footprint);
    KeptInputs kept(footprint, data);
    Buffers buffers;
    const auto allocate = [&](const graph::aten::Tensor& like) { return buffers.Allocate(like, data.symbols); };
    if (!std::ranges::all_of(node_.outputs, allocate) || !node_.stash.Allocate(data.symbols, buffers)) {
      return checkpoint.Fail(/*undoable=*/true);
    }
    AtenHost host(node_.joint.recording, node_.opaque_calls, data.symbols, node_.device);
    if (const RunnablePlan::Result result = plan_->Run(data.addresses, buffers.addresses, host);
        result != RunnablePlan::Result::kOk) {
      return checkpoint.Fail(/*undoable=*/result == RunnablePlan::Result::kFailed);
    }
    for (const int input : version_bumps_) bridge::BumpVersion(inputs[input]);
    if (!AttachNode(inputs, std::move(kept), buffers)) return RunResult::kRaised;
    for (size_t k = 0; k < node_.outputs.size(); ++k) outputs[k] = buffers.tensors[k].release();
    return RunResult::kOk;
  }

  bool Accepts(std::span<const int64_t> symbols) const override {
    return plan_->Accepts(symbols) &&
           std::ranges::all_of(conditions_, [&](const auto& each) { return each.HoldsFor(symbols); });
  }

  double RunsPerGeneration() const override { return plan_->RunsPerCompilation(); }

  GraphSummary Summary() const override {
    GraphSummary summary{.generated_kernels = plan_->kernel_count() + backward_->kernel_count()};
    for (const graph::aten::OpaqueCall& opaque : node_.opaque_calls) {
      summary.aten_calls.push_back(node_.joint.recording.program.calls()[opaque.call].name);
    }
    return summary;
  }

  void StartProfile() override {
    plan_->StartProfile();
    backward_->StartProfile();
  }

  std::vector<LaunchTime> TakeProfile() override {
    std::vector<LaunchTime> times = plan_->TakeProfile();
    std::ranges::move(backward_->TakeProfile(), std::back_inserter(times));
    return WithNamesOfCalls(std::move(times), node_.joint.recording.program, node_.opaque_calls);
  }

 private:
  bool AttachNode(PyObject* const* inputs, KeptInputs kept, Buffers& buffers) const {
    const ReplayScope scope;
    bridge::SetGradEnabled(true);
    std::vector<Ref> saved;
    saved.reserve(node_.saved_outputs.size());
    for (const int output : node_.saved_outputs) saved.push_back(buffers.tensors[output]);
    saved.insert(saved.end(), buffers.tensors.begin() + std::ssize(node_.outputs), buffers.tensors.end());
    if (!kept.Keep(inputs, node_.keeping, saved)) return false;

    std::vector<Ref> arguments;
    arguments.reserve(node_.joint.gradient_inputs.size());
    for (const int input : node_.joint.gradient_inputs) arguments.push_back(Ref::Borrow(inputs[input]));
    std::vector<Ref> results;
    results.reserve(node_.joint.tangent_outputs.size());
    for (const int output : node_.joint.tangent_outputs) results.push_back(buffers.tensors[output]);
    const Ref attached = bridge::AttachNode(BackwardPass::Bind(backward_, std::move(kept)), arguments, results, saved);
    for (size_t k = 0; attached && k < results.size(); ++k) {
      buffers.tensors[node_.joint.tangent_outputs[k]] = Ref::Borrow(PyTuple_GET_ITEM(attached.get(), k));
    }
    return static_cast<bool>(attached);
  }

  const std::shared_ptr<BackwardPass> backward_;
  const NodeLayout& node_;
  const std::unique_ptr<RunnablePlan> plan_;
  const std::vector<int> version_bumps_;
  const std::vector<graph::Condition> conditions_;
};

absl::StatusOr<graph::aten::Lowered> LowerJoint(const tracer::Joint& joint) {
  const tracer::Recording& recording = joint.recording;
  if (joint.gradient_inputs.empty())
    return absl::UnimplementedError("the outputs have history, but no input a gradient");
  absl::StatusOr<graph::aten::Lowered> lowered =
      graph::aten::Lower(recording.program, recording.outputs, recording.default_dtype);
  if (lowered.ok() && std::ranges::any_of(lowered->outputs, [](const graph::aten::OutputSource& source) {
        return source.kind != graph::aten::OutputSource::Kind::kBuffer;
      })) {
    return absl::UnimplementedError("results of a differentiated graph share memory");
  }
  return lowered;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Variant>> GenerateForwardPass(const std::shared_ptr<AtenGraph>& aten,
                                                             std::span<const int64_t> hints, const Border& border,
                                                             NativeOptions options) {
  const tracer::Recording& recording = aten->recording();
  graph::SizeContext sizes(recording.symbols, hints);
  const graph::SizeContext::Scope scope(&sizes);
  absl::StatusOr<tracer::Joint> joint = tracer::RecordJoint(recording, border.expects_tangent, sizes);
  if (!joint.ok()) return joint.status();
  if (joint->tangent_outputs.empty()) return GenerateKernels(aten, hints, options);
  absl::StatusOr<PlanRequest> request = RequestFor(joint->recording, hints, options);
  if (!request.ok()) return request.status();
  request->symbols = recording.symbols;
  absl::StatusOr<graph::aten::Lowered> lowered = LowerJoint(*joint);
  if (!lowered.ok()) return lowered.status();

  NodeLayout node = {.aten = aten,
                     .joint = *std::move(joint),
                     .opaque_calls = std::move(lowered->opaque_calls),
                     .device = request->device,
                     .options = options};
  const EagerSaves eager(node.joint);
  codegen::ForwardPart part;
  part.call_count = std::ranges::count_if(node.opaque_calls,
                                          [&](const auto& opaque) { return opaque.call < node.joint.forward_calls; });
  for (int i = 0; i < std::ssize(recording.inputs); ++i) {
    const TensorId id = node.joint.recording.program.inputs()[i];
    const bool is_written = std::ranges::count(aten->footprint().written, i) > 0;
    part.lasting_inputs.push_back(!is_written && (eager.IsRead(id) || border.private_inputs[i]));
    node.keeping.push_back(eager.IsChecked(id)        ? Keeping::kSaved
                           : border.private_inputs[i] ? Keeping::kHeld
                                                      : Keeping::kWatched);
  }
  for (int k = 0; k < std::ssize(recording.outputs); ++k) {
    part.lasting_outputs.push_back(eager.IsChecked(node.joint.recording.outputs[k]) || border.private_outputs[k]);
  }
  absl::StatusOr<codegen::Partition> partition = codegen::PartitionJoint(lowered->graph, part);
  if (!partition.ok()) return partition.status();
  absl::StatusOr<std::unique_ptr<RunnablePlan>> plan = CompilePlan(partition->forward, *request);
  if (!plan.ok()) return plan.status();

  node.outputs = OutputTensors(partition->forward, node.device);
  node.stash = Stash(std::span(node.outputs).subspan(recording.outputs.size()), node.device);
  node.outputs.resize(recording.outputs.size());
  for (int k = 0; k < std::ssize(recording.outputs); ++k) {
    const auto is_this = [k](codegen::Partition::Saved saved) { return !saved.is_input && saved.index == k; };
    if (eager.IsChecked(node.joint.recording.outputs[k]) || std::ranges::any_of(partition->saved, is_this)) {
      node.saved_outputs.push_back(k);
    }
  }
  std::vector<int> version_bumps = VersionBumps(recording, *lowered, {});
  return WithFirstRunChecked(
      std::make_unique<ForwardPass>(
          std::make_shared<BackwardPass>(std::move(node), std::move(partition->saved), std::move(partition->backward)),
          *std::move(plan), std::move(version_bumps), sizes.conditions()),
      aten, *request);
}

}  // namespace dynamo::runtime
