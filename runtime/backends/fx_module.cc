#include "runtime/backends/fx_module.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "runtime/backends/interpreter.h"

namespace dynamo::runtime {
namespace {

using bridge::CallMethod;
using bridge::NewString;
using bridge::NewTuple;
using bridge::Ref;
using graph::aten::TensorId;

// Methods return false or null with the Python error set.
class FxBuilder {
 public:
  explicit FxBuilder(const tracer::Recording& recording)
      : recording_(recording), nodes_(recording.program.num_tensors()), grad_enabled_(recording.grad_enabled) {}

  Ref Build(absl::Span<const TensorId> outputs) {
    if (!graph_ || !constants_ || !AddInputs()) return {};
    for (const int position : NeededCalls(recording_)) {
      if (!SetGradMode(recording_.program.calls()[position].grad_enabled) || !AddCall(position)) return {};
    }
    std::vector<Ref> results;
    for (const TensorId id : outputs) results.push_back(nodes_[id.index]);
    if (!SetGradMode(recording_.grad_enabled) ||
        !CallMethod(graph_.get(), "output", {NewTuple(std::span<const Ref>(results)).get()})) {
      return {};
    }
    return bridge::Call(bridge::Import("torch.fx", "GraphModule").get(), {constants_.get(), graph_.get()});
  }

 private:
  // FX wants all placeholders first.
  bool AddInputs() {
    for (const bool constants : {false, true}) {
      for (int count = 0, i = 0; i < std::ssize(recording_.inputs); ++i) {
        const Ref& constant = recording_.inputs[i].constant;
        if (static_cast<bool>(constant) != constants) continue;
        const Ref name = NewString(absl::StrCat(constants ? "constant" : "arg", count++));
        Ref& node = nodes_[recording_.program.inputs()[i].index];
        node = CallMethod(graph_.get(), constants ? "get_attr" : "placeholder", {name.get()});
        if (!node || (constants && PyDict_SetItem(constants_.get(), name.get(), constant.get()) < 0)) return false;
      }
    }
    return true;
  }

  Ref AddNode(PyObject* function, const Ref& args, PyObject* kwargs = Py_None) {
    return CallMethod(graph_.get(), "call_function", {function, args.get(), kwargs});
  }

  bool SetGradMode(bool enabled) {
    if (enabled == grad_enabled_) return true;
    grad_enabled_ = enabled;
    return static_cast<bool>(
        AddNode(bridge::TorchAttr("_C._set_grad_enabled"), NewTuple({bridge::PyBoolean(enabled)})));
  }

  bool AddCall(int position) {
    const graph::aten::Call& call = recording_.program.calls()[position];
    const tracer::PythonCall& python = recording_.calls[position];
    const auto [args, kwargs] =
        tracer::BuildArguments(call, python, [&](TensorId id) { return nodes_[id.index].get(); });
    const Ref node = AddNode(python.op->overload.get(), args, kwargs ? kwargs.get() : Py_None);
    if (!node || !SetStackTrace(node, python.location)) return false;
    for (size_t k = 0; k < call.results.size(); ++k) {
      Ref result = node;
      for (const int index : python.result_paths[k]) {
        result = AddNode(getitem_.get(), NewTuple({result.get(), bridge::NewInt(index).get()}));
      }
      if (!result) return false;
      nodes_[call.results[k].index] = result;
    }
    return true;
  }

  bool SetStackTrace(const Ref& node, int location) {
    if (location < 0) return true;
    const auto& [file, line] = recording_.locations[location];
    const Ref text = NewString(absl::StrCat("  File \"", file, "\", line ", line, "\n"));
    return text && PyObject_SetAttrString(node.get(), "stack_trace", text.get()) == 0;
  }

  const tracer::Recording& recording_;
  const Ref getitem_ = bridge::Import("operator", "getitem");
  const Ref constants_ = Ref::Steal(PyDict_New());
  const Ref graph_ = bridge::Call(bridge::Import("torch.fx", "Graph").get());
  std::vector<Ref> nodes_;  // By TensorId.
  bool grad_enabled_;
};

}  // namespace

Ref BuildFxModule(const tracer::Recording& recording, absl::Span<const TensorId> outputs) {
  return FxBuilder(recording).Build(outputs);
}

}  // namespace dynamo::runtime
