#include "runtime/backends/training/backward_pass.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/tensors.h"
#include "codegen/backward/tangents.h"
#include "runtime/backends/aten_call.h"
#include "runtime/backends/aten_host.h"
#include "runtime/backends/first_run.h"
#include "runtime/backends/plans.h"
#include "runtime/backends/training/gradient_flow.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using graph::aten::TensorId;
using Objects = std::span<PyObject* const>;

constexpr size_t kMaxCodes = 32;

// See BackwardPass::Arrival. Nothing if the tensor has gaps.
std::optional<graph::Dims> DenseOrder(const bridge::TensorFacts& facts) {
  graph::Dims order;
  for (int dim = static_cast<int>(facts.rank()); dim-- > 0;) {
    if (facts.sizes()[dim] == 1 || facts.strides()[dim] != 0) order.push_back(dim);
  }
  // The stride of a single element is arbitrary, so such a dimension goes first.
  const auto place = [&](int dim) { return std::pair(facts.sizes()[dim] == 1 ? 0 : facts.strides()[dim], -dim); };
  std::ranges::sort(order, {}, place);
  int64_t stride = 1;
  for (const int dim : order) {
    if (facts.sizes()[dim] > 1 && facts.strides()[dim] != stride) return std::nullopt;
    stride *= facts.sizes()[dim];
  }
  return order;
}

graph::Sizes StridesInOrder(graph::SizeSpan sizes, graph::DimSpan order) {
  graph::Sizes strides(sizes.size());
  for (graph::Size stride = 1; const int dim : order) strides[dim] = std::exchange(stride, stride * sizes[dim]);
  return strides;
}

}  // namespace

class BackwardPass::Run final : public bridge::Derivative {
 public:
  Run(std::shared_ptr<BackwardPass> pass, KeptInputs kept)
      : pass_(std::move(pass)), node_(pass_->node()), kept_(std::move(kept)) {}

