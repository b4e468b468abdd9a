#include "tracer/model/tensors.h"

#include <algorithm>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "bridge/torch/torch.h"
#include "tracer/code.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/instances.h"
#include "tracer/model/numbers.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using Kind = Object::Kind;

// Makes an existing tensor an input of the graph, on first use.
PyObject* StandIn(Tracer& t, Object& tensor) {
  if (tensor.payload) return tensor.payload.get();
  absl::StatusOr<bridge::TensorFacts> facts = bridge::TensorFacts::Of(tensor.real.get());
  absl::StatusOr<Ref> stand_in = facts.ok() ? t.recorder.AddInput(tensor.real.get()) : facts.status();
  if (!stand_in.ok()) {
    return t.Break(Reason::kUnsupportedTensor,
                   absl::StrCat(Describe(t, tensor.self()), ": ", stand_in.status().message()));
  }
  t.guards.ExpectTensor(tensor.source, *std::move(facts));
  t.inputs.push_back(Own(tensor.self()));
  tensor.payload = *std::move(stand_in);
  t.heap.Alias(tensor.payload.get(), tensor);
  return tensor.payload.get();
}

// A tuple, a list or a struct sequence like `sequence`, of `convert` of each item.
Ref MapSequence(Tracer& t, PyObject* sequence, Ref (*convert)(Tracer&, Value)) {
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  std::vector<Ref> items;
  for (PyObject* item : ItemsOf(sequence)) items.push_back(CD_TRY(convert(t, item)));
  Ref tuple = CD_TRY(bridge::NewTuple(items));
  return PyTuple_CheckExact(sequence) ? tuple : bridge::Call(bridge::AsObject(Py_TYPE(sequence)), {tuple.get()});
}

Ref ToTorch(Tracer& t, Value value) {
  Ref forced = CD_TRY(Force(t, value));
  if (Object* tensor = AsObject(forced, Kind::kTensor)) return Own(CD_TRY(StandIn(t, *tensor)));
  if (const Object* object = AsObject(forced, Kind::kInstance)) {
    if (PyType_IsSubtype(object->type(), bridge::TensorType()) != 0 ||
        CD_TRY(Lookup(t, object->type(), CD_NAME("__torch_function__")))) {
      return t.Break(Reason::kUnsupportedTensor, absl::StrCat(Describe(t, forced), " is a ", object->type()->tp_name));
    }
    forced = CD_TRY(Unwrap(t, forced));
  }
  if (IsPlainValue(forced.get())) return forced;
  if (PyTuple_Check(forced.get()) || PyList_Check(forced.get())) return MapSequence(t, forced.get(), ToTorch);
  if (!PySlice_Check(forced.get())) return Concrete(t, forced);
  const auto* slice = reinterpret_cast<PySliceObject*>(forced.get());
  const Ref bounds = CD_TRY(ToTorch(t, CD_TRY(bridge::NewTuple({slice->start, slice->stop, slice->step}))));
  return Ref::Steal(PySlice_New(ItemsOf(bounds)[0], ItemsOf(bounds)[1], ItemsOf(bounds)[2]));
}

Ref FromTorch(Tracer& t, Value result) {
  if (IsPlainValue(result)) return Own(result);
  if (PyTuple_Check(result) || PyList_Check(result)) return MapSequence(t, result, FromTorch);
  if (!IsStandIn(result))
    return t.Break(Reason::kTensorOperation, absl::StrCat("it returns a ", Py_TYPE(result)->tp_name));
  if (Object* known = t.heap.Find(result)) return Own(known->self());
  Ref tensor = t.heap.New(Kind::kTensor, bridge::TensorType());
  AsObject(tensor)->payload = Own(result);
  t.heap.Remember(result, tensor);
  return tensor;
}

std::string_view NameOf(PyObject* function) {
  if (PyCFunction_Check(function)) return reinterpret_cast<PyCFunctionObject*>(function)->m_ml->ml_name;
  const bool is_method = Py_IS_TYPE(function, &PyMethodDescr_Type) || Py_IS_TYPE(function, &PyWrapperDescr_Type);
  return is_method ? PyUnicode_AsUTF8(PyDescr_NAME(function)) : "";
}

