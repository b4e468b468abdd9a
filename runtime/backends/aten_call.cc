#include "runtime/backends/aten_call.h"

#include <algorithm>

#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/tensors.h"
#include "graph/size_context.h"
#include "runtime/backends/journal.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

bool HasSameAddressing(const bridge::TensorFacts& found, const graph::aten::Layout& expected) {
  if (expected.elements() == 0) return true;
  for (int d = 0; d < expected.rank(); ++d) {
    if (expected.sizes[d] != 1 && expected.strides[d] != found.strides()[d]) return false;
  }
  return true;
}

Ref NewTensorLike(const graph::aten::Tensor& tensor) {
  return bridge::NewTensor(static_cast<int>(tensor.dtype), tracer::Constants(tensor.layout.sizes),
                           tracer::Constants(tensor.layout.strides));
}

}  // namespace

ReplayScope::ReplayScope() : grad_enabled_(bridge::GradEnabled()), autocast_(bridge::AutocastEnabled()) {
  if (autocast_) bridge::SetAutocastEnabled(false);
}

ReplayScope::~ReplayScope() {
  bridge::SetGradEnabled(grad_enabled_);
  if (autocast_) bridge::SetAutocastEnabled(true);
}

Ref MakeCall(const tracer::Recording& recording, int position, std::span<const int64_t> symbols,
             absl::FunctionRef<PyObject*(graph::aten::TensorId)> tensor) {
  const graph::aten::Call& call = recording.program.calls()[position];
  const tracer::PythonCall& python = recording.calls[position];
  const tracer::PythonArguments arguments = tracer::BuildArguments(
      call, python, tensor, [symbols](graph::Size size) { return bridge::NewInt(Evaluate(size, symbols)); });
  if (!arguments.args) return {};
  bridge::SetGradEnabled(call.grad_enabled);
  if (python.op->is_custom) return Journal::Call(*python.op, arguments.args.get(), arguments.kwargs.get());
  return Ref::Steal(PyObject_Call(python.op->function.get(), arguments.args.get(), arguments.kwargs.get()));
}

Ref CheckedResult(const tracer::Recording& recording, int position, std::span<const int64_t> symbols, int index,
                  PyObject* returned, OnWrongStrides policy) {
  const graph::aten::Call& call = recording.program.calls()[position];
  graph::aten::Tensor expected = recording.program.tensor(call.results[index]);
  for (graph::Size& size : expected.layout.sizes) size = Evaluate(size, symbols);
  for (graph::Size& stride : expected.layout.strides) stride = Evaluate(stride, symbols);
  PyObject* result = tracer::ResultAt(returned, recording.calls[position].result_paths[index]);
  const absl::StatusOr<bridge::TensorFacts> found = bridge::TensorFacts::Of(result != nullptr ? result : Py_None);
  if (found.ok() && found->dtype() == bridge::DtypeOf(static_cast<int>(expected.dtype)) &&
      std::ranges::equal(found->sizes(), tracer::Constants(expected.layout.sizes))) {
    if (HasSameAddressing(*found, expected.layout)) return Ref::Borrow(result);
    if (policy == OnWrongStrides::kCopy) return bridge::CallMethod(NewTensorLike(expected).get(), "copy_", {result});
  }
  PyErr_Format(PyExc_RuntimeError, "%s returned %s where its fake implementation gave %s%s with strides %s",
               call.name.c_str(), found.ok() ? found->ToString().c_str() : "no dense CPU tensor",
               std::string(graph::Name(expected.dtype)).c_str(), graph::ToString(expected.layout.sizes).c_str(),
               graph::ToString(expected.layout.strides).c_str());
  return {};
}

}  // namespace dynamo::runtime
