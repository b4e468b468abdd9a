#include "tracer/model/tensors.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "bridge/python/c_function.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"
#include "tracer/code.h"
#include "tracer/model/attributes.h"
#include "tracer/model/break_flag.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/dynamic_inputs.h"
#include "tracer/model/instances.h"
#include "tracer/model/library_types.h"
#include "tracer/model/measured.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/shapes.h"
#include "tracer/model/sizes.h"
#include "tracer/model/torch_function.h"
#include "tracer/model/values.h"
#include "tracer/model/varying_operands.h"
#include "tracer/recording/arguments.h"
#include "tracer/recording/recorder.h"
#include "tracer/recording/sym_int.h"

namespace dynamo::tracer {
namespace {

using Kind = Object::Kind;

// A tuple, a list or a struct sequence like `sequence`, of `convert` of each item.
Ref MapSequence(Tracer& t, PyObject* sequence, Ref (*convert)(Tracer&, Value)) {
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  std::vector<Ref> items;
  for (PyObject* item : ItemsOf(sequence)) items.push_back(CD_TRY(convert(t, item)));
  Ref tuple = CD_TRY(bridge::NewTuple(items));
  return PyTuple_CheckExact(sequence) ? tuple : bridge::Call(bridge::AsObject(Py_TYPE(sequence)), {tuple.get()});
}

bool IsNumpyNumber(const Object& object) {
  const std::string_view name = object.type()->tp_name;
  return object.existed() && IsImmutable(object.type()) &&
         (name.starts_with("numpy.int") || name.starts_with("numpy.uint") || name.starts_with("numpy.float"));
}

Ref ToTorch(Tracer& t, Value value) {
  if (const auto size = IsVarying(t, value) ? CD_TRY(AsSize(t, value)) : std::nullopt) return NewSymInt(*size);
  Ref forced = PySlice_Check(value) ? Own(value) : CD_TRY(Force(t, value));  // Forcing a slice would pin its bounds.
  if (Object* tensor = AsObject(forced, Kind::kTensor)) return Own(CD_TRY(StandIn(t, *tensor)));
  if (const Object* object = AsObject(forced, Kind::kInstance)) {
    if (PyType_IsSubtype(object->type(), bridge::TensorType()) != 0 ||
        CD_TRY(Lookup(t, object->type(), CD_NAME("__torch_function__")))) {
      return t.Break(Reason::kUnsupportedTensor, absl::StrCat(Describe(t, forced), " is a ", object->type()->tp_name));
    }
    if (IsNumpyNumber(*object)) {
      PyObject* item = bridge::LookupInType(object->type(), CD_NAME("item"));
      CD_TRY(Force(t, CD_TRY(Computed(t, item, {forced}, "{}.item()"))));
      return object->real;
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
  if (Py_IS_TYPE(result, Types().size) && HasSymInt(result)) {
    return NewShape(t, ItemsOf(CD_TRY(FromTorch(t, CD_TRY(bridge::NewTuple(ItemsOf(result)))))));
  }
  if (IsPlainValue(result)) return Own(result);
  if (const std::optional<graph::Size> size = SizeInSymInt(result)) return SizeValue(t, *size);
  if (Ref decided = DecidedValue(result)) return decided;
  if (PyTuple_Check(result) || PyList_Check(result)) return MapSequence(t, result, FromTorch);
  if (!IsStandIn(result))
    return t.Break(Reason::kTensorOperation, absl::StrCat("it returns a ", Py_TYPE(result)->tp_name));
  return TensorFor(t, result);
}

std::string_view NameOf(PyObject* function) {
  if (PyCFunction_Check(function)) return reinterpret_cast<PyCFunctionObject*>(function)->m_ml->ml_name;
  const bool is_method = Py_IS_TYPE(function, &PyMethodDescr_Type) || Py_IS_TYPE(function, &PyWrapperDescr_Type);
  return is_method ? PyUnicode_AsUTF8(PyDescr_NAME(function)) : "";
}

// An inference tensor on the memory of `tensor`.
PyObject* ToInferenceTensor(PyObject* /*self*/, PyObject* tensor) {
  const bridge::ScopedGuard inference(bridge::TorchAttr("_C._InferenceMode"), {Py_True});
  const Ref empty = bridge::CallMethod(tensor, "new_empty", {bridge::NewInt(0).get()});
  return bridge::CallMethod(empty.get(), "set_", {tensor}).release();
}

// Turns an object that is no sequence and has an `__index__` into its number.
Ref ResolveIndex(Tracer& t, Value index) {
  PyTypeObject* type = TypeOf(t, index);
  if (IsImmutable(type) || CD_TRY(Lookup(t, type, CD_NAME("__getitem__")))) return Own(index);
  return CD_TRY(Lookup(t, type, CD_NAME("__index__"))) ? Index(t, index) : Own(index);
}

// Takes a factory's `requires_grad=True` out of its arguments, and says whether it was there.
Maybe<bool> TakeRequiresGrad(Tracer& t, Args& args) {
  const auto found =
      std::ranges::find(args.keywords, CD_NAME("requires_grad"), [](const auto& one) { return one.name.get(); });
  if (found == args.keywords.end() || CD_TRY(Force(t, found->value)).get() != Py_True) return false;
  found->value = Bool(false);
  return true;
}

// Whether this is a binary operator of Tensor whose other operand PyTorch will not know.
Maybe<bool> DeclinesOperand(Tracer& t, std::string_view name, const Args& args) {
  if (!args.Are(2) || !absl::StartsWith(name, "__") || absl::EndsWith(name, "item__")) return false;
  PyTypeObject* type = TypeOf(t, args[1]);
  return AsObject(args[1]) != nullptr && !IsImmutable(type) && AllocatingBase(type) == &PyBaseObject_Type &&
         !CD_TRY(Lookup(t, type, CD_NAME("__torch_function__")));
}

// Has the next attempt keep every size in an argument of a torch function constant.
void AvoidSymbols(Tracer& t, PyObject* argument) {
  if (const std::optional<graph::Size> size = SizeInSymInt(argument)) LearnToAvoid(t, *size);
  if (PyTuple_Check(argument) || PyList_Check(argument)) {
    for (PyObject* item : ItemsOf(argument)) AvoidSymbols(t, item);
  } else if (PySlice_Check(argument)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(argument);
    for (PyObject* bound : {slice->start, slice->stop, slice->step}) AvoidSymbols(t, bound);
  } else if (IsStandIn(argument)) {
    const graph::aten::Layout& layout = t.recorder.TensorOf(argument).layout;
    for (const graph::Size size : layout.sizes) LearnToAvoid(t, size);
    for (const graph::Size stride : layout.strides) LearnToAvoid(t, stride);
    LearnToAvoid(t, layout.offset);
  }
}

}  // namespace

Ref CallTorch(Tracer& t, PyObject* function, Args args) {
  const std::string_view name = NameOf(function);
  if (Ref result = CD_TRY(CallOverride(t, function, name, args))) return result;
  if (Object* tensor = name == "__len__" && args.Are(1) ? CD_TRY(AsTensor(t, args[0])) : nullptr) {
    const graph::Sizes sizes = t.recorder.TensorOf(CD_TRY(StandIn(t, *tensor))).layout.sizes;
    if (!sizes.empty()) return SizeValue(t, sizes[0]);
  }
  if (CD_TRY(DeclinesOperand(t, name, args))) return Own(Py_NotImplemented);
  if (CD_TRY(TakeRequiresGrad(t, args))) {
    Ref made = CD_TRY(CallTorch(t, function, std::move(args)));
    Object* leaf = CD_TRY(AsTensor(t, made));
    if (leaf == nullptr) return BadCall(t);
    CD_TRY(SetRequiresGrad(t, *leaf, true));
    return made;
  }
  if (const Ref fill = TakeVaryingFill(t, name, args)) {
    return CallTensorMethod(t, "fill_", {CD_TRY(CallTorch(t, function, std::move(args))), fill});
  }
  if (Ref row = name == "__getitem__" ? CD_TRY(RowAtVaryingIndex(t, function, args)) : Ref()) return row;
  if (absl::EndsWith(name, "item__") && args.size() >= 2) args.positional[1] = CD_TRY(ResolveIndex(t, args[1]));
  CD_TRY(LiftVaryingOperands(t, function, name, args));
  CD_TRY(ConvertArguments(t, args, ToTorch));
  CD_TRY(ConvertKeywords(t, args, ToTorch));
  const Ref keywords = args.keywords.empty() ? Ref() : CD_TRY(KeywordDict(args));
  const auto users =
      std::find_if(t.frames.rbegin(), t.frames.rend(), [](const Frame* each) { return IsUserFile(each->code->file); });
  const Frame& frame = users != t.frames.rend() ? **users : *t.frames.back();
  t.recorder.SetLocation(frame.code->file, frame.code->code.instructions[frame.index].position.line);
  CallResult result = t.recorder.Call(function, CD_TRY(bridge::NewTuple(args.positional)).get(), keywords.get());
  if (Py_MakePendingCalls() < 0) return t.Interrupt();  // Such as a Ctrl-C that arrived inside the recorder.
  if (result.irreversible && !AvoidsBreaks(t)) {
    return t.Break(Reason::kTensorOperation,
                   "it is a custom op that writes to a tensor, or follows a differentiated write to an input, which a "
                   "failure could not undo");
  }
  if (result.kind == CallResult::Kind::kReturned) {
    CD_TRY(AdoptMeasuredSymbols(t));
    return FromTorch(t, result.value);
  }
  if (result.may_need_constant_sizes) {
    for (const Ref& argument : args.positional) AvoidSymbols(t, argument.get());
    for (const Args::Keyword& keyword : args.keywords) AvoidSymbols(t, keyword.value.get());
  }
  return Refuse(t, {result.kind == CallResult::Kind::kRaises ? absl::StatusCode::kInvalidArgument
                                                             : absl::StatusCode::kUnimplemented,
                    result.reason});
}

Ref CallTensorMethod(Tracer& t, const char* name, Args args) {
  return CallTorch(t, bridge::TorchAttr(absl::StrCat("_C.TensorBase.", name)), std::move(args));
}

Maybe<Object*> AsTensor(Tracer& t, Value value) {
  if (PyType_IsSubtype(TypeOf(t, value), bridge::TensorType()) == 0) return static_cast<Object*>(nullptr);
  const Ref forced = CD_TRY(Force(t, value));
  if (Object* tensor = AsObject(forced, Kind::kTensor)) return tensor;
  return t.Break(Reason::kUnsupportedTensor, absl::StrCat(Describe(t, forced), " is a ", TypeOf(t, forced)->tp_name));
}

PyObject* StandIn(Tracer& t, Object& tensor) {
  if (tensor.payload) return tensor.payload.get();
  absl::StatusOr<bridge::TensorFacts> facts = bridge::TensorFacts::Of(tensor.real.get());
  const std::optional<graph::aten::Layout> symbolic =
      facts.ok() ? CD_TRY(ChooseSymbolicLayout(t, tensor, *facts)) : std::nullopt;
  absl::StatusOr<Ref> stand_in =
      facts.ok() ? t.recorder.AddInput(tensor.real.get(), symbolic ? &*symbolic : nullptr) : facts.status();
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

Ref TensorFor(Tracer& t, Value stand_in, PyTypeObject* type) {
  if (Object* known = t.heap.Find(stand_in)) return Own(known->self());
  const auto make = [&] {
    Ref made = t.heap.New(Kind::kTensor, type != nullptr ? type : bridge::TensorType());
    AsObject(made)->payload = Own(stand_in);
    return made;
  };
  Ref tensor = make();
  t.heap.Remember(stand_in, tensor);
  // The graph knows only its caller's inference mode, and otherwise gives an ordinary tensor.
  if (t.recorder.IsInference(stand_in) && !bridge::Modes::Current().inference()) {
    AsObject(tensor)->maker = Own(bridge::CFunction<"to_inference_tensor", ToInferenceTensor, METH_O>());
    AsObject(tensor)->parts = {make()};
  }
  return tensor;
}

void Rebind(Tracer& t, Object& tensor, Ref stand_in) {
  tensor.payload = std::move(stand_in);
  t.heap.Alias(tensor.payload.get(), tensor);
}

Failure Refuse(Tracer& t, const absl::Status& status) {
  const bool rejected = absl::IsInvalidArgument(status) && !t.stopped();
  t.Break(rejected ? Reason::kRaises : Reason::kTensorOperation, std::string(status.message()));
  if (rejected && t.report) t.report->rejected_by_op = true;
  return {};
}

}  // namespace dynamo::tracer
