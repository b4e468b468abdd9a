#include "tracer/recording/stand_in.h"

#include "bridge/torch/cuda.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"
#include "tracer/recording/dispatch_scope.h"
#include "tracer/recording/sym_int.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using bridge::TorchAttr;

PyObject* stand_in_type = nullptr;

PyObject* RefuseOp(PyObject* /*self*/, PyObject* /*args*/) {
  PyErr_SetString(PyExc_RuntimeError, "a tensor that only stands in for another during tracing was used outside it");
  return nullptr;
}

PyObject* StandInType() {
  if (stand_in_type != nullptr) return stand_in_type;
  static PyMethodDef refuse = {"__torch_dispatch__", RefuseOp, METH_VARARGS, nullptr};
  const Ref function = Ref::Steal(PyCFunction_New(&refuse, nullptr));
  if (!function) return nullptr;
  stand_in_type = PyObject_CallFunction(bridge::AsObject(Py_TYPE(bridge::TensorType())), "s(O){sssOsN}", "StandIn",
                                        bridge::TensorType(), "__module__", "cdynamo", "__torch_function__",
                                        TorchAttr("_C._disabled_torch_function_impl"), "__torch_dispatch__",
                                        PyClassMethod_New(function.get()));
  return stand_in_type;
}

// Only an op can give a tensor history, so this has autograd watch one whose result is the stand-in.
Ref NewStandInWithHistory(const graph::aten::Tensor& tensor) {
  const Ref leaf = NewStandIn(tensor, Gradient::kLeaf);
  const DispatchHandler handler([&](PyObject*, PyObject*, PyObject*) { return NewStandIn(tensor); });
  const bool grad_enabled = bridge::GradEnabled();
  bridge::SetGradEnabled(true);
  Ref stand_in = handler.Intercept([&] { return bridge::CallMethod(leaf.get(), "clone"); });
  bridge::SetGradEnabled(grad_enabled);
  return stand_in;
}

}  // namespace

bool IsStandIn(PyObject* object) { return bridge::AsObject(Py_TYPE(object)) == stand_in_type; }

Ref NewStandIn(const graph::aten::Tensor& tensor, Gradient gradient) {
  if (gradient == Gradient::kWithHistory) return NewStandInWithHistory(tensor);
  static PyObject* const make = TorchAttr("Tensor._make_wrapper_subclass");
  static PyObject* const names = bridge::KeywordNames({"dtype", "device", "requires_grad", "storage_size"});
  // The storage claims to be vast, so that any later change of metadata fits. The recorder checks the real bounds.
  static PyObject* const storage_size = PyLong_FromLongLong(int64_t{1} << 60);
  const graph::aten::Layout& layout = tensor.layout;
  return bridge::CallWithKeywords(
      make,
      {StandInType(), NewSymIntTuple(layout.sizes).get(), NewSymIntTuple(layout.strides).get(),
       NewSymInt(layout.offset).get(), bridge::DtypeOf(static_cast<int>(tensor.dtype)),
       bridge::DeviceObject(tensor.device), bridge::PyBoolean(gradient == Gradient::kLeaf), storage_size},
      names);
}

bool Restride(PyObject* stand_in, const graph::aten::Layout& layout) {
  const bridge::ScopedGuard plain_kernels(TorchAttr("_C._DisableTorchDispatch"));
  return static_cast<bool>(bridge::CallMethod(
      stand_in, "as_strided_",
      {NewSymIntTuple(layout.sizes).get(), NewSymIntTuple(layout.strides).get(), NewSymInt(layout.offset).get()}));
}

}  // namespace dynamo::tracer
