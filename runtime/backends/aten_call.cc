#include "runtime/backends/aten_call.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/tensors.h"
#include "graph/size_context.h"
#include "runtime/backends/journal.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

bool HasSameAddressing(const bridge::TensorFacts& found, const bridge::Integers& strides) {
  if (std::ranges::count(found.sizes(), 0) > 0) return true;
  for (size_t d = 0; d < strides.size(); ++d) {
    if (found.sizes()[d] != 1 && strides[d] != found.strides()[d]) return false;
  }
  return true;
}

}  // namespace

ReplayScope::ReplayScope() : grad_enabled_(bridge::GradEnabled()) {}

ReplayScope::~ReplayScope() { bridge::SetGradEnabled(grad_enabled_); }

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

Ref LaidOutAs(PyObject* tensor, const graph::aten::Tensor& expected, std::span<const int64_t> symbols,
              OnWrongStrides policy, const char* subject, const char* source_of_expectation) {
  const bridge::Integers sizes = tracer::Constants(expected.layout.sizes, symbols);
  const bridge::Integers strides = tracer::Constants(expected.layout.strides, symbols);
  const int scalar_type = static_cast<int>(expected.dtype);
  const absl::StatusOr<bridge::TensorFacts> found = bridge::TensorFacts::Of(tensor);
  if (found.ok() && found->device() == expected.device && found->dtype() == bridge::DtypeOf(scalar_type) &&
      std::ranges::equal(found->sizes(), sizes)) {
    if (HasSameAddressing(*found, strides)) return Ref::Borrow(tensor);
    if (policy == OnWrongStrides::kCopy) {
      return bridge::CallMethod(bridge::NewTensor(scalar_type, sizes, strides, expected.device).get(), "copy_",
                                {tensor});
    }
  }
  const std::string message = absl::StrCat(
      subject, " ", found.ok() ? found->ToString() : "no dense tensor", " where ", source_of_expectation, " ",
      graph::Name(expected.dtype), "[", absl::StrJoin(sizes, ", "), "] with strides [", absl::StrJoin(strides, ", "),
      "]", expected.device != bridge::kCpu ? " on " + bridge::DeviceName(expected.device) : "");
  PyErr_SetString(PyExc_RuntimeError, message.c_str());
  return {};
}

Ref CheckedResult(const tracer::Recording& recording, int position, std::span<const int64_t> symbols, int index,
                  PyObject* returned, OnWrongStrides policy) {
  const graph::aten::Call& call = recording.program.calls()[position];
  PyObject* result = tracer::ResultAt(returned, recording.calls[position].result_paths[index]);
  return LaidOutAs(result != nullptr ? result : Py_None, recording.program.tensor(call.results[index]), symbols, policy,
                   absl::StrCat(call.name, " returned").c_str(), "its fake implementation gave");
}

}  // namespace dynamo::runtime
