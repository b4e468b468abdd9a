// The attributes of a tensor that are written in C, and its place in autograd's graph.
#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "tracer/model/fields.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

std::string_view NameOf(PyObject* descriptor) { return PyUnicode_AsUTF8(PyDescr_NAME(descriptor)); }

Failure Unknown(Tracer& t, PyObject* descriptor) {
  return t.Break(Reason::kUnknownAttribute, absl::StrCat("Tensor.", NameOf(descriptor)));
}

// An attribute that is not among an existing tensor's facts, which the guards read again on each call.
Ref ReadOutside(Tracer& t, const Object& tensor, PyObject* getter, std::string_view pattern) {
  const Ref real = CD_TRY(bridge::Call(getter, {tensor.real.get()}));
  const guards::SourceId source = t.guards.Call(getter, {tensor.source}, pattern);
  t.guards.ExpectPresent(source, true);
  return Lazy(t, real.get(), source);
}

// Reading the gradient of any other tensor than a leaf warns, so the guards must not try.
PyObject* GradientOfLeaf(PyObject* /*self*/, PyObject* tensor) {
  const bool is_leaf = bridge::IsTrue(bridge::GetAttr(tensor, "is_leaf"));
  return is_leaf ? PyObject_GetAttr(tensor, CD_NAME("grad")) : Py_NewRef(Py_None);
}

Ref ReadGradient(Tracer& t, Object& tensor, PyObject* descriptor) {
  if (!CD_TRY(IsLeaf(t, tensor))) return Unknown(t, descriptor);
  PyObject* getter = CFunction<"gradient_of_leaf", GradientOfLeaf, METH_O>();
  return tensor.existed() ? ReadOutside(t, tensor, getter, "{}.grad") : None();
}

// Holds back only a store that PyTorch is sure to accept.
Done WriteGradient(Tracer& t, Object& tensor, PyObject* descriptor, Value value) {
  if (tensor.maker) return Unknown(t, descriptor);
  if (value != nullptr && !IsNone(t, value)) {
    Object* gradient = CD_TRY(AsTensor(t, value));
    if (gradient == nullptr || CD_TRY(Is(t, value, tensor.self()))) return Unknown(t, descriptor);
    const graph::aten::Tensor given = t.recorder.TensorOf(CD_TRY(StandIn(t, *gradient)));
    const graph::aten::Tensor& wanted = t.recorder.TensorOf(CD_TRY(StandIn(t, tensor)));
    if (given.dtype != wanted.dtype || given.layout.sizes != wanted.layout.sizes) return Unknown(t, descriptor);
  }
  InitField(tensor, descriptor, value != nullptr ? Own(value) : None());
  return kDone;
}

Maybe<bool> HasSameElements(Tracer& t, Object& tensor, Value value) {
  Object* other = CD_TRY(AsTensor(t, value));
  if (other == nullptr) return false;
  const graph::aten::Tensor a = t.recorder.TensorOf(CD_TRY(StandIn(t, tensor)));
  const graph::aten::Tensor& b = t.recorder.TensorOf(CD_TRY(StandIn(t, *other)));
  return a.storage == b.storage && a.dtype == b.dtype && a.layout == b.layout;
}

PyObject* RequireGradient(PyObject* /*self*/, PyObject* tensor) {
  return bridge::NewTuple({bridge::CallMethod(tensor, "requires_grad_").get()}).release();
}

}  // namespace

Maybe<bool> RequiresGrad(Tracer& t, Object& tensor) {
  return bridge::IsTrue(bridge::GetAttr(CD_TRY(StandIn(t, tensor)), "requires_grad"));
}

Maybe<bool> IsLeaf(Tracer& t, Object& tensor) {
  PyObject* stand_in = CD_TRY(StandIn(t, tensor));
  if (tensor.existed() && bridge::IsTrue(bridge::GetAttr(tensor.real.get(), "requires_grad"))) {
    CD_TRY(Force(t, CD_TRY(ReadOutside(t, tensor, bridge::TorchAttr("Tensor.is_leaf.__get__"), "{}.is_leaf"))));
  }
  return bridge::IsTrue(bridge::GetAttr(stand_in, "is_leaf"));
}

Done SetRequiresGrad(Tracer& t, Object& tensor, bool wanted) {
  if (CD_TRY(RequiresGrad(t, tensor)) == wanted && (wanted || CD_TRY(IsLeaf(t, tensor)))) return kDone;
  PyObject* stand_in = tensor.payload.get();
  const bool is_floating = bridge::IsTrue(bridge::CallMethod(stand_in, "is_floating_point"));
  // A failed run could not take the change back from a tensor that outlives it.
  if (!wanted || !is_floating || tensor.existed() || t.recorder.IsInference(stand_in)) {
    return t.Break(Reason::kTensorOperation, "it changes `requires_grad`");
  }
  PyObject* require = CFunction<"require_gradient", RequireGradient, METH_O>();
  const auto results = t.recorder.RecordAutograd(require, {stand_in}, {Gradient::kLeaf});
  if (!results.ok()) return Refuse(t, results.status());
  Rebind(t, tensor, results->front());
  return kDone;
}

Ref ReadTensorField(Tracer& t, Object& tensor, PyObject* descriptor) {
  if (IsRecordable(descriptor)) return CallTorch(t, descriptor, {tensor.self()});
  const std::string_view name = NameOf(descriptor);
  if (name == "grad") return ReadGradient(t, tensor, descriptor);
  if (name == "is_leaf") return Bool(CD_TRY(IsLeaf(t, tensor)));
  return name == "grad_fn" && CD_TRY(IsLeaf(t, tensor)) ? None() : Unknown(t, descriptor);
}

Done WriteTensorField(Tracer& t, Object& tensor, PyObject* descriptor, Value value) {
  const std::string_view name = NameOf(descriptor);
  if (name == "grad") return WriteGradient(t, tensor, descriptor, value);
  if (name == "data" && value != nullptr && CD_TRY(HasSameElements(t, tensor, value))) return kDone;  // `p.data -= x`
  if (name == "requires_grad" && value != nullptr && TypeOf(t, value) == &PyBool_Type && CD_TRY(IsLeaf(t, tensor))) {
    return SetRequiresGrad(t, tensor, CD_TRY(Force(t, value)).get() == Py_True);
  }
  return Unknown(t, descriptor);
}

}  // namespace dynamo::tracer