  bool Apply(Objects saved, Objects tangents, std::span<Ref> gradients) const override {
    if (std::ranges::count(tangents, Py_None) == std::ssize(tangents)) return true;
    const bridge::Modes modes = bridge::Modes::Current();
    if (!modes.grad_enabled() && modes.Obstacle().empty() && RunKernels(saved, tangents, gradients)) return true;
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0) return false;
    bridge::DropException();
    return RunThroughAten(saved, tangents, gradients, modes.grad_enabled());
  }

 private:
  // The arguments of the plan.
  struct Operands {
    // False if there is no tensor, or its storage has been freed.
    bool Add(Ref tensor, const graph::aten::Tensor& like, std::span<const int64_t> symbols) {
      const graph::aten::Layout& layout = like.layout;
      return Add(std::move(tensor),
                 ByteSize(like.dtype) * bridge::ElementSpan(tracer::Constants(layout.sizes, symbols),
                                                            tracer::Constants(layout.strides, symbols)));
    }
    bool Add(Ref tensor, int64_t bytes) {
      const std::optional<void*> data = tensor ? bridge::ReadableData(tensor.get(), bytes) : std::nullopt;
      addresses.push_back(data.value_or(nullptr));
      owners.push_back(std::move(tensor));
      return data.has_value();
    }

    std::vector<Ref> owners;
    std::vector<void*> addresses;
  };

  const tracer::Recording& forward() const { return node_.aten->recording(); }

  // These three return false, with or without a Python error, if ATen has to do it.
  bool AddSaved(Objects saved, Operands& operands) const {
    absl::InlinedVector<void*, 4> stashed;
    if (!node_.stash.Locate(kept_.symbols(), saved.subspan(node_.saved_outputs.size()), stashed)) return false;
    return std::ranges::all_of(pass_->saved_, [&](codegen::Partition::Saved value) {
      const int index = value.index;
      if (!value.is_input && index >= std::ssize(node_.outputs)) {
        operands.addresses.push_back(stashed[index - node_.outputs.size()]);
        return true;
      }
      const graph::aten::Tensor& like =
          value.is_input ? forward().program.tensor(forward().program.inputs()[index]) : node_.outputs[index];
      PyObject* tensor = value.is_input
                             ? kept_.Current(index, saved)
                             : saved[std::ranges::find(node_.saved_outputs, index) - node_.saved_outputs.begin()];
      return operands.Add(LaidOutAsSaved(tensor, like, kept_.symbols()), like, kept_.symbols());
    });
  }

  bool AddTangent(PyObject* tangent, const graph::aten::Tensor& output, Operands& operands, Arrival& arrival) const {
    const absl::StatusOr<bridge::TensorFacts> facts = bridge::TensorFacts::Of(tangent);
    if (!facts.ok() || facts->device() != node_.device ||
        facts->dtype() != bridge::DtypeOf(static_cast<int>(output.dtype)) ||
        !std::ranges::equal(facts->sizes(), tracer::Constants(output.layout.sizes, kept_.symbols()))) {
      return false;
    }
    std::optional<graph::Dims> order = DenseOrder(*facts);
    if (std::ranges::count(facts->sizes(), 0) > 0) {  // Its strides mean nothing.
      order.emplace();
    } else if (!order) {
      const Ref dense = bridge::CallMethod(tangent, "contiguous");
      return dense && dense.get() != tangent && AddTangent(dense.get(), output, operands, arrival);
    }
    arrival.push_back(std::move(order));
    return operands.Add(Ref::Borrow(tangent),
                        bridge::ElementSpan(facts->sizes(), facts->strides()) * ByteSize(output.dtype));
  }

  bool RunKernels(Objects saved, Objects tangents, std::span<Ref> gradients) const {
    Operands operands;
    Arrival arrival;
    if (!AddSaved(saved, operands)) return false;
    for (size_t k = 0; k < tangents.size(); ++k) {
      if (tangents[k] == Py_None) {
        arrival.emplace_back();
        operands.addresses.push_back(nullptr);
      } else if (!AddTangent(tangents[k], node_.outputs[node_.joint.tangent_outputs[k]], operands, arrival)) {
        return false;
      }
    }
    Code* code = pass_->CodeFor(arrival, kept_.symbols());
    if (code != nullptr && code->is_unchecked && bridge::IsStreamCapturing(node_.device)) return false;
    Buffers buffers;
    const auto allocate = [&](const graph::aten::Tensor& like) { return buffers.Allocate(like, kept_.symbols()); };
    if (code == nullptr || !std::ranges::all_of(code->buffers, allocate)) return false;
    AtenHost host(node_.joint.recording, node_.opaque_calls, kept_.symbols(), node_.device);
    if (code->plan->Run(operands.addresses, buffers.addresses, host) != RunnablePlan::Result::kOk) return false;
    for (size_t k = 0; k < code->gradients.size(); ++k) gradients[code->gradients[k]] = std::move(buffers.tensors[k]);
    if (code->is_unchecked) Check(*code, saved, tangents, gradients);
    return true;
  }

  // If ATen cannot run the forward pass again, as after an input has been modified, the check waits for a later run.
  void Check(Code& code, Objects saved, Objects tangents, std::span<Ref> gradients) const {
    const bridge::ExceptionStash stash;
    std::vector<Ref> wanted(gradients.size());
    if (!RunThroughAten(saved, tangents, wanted, /*create_graph=*/false)) return;
    code.is_unchecked = false;
    code.is_wrong = !AgreeRoughly(node_.joint.recording.program, wanted, gradients, Compared::kGradients);
    if (code.is_wrong) std::ranges::copy(wanted, gradients.begin());
  }

  bool RunThroughAten(Objects saved, Objects tangents, std::span<Ref> gradients, bool create_graph) const {
    const graph::aten::Program& program = forward().program;
    const ReplayScope scope;
    bridge::SetGradEnabled(true);
    std::vector<Ref> tensors(program.num_tensors());
    for (int i = 0; const TensorId id : program.inputs()) {
      tensors[id.index] = kept_.Original(i++, program.tensor(id), saved);
      if (!tensors[id.index]) return false;
    }
    std::vector<Ref> inputs;
    inputs.reserve(node_.joint.gradient_inputs.size());
    for (const int input : node_.joint.gradient_inputs) inputs.push_back(tensors[program.inputs()[input].index]);

    const bridge::RandomState random_state = bridge::RandomState::Capture();
    kept_.random_state().Restore();
    const bool failed = node_.aten->interpreter().Run(tensors, kept_.symbols(), /*undo_limit=*/0).has_value();
    random_state.Restore();
    if (failed) return false;

    std::vector<Ref> outputs;
    std::vector<Ref> arrived;
    for (size_t k = 0; k < tangents.size(); ++k) {
      if (tangents[k] == Py_None) continue;
      outputs.push_back(tensors[forward().outputs[node_.joint.tangent_outputs[k]].index]);
      arrived.push_back(Ref::Borrow(tangents[k]));
    }
    const Ref results = bridge::Gradients(outputs, arrived, inputs, create_graph);
    for (size_t k = 0; results && k < gradients.size(); ++k)
      gradients[k] = Ref::Borrow(PyTuple_GET_ITEM(results.get(), k));
    return static_cast<bool>(results);
  }

  const std::shared_ptr<BackwardPass> pass_;
  const NodeLayout& node_;
  const KeptInputs kept_;
};

