#include "runtime/backends/split_graph.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "bridge/torch/python_api.h"
#include "bridge/torch/tensors.h"
#include "graph/size_context.h"
#include "runtime/backends/aten_graph.h"
#include "tracer/recording/excerpt.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using graph::aten::TensorId;

// Each has its calls, and as outputs what they make that is needed later.
std::vector<Stretch> Parts(const tracer::Recording& recording, std::span<const int> cuts) {
  std::vector<Stretch> parts(cuts.size() + 1);
  std::vector<Stretch*> makers(recording.program.num_tensors());
  const auto use = [&](TensorId id, const Stretch* user) {
    Stretch* maker = makers[id.index];
    if (maker != nullptr && maker != user && std::ranges::count(maker->outputs, id) == 0) maker->outputs.push_back(id);
  };
  for (const int position : NeededCalls(recording)) {
    Stretch& part = parts[std::ranges::upper_bound(cuts, position) - cuts.begin()];
    part.calls.push_back(position);
    const graph::aten::Call& call = recording.program.calls()[position];
    const tracer::TensorIds operands = tracer::Operands(call);
    for (const TensorId id : operands) use(id, &part);
    for (const TensorId id : call.results) {
      if (std::ranges::count(operands, id) == 0) makers[id.index] = &part;
    }
  }
  for (const TensorId id : recording.outputs) use(id, nullptr);
  std::erase_if(parts, [](const Stretch& part) { return part.calls.empty(); });
  return parts;
}

Ref ExampleOf(const AtenGraph& whole, TensorId id, PyObject* const* passed) {
  const tracer::Recording& recording = whole.recording();
  const int input = tracer::InputBehind(recording.program, id);
  if (input >= 0 && recording.program.inputs()[input] == id)
    return Ref::Borrow(whole.footprint().inputs[input].Tensor(passed));
  const graph::aten::Tensor& tensor = recording.program.tensor(id);
  const Ref empty =
      bridge::NewTensor(static_cast<int>(tensor.dtype), tracer::Constants(tensor.layout.sizes, recording.hints),
                        tracer::Constants(tensor.layout.strides, recording.hints), tensor.device);
  Ref zeros = bridge::CallMethod(empty.get(), "zero_");
  if (!recording.requires_grad[id.index]) return zeros;
  // A leaf could not be written to.
  return bridge::CallMethod(bridge::CallMethod(zeros.get(), "requires_grad_").get(), "clone");
}

class SplitGraph final : public CompiledGraph {
 public:
  SplitGraph(std::unique_ptr<AtenGraph> whole, std::vector<Stretch> parts)
      : whole_(std::move(whole)), parts_(whole_->recording(), std::move(parts)) {}

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    return whole_->RunWith(parts_, inputs, outputs);
  }
  GraphSummary Summary() const override { return {}; }

 private:
  const std::unique_ptr<AtenGraph> whole_;
  const Interpreter parts_;
};

}  // namespace

std::unique_ptr<CompiledGraph> CompileSplit(tracer::Recording recording, std::span<const int> cuts,
                                            std::span<PyObject* const> examples, GraphCompiler compile) {
  const auto is_special = [](const tracer::PythonCall& call) {
    return call.compound != nullptr || call.measurement || call.op->is_custom || call.op->changes_metadata;
  };
  if (cuts.empty() || std::ranges::any_of(recording.calls, is_special)) return compile(std::move(recording), examples);
  auto whole = std::make_unique<AtenGraph>(std::move(recording), "");
  const tracer::Recording& all = whole->recording();
  std::vector<Stretch> parts = Parts(all, cuts);
  for (Stretch& part : parts) {
    absl::StatusOr<tracer::Region> region = [&] {
      graph::SizeContext sizes(all.symbols, all.hints);
      const graph::SizeContext::Scope scope(&sizes);
      return tracer::Excerpt(all, part.calls, part.outputs, all.requires_grad);
    }();
    if (!region.ok()) continue;
    region->recording.needs_gradients = true;
    part.inputs = region->sources;
    std::vector<Ref> owned;
    std::vector<PyObject*> given;
    for (const TensorId id : part.inputs) {
      given.push_back(owned.emplace_back(ExampleOf(*whole, id, examples.data())).get());
      if (given.back() == nullptr) return nullptr;
    }
    std::ranges::copy(examples.subspan(all.used_inputs.size()), std::back_inserter(given));
    part.graph = compile(std::move(region->recording), given);
    if (part.graph == nullptr) return nullptr;
  }
  return std::make_unique<SplitGraph>(std::move(whole), std::move(parts));
}

}  // namespace dynamo::runtime