// The dtype of a 0-d tensor that gives the same result as a Python number of type `number` beside `tensor`, or null.
Ref EquivalentDtype(PyObject* tensor, const PyTypeObject* number) {
  const Ref dtype = bridge::GetAttr(tensor, "dtype");
  const std::string name = bridge::Str(dtype.get());
  if (name == "torch.float32" || name == "torch.float64" || (name == "torch.int64" && number == &PyLong_Type))
    return dtype;
  const bool promotes = name == "torch.int64" || name == "torch.int32" || name == "torch.bool";
  if (promotes && number == &PyFloat_Type) return bridge::Call(bridge::Import("torch", "get_default_dtype").get());
  // Low-precision kernels take a number and a 0-d tensor alike, at full precision.
  const bool low = name == "torch.float16" || name == "torch.bfloat16";
  const bool has_dimensions = PyObject_IsTrue(bridge::GetAttr(tensor, "shape").get()) > 0;
  return low && has_dimensions ? bridge::Import("torch", "float64") : Ref();
}

// Passes a varying number to elementwise arithmetic as a tensor, so that it is an input of the graph.
Done LiftVaryingOperand(Tracer& t, std::string_view name, Args& args) {
  static const auto* const arithmetic = new absl::flat_hash_set<std::string_view>{
      "add",     "add_",     "__add__",     "__radd__",     "__iadd__", "sub",      "sub_",  "__sub__", "__isub__",
      "rsub",    "mul",      "mul_",        "__mul__",      "__rmul__", "__imul__", "div",   "div_",    "true_divide",
      "__div__", "__idiv__", "__truediv__", "__itruediv__", "lt",       "le",       "gt",    "ge",      "eq",
      "ne",      "__lt__",   "__le__",      "__gt__",       "__ge__",   "__eq__",   "__ne__"};
  if (!args.Are(2) || !IsVarying(t, args[1]) || !arithmetic->contains(name)) return kDone;
  Object* tensor = AsObject(CD_TRY(Force(t, args[0])), Kind::kTensor);
  const Ref dtype = tensor != nullptr ? EquivalentDtype(CD_TRY(StandIn(t, *tensor)), TypeOf(t, args[1])) : Ref();
  if (!dtype) return kDone;
  constexpr PyCFunction kMake = [](PyObject*, PyObject* pair) -> PyObject* {
    static PyObject* const full = bridge::Import("torch", "full").release();
    static PyObject* const names = bridge::NewTuple({CD_NAME("dtype")}).release();
    const Ref shape = bridge::NewTuple({});
    const std::array arguments = {shape.get(), ItemsOf(pair)[0], ItemsOf(pair)[1]};
    return PyObject_Vectorcall(full, arguments.data(), 2, names);
  };
  static PyMethodDef definition = {"number_to_tensor", kMake, METH_VARARGS, nullptr};
  static PyObject* const make = PyCFunction_New(&definition, nullptr);
  if (Ref lifted = Computed(t, make, {args[1], dtype}, "torch.tensor({})")) args.positional[1] = std::move(lifted);
  return kDone;
}

// Whether this is a binary operator of Tensor whose other operand PyTorch will not know.
Maybe<bool> DeclinesOperand(Tracer& t, std::string_view name, const Args& args) {
  if (!args.Are(2) || !absl::StartsWith(name, "__") || absl::EndsWith(name, "item__")) return false;
  PyTypeObject* type = TypeOf(t, args[1]);
  return AsObject(args[1]) != nullptr && !IsImmutable(type) && AllocatingBase(type) == &PyBaseObject_Type &&
         !CD_TRY(Lookup(t, type, CD_NAME("__torch_function__")));
}

}  // namespace

Ref CallTorch(Tracer& t, PyObject* function, Args args) {
  const std::string_view name = NameOf(function);
  if (CD_TRY(DeclinesOperand(t, name, args))) return Own(Py_NotImplemented);
  CD_TRY(LiftVaryingOperand(t, name, args));
  CD_TRY(ConvertArguments(t, args, ToTorch));
  CD_TRY(ConvertKeywords(t, args, ToTorch));
  const Ref keywords = args.keywords.empty() ? Ref() : CD_TRY(KeywordDict(args));
  const Frame& frame = *t.frames.back();
  t.recorder.SetLocation(frame.code->file, frame.code->code.instructions[frame.index].position.line);
  CallResult result = t.recorder.Call(function, CD_TRY(bridge::NewTuple(args.positional)).get(), keywords.get());
  if (result.kind == CallResult::Kind::kReturned) return FromTorch(t, result.value);
  return t.Break(result.kind == CallResult::Kind::kRaises ? Reason::kRaises : Reason::kTensorOperation,
                 std::move(result.reason));
}

Ref ReadTensorField(Tracer& t, Object& tensor, PyObject* descriptor) {
  if (IsRecordable(descriptor)) return CallTorch(t, descriptor, {tensor.self()});
  return t.Break(Reason::kUnknownAttribute, "Tensor." + bridge::Str(PyDescr_NAME(descriptor)));
}

}  // namespace dynamo::tracer