BackwardPass::BackwardPass(NodeLayout node, std::vector<codegen::Partition::Saved> saved, graph::Graph graph)
    : node_(std::move(node)), saved_(std::move(saved)), graph_(std::move(graph)) {}

std::shared_ptr<const bridge::Derivative> BackwardPass::Bind(std::shared_ptr<BackwardPass> pass, KeptInputs kept) {
  return std::make_shared<Run>(std::move(pass), std::move(kept));
}

BackwardPass::Code* BackwardPass::CodeFor(const Arrival& arrival, std::span<const int64_t> symbols) {
  const auto found = std::ranges::find_if(codes_, [&](const Code& code) {
    return code.arrival == arrival && (code.plan == nullptr || code.plan->Accepts(symbols));
  });
  if (found == codes_.end() && codes_.size() >= kMaxCodes) return nullptr;
  Code& code = found != codes_.end() ? *found : codes_.emplace_back(Generate(arrival, symbols));
  return code.plan != nullptr && !code.is_wrong ? &code : nullptr;
}

BackwardPass::Code BackwardPass::Generate(const Arrival& arrival, std::span<const int64_t> symbols) const {
  const graph::SizeContext::Scope by_form(nullptr);
  const tracer::Recording& forward = node_.aten->recording();
  std::vector<std::optional<graph::Sizes>> strides(arrival.size());
  std::vector<TensorId> sinks;
  for (size_t k = 0; k < arrival.size(); ++k) {
    const std::optional<graph::Dims>& order = arrival[k];
    if (!order) continue;
    const int output = node_.joint.tangent_outputs[k];
    strides[k] = StridesInOrder(node_.outputs[output].layout.sizes, *order);
    sinks.push_back(forward.outputs[output]);
  }
  Code code = {.arrival = arrival};
  const GradientFlow flow(forward, sinks);
  std::vector<bool> wanted;
  wanted.reserve(node_.joint.gradient_inputs.size());
  for (const int input : node_.joint.gradient_inputs) {
    wanted.push_back(sinks.size() == arrival.size() || flow.Reaches(forward.program.inputs()[input]));
    if (wanted.back()) code.gradients.push_back(static_cast<int>(wanted.size()) - 1);
  }
  const absl::StatusOr<graph::Graph> fitted = codegen::FitToTangents(graph_, strides, wanted);
  if (!fitted.ok()) return code;
  PlanRequest request = {
      .device = node_.device, .symbols = forward.symbols, .hints = symbols, .options = node_.options};
  for (int k = 0; k < std::ssize(saved_); ++k) {
    if (saved_[k].is_input && node_.aten->footprint().inputs[saved_[k].index].device != node_.device)
      request.host_inputs.push_back(k);
  }
  code.buffers = OutputTensors(*fitted, node_.device);
  code.plan = CompilePlan(*fitted, request).value_or(nullptr);
  code.is_unchecked = NeedsCheck(request);
  return code;
}

int BackwardPass::kernel_count() const {
  return codes_.empty() || codes_.front().plan == nullptr ? 0 : codes_.front().plan->kernel_count();
}

void BackwardPass::StartProfile() {
  for (const Code& code : codes_) {
    if (code.plan != nullptr) code.plan->StartProfile();
  }
}

std::vector<LaunchTime> BackwardPass::TakeProfile() {
  std::vector<LaunchTime> times;
  for (const Code& code : codes_) {
    if (code.plan != nullptr) std::ranges::move(code.plan->TakeProfile(), std::back_inserter(times));
  }
  return times;
}

}  // namespace dynamo::runtime
