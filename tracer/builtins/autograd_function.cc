// `torch.autograd.Function.apply`.
//
// The user's `forward` is traced like any function, with gradients off. If they are needed, one more call follows in
// the graph. It applies a stand-in Function whose `forward` hands over the finished outputs and fills in the `ctx`, and
// whose backward node is of the user's own class. So the user's `backward` really runs, as it does in eager.
#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "bridge/python/c_function.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "tracer/builtins/torch.h"
#include "tracer/directives.h"
#include "tracer/model/attributes.h"
#include "tracer/model/break_flag.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using bridge::TorchAttr;

// A *pattern* is real data, in tuples, lists and dicts, with an Ellipsis in place of each tensor. A slice stands for
// the very object that is its `stop`.
Ref FillPattern(PyObject* pattern, PyObject* const*& tensors) {
  if (pattern == Py_Ellipsis) return Own(*tensors++);
  if (PySlice_Check(pattern)) return Own(reinterpret_cast<PySliceObject*>(pattern)->stop);
  if (PyDict_CheckExact(pattern)) {
    const Ref items = CD_TRY(FillPattern(CD_TRY(Ref::Steal(PyDict_Items(pattern))).get(), tensors));
    return bridge::Call(bridge::AsObject(&PyDict_Type), {items.get()});
  }
  if (!PyTuple_CheckExact(pattern) && !PyList_CheckExact(pattern)) return Own(pattern);
  std::vector<Ref> items;
  for (PyObject* item : ItemsOf(pattern)) items.push_back(FillPattern(item, tensors));
  Ref tuple = CD_TRY(bridge::NewTuple(items));
  return PyList_Check(pattern) ? Ref::Steal(PySequence_List(tuple.get())) : tuple;
}

Ref PatternOf(Tracer& t, Value value, std::vector<PyObject*>& stand_ins) {
  if (Object* tensor = CD_TRY(AsTensor(t, value))) {
    stand_ins.push_back(CD_TRY(StandIn(t, *tensor)));
    return Own(Py_Ellipsis);
  }
  Ref forced = CD_TRY(Force(t, value));
  if (IsPlainValue(forced.get()) && forced.get() != Py_Ellipsis) return forced;
  if (PyObject* real = RealConstant(forced); real != nullptr && AsObject(forced)->existed()) return Own(real);
  // The graph holds on to it, and another object needs another graph, so a break is better where it is allowed.
  if (const Object* object = AsObject(forced, Object::Kind::kInstance);
      object != nullptr && object->existed() && AvoidsBreaks(t)) {
    t.guards.ExpectIs(object->source, object->real.get());
    return Ref::Steal(PySlice_New(nullptr, object->real.get(), nullptr));
  }
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  if (PyDict_CheckExact(forced.get()) && IsPlainKey(CD_TRY(guards::KeysOf(forced.get())).get())) {
    const Ref items = CD_TRY(PatternOf(t, CD_TRY(Ref::Steal(PyDict_Items(forced.get()))), stand_ins));
    return bridge::Call(bridge::AsObject(&PyDict_Type), {items.get()});
  }
  if (!PyTuple_CheckExact(forced.get()) && !PyList_CheckExact(forced.get())) {
    return t.Break(Reason::kUnsupportedConstruct, absl::StrCat("a `ctx` that keeps ", Describe(t, forced)));
  }
  std::vector<Ref> items;
  for (PyObject* item : ItemsOf(forced)) items.push_back(CD_TRY(PatternOf(t, item, stand_ins)));
  Ref tuple = CD_TRY(bridge::NewTuple(items));
  return PyList_Check(forced.get()) ? Ref::Steal(PySequence_List(tuple.get())) : tuple;
}

// While the stand-in Function is applied: its outputs, its arguments, and the names and values of the ctx's attributes.
thread_local PyObject* application = nullptr;

PyObject* HandOver(PyObject* /*self*/, PyObject* arguments) {
  const std::span attributes = ItemsOf(ItemsOf(application)[2]);
  for (size_t i = 0; i < attributes.size(); i += 2) {
    if (PyObject_SetAttr(ItemsOf(arguments)[0], attributes[i], attributes[i + 1]) < 0) return nullptr;
  }
  return Py_NewRef(ItemsOf(application)[0]);
}

// `self` is the stand-in's `apply` and the pattern of the application.
PyObject* AttachBackward(PyObject* self, PyObject* tensors) {
  PyObject* const* next = ItemsOf(tensors).data();
  const Ref filled = CD_TRY(FillPattern(ItemsOf(self)[1], next));
  PyObject* outer = std::exchange(application, filled.get());
  const Ref outputs = Ref::Steal(PyObject_Call(ItemsOf(self)[0], ItemsOf(filled)[1], nullptr));
  application = outer;
  if (!outputs) return nullptr;
  std::vector<PyObject*> results;
  std::ranges::copy_if(ItemsOf(outputs), std::back_inserter(results), [](PyObject* item) { return item != Py_None; });
  return bridge::NewTuple(results).release();
}

class Application {
 public:
  Application(Tracer& t, Ref function_class) : t_(t), class_(std::move(function_class)) {}

  Ref Trace(Args args) {
    const Ref forward = CD_TRY(GetAttr(t_, class_, CD_NAME("forward")));
    Ref setup = CD_TRY(GetAttr(t_, class_, CD_NAME("setup_context")));
    if (CD_TRY(Is(t_, setup, Known(t_, TorchAttr("autograd.Function.setup_context"))))) setup = Ref();
    CD_TRY(TakeArguments(forward, static_cast<bool>(setup), std::move(args)));
    CD_TRY(MakeContext());

    const bool grad_enabled = bridge::GradEnabled();
    CD_TRY(SetGradMode(t_, false));
    const Ref result = RunForward(forward, setup);
    CD_TRY(SetGradMode(t_, grad_enabled));
    if (!result) return {};
    if (Py_REFCNT(context_.get()) > 1) return Unsupported("a `ctx` that outlives `forward`");
    if (Attribute(CD_NAME("dirty_tensors")) != nullptr) return Unsupported("`ctx.mark_dirty`");

    const Ref forced = CD_TRY(Force(t_, result));
    const bool is_tuple = IsA(t_, forced, &PyTuple_Type);
    if (is_tuple && !PyTuple_CheckExact(forced.get())) return Unsupported("a `forward` that returns a named tuple");
    std::vector<Ref> outputs = {forced};
    if (is_tuple) outputs.assign(ItemsOf(forced).size(), Ref());
    if (is_tuple) std::ranges::transform(ItemsOf(forced), outputs.begin(), Own);
    CD_TRY(any_requires_grad_ && IsRecordingGradients(t_) ? Attach(outputs) : Detach(outputs));
    return is_tuple ? bridge::NewTuple(outputs) : outputs[0];
  }

 private:
  Failure Unsupported(const char* what) { return t_.Break(Reason::kUnsupportedConstruct, what); }

  PyObject* Attribute(PyObject* name) const { return PyDict_GetItem(AsObject(context_)->dict.get(), name); }

  // With a `setup_context`, defaults count as arguments.
  Done TakeArguments(Value forward, bool has_setup, Args args) {
    if (has_setup && TypeOf(t_, forward) == &PyFunction_Type) {
      const auto* code = reinterpret_cast<PyCodeObject*>(
          RealConstant(CD_TRY(Force(t_, CD_TRY(GetAttr(t_, forward, CD_NAME("__code__")))))));
      if (code->co_kwonlyargcount > 0 || (code->co_flags & CO_VARKEYWORDS) != 0) {
        return Unsupported("a `forward` with keyword-only parameters");
      }
      arguments_ = CD_TRY(BindParameters(t_, forward, std::move(args)));
      if ((code->co_flags & CO_VARARGS) == 0) return kDone;
      const Ref rest = arguments_.back();
      arguments_.pop_back();
      std::ranges::transform(ItemsOf(rest), std::back_inserter(arguments_), Own);
      return kDone;
    }
    if (has_setup || !args.keywords.empty()) return Unsupported("`Function.apply` with these arguments");
    arguments_ = std::move(args.positional);
    return kDone;
  }

  // The real class of a ctx keeps its state in C. Its Python base has the same methods, and keeps it in a dict.
  Done MakeContext() {
    std::vector<Ref> needs;
    for (const Ref& argument : arguments_) {
      Object* tensor = CD_TRY(AsTensor(t_, argument));
      const bool requires_grad = tensor != nullptr && CD_TRY(RequiresGrad(t_, *tensor));
      any_requires_grad_ |= requires_grad;
      needs.push_back(Bool(requires_grad));
    }
    context_ = t_.heap.New(Object::Kind::kInstance, bridge::AsType(TorchAttr("autograd.function.FunctionCtx")));
    return DictStore(t_, CD_TRY(InstanceDict(t_, context_)), CD_NAME("needs_input_grad"),
                     CD_TRY(bridge::NewTuple(needs)));
  }

  Ref RunForward(Value forward, const Ref& setup) {
    Args args;
    args.positional = arguments_;
    if (!setup) args.Prepend(context_);
    Ref result = CD_TRY(Call(t_, forward, std::move(args)));
    if (setup) CD_TRY(Call(t_, setup, {context_, CD_TRY(bridge::NewTuple(arguments_)), result}));
    return result;
  }

  Maybe<bool> IsAmong(std::span<const Ref> values, Value value) {
    for (const Ref& other : values) {
      if (CD_TRY(Is(t_, other, value))) return true;
    }
    return false;
  }

  // Autograd changes an output that is not an argument in place, which must not reach anything older than `forward`.
  Done CheckIsOwnOutput(Object& tensor) {
    const bool is_view = bridge::IsTrue(bridge::CallMethod(CD_TRY(StandIn(t_, tensor)), "_is_view"));
    if (tensor.existed() || (CD_TRY(RequiresGrad(t_, tensor)) && !is_view)) {
      return Unsupported("a `forward` that returns a tensor from elsewhere");
    }
    return kDone;
  }

  // What `apply` does to the outputs when no gradient is needed.
  Done Detach(std::vector<Ref>& outputs) {
    for (Ref& output : outputs) {
      Object* tensor = CD_TRY(AsTensor(t_, output));
      if (tensor == nullptr) continue;
      if (CD_TRY(IsAmong(arguments_, output))) {
        output = CD_TRY(CD_TRY(RequiresGrad(t_, *tensor)) ? CallTensorMethod(t_, "detach", {output})
                                                          : CallTensorMethod(t_, "view_as", {output, output}));
      } else if (CD_TRY(RequiresGrad(t_, *tensor))) {
        CD_TRY(CheckIsOwnOutput(*tensor));
      }
    }
    return kDone;
  }

  // Values that are not tensors only hold their places.
  Ref PlacesOf(std::span<const Ref> values, std::vector<PyObject*>& stand_ins) {
    std::vector<Ref> places;
    for (const Ref& value : values) {
      places.push_back(CD_TRY(AsTensor(t_, value)) != nullptr ? CD_TRY(PatternOf(t_, value, stand_ins)) : None());
    }
    return bridge::NewTuple(places);
  }

  Ref NewStandInApply() {
    const Ref attributes = CD_TRY(Ref::Steal(
        Py_BuildValue("{sNss}", "forward", PyStaticMethod_New(bridge::CFunction<"hand_over_outputs", HandOver>()),
                      "__module__", "cdynamo")));
    PyObject* base = TorchAttr("autograd.Function");
    const Ref name = CD_TRY(Force(t_, CD_TRY(GetAttr(t_, class_, CD_NAME("__name__")))));
    const Ref stand_in = CD_TRY(
        bridge::Call(bridge::AsObject(Py_TYPE(base)), {name.get(), bridge::NewTuple({base}).get(), attributes.get()}));
    for (PyObject* setting :
         {CD_NAME("_backward_cls"), CD_NAME("clear_saved_tensors_on_access"), CD_NAME("boxed_grads_call")}) {
      if (const Ref value = CD_TRY(FindAttr(t_, class_, setting))) {
        CD_TRY(Check(PyObject_SetAttr(stand_in.get(), setting, CD_TRY(Concrete(t_, value)).get())));
      }
    }
    return bridge::GetAttr(stand_in.get(), "apply");
  }

  Maybe<Gradient> GradientOf(Object& output) {
    std::vector<Ref> excluded;
    if (PyObject* marked = Attribute(CD_NAME("non_differentiable"))) {
      std::ranges::transform(ItemsOf(CD_TRY(Unwrap(t_, marked))), std::back_inserter(excluded), Own);
    }
    const graph::DType dtype = t_.recorder.TensorOf(CD_TRY(StandIn(t_, output))).dtype;
    const bool exact = graph::IsInteger(dtype) || dtype == graph::DType::kBool;
    return exact || CD_TRY(IsAmong(excluded, output.self())) ? Gradient::kNone : Gradient::kWithHistory;
  }

  Done Attach(std::vector<Ref>& outputs) {
    std::vector<Ref*> tensors;
    std::vector<Gradient> gradients;
    for (Ref& output : outputs) {
      Object* tensor = CD_TRY(AsTensor(t_, output));
      if (tensor == nullptr) continue;
      if (!CD_TRY(IsAmong(arguments_, output))) CD_TRY(CheckIsOwnOutput(*tensor));
      tensors.push_back(&output);
      gradients.push_back(CD_TRY(GradientOf(*tensor)));
    }
    PyObject* attributes = AsObject(context_)->dict.get();
    CD_TRY(Check(PyDict_DelItem(attributes, CD_NAME("needs_input_grad"))));
    std::vector<PyObject*> operands;
    const std::array parts = {CD_TRY(PlacesOf(outputs, operands)), CD_TRY(PlacesOf(arguments_, operands)),
                              CD_TRY(PatternOf(t_, CD_TRY(ContentsOf(attributes)), operands))};
    if (std::ranges::any_of(operands, [this](PyObject* operand) { return t_.recorder.IsInference(operand); })) {
      return Unsupported("a differentiated `forward` that uses an inference tensor");
    }
    const Ref state =
        CD_TRY(bridge::NewTuple({CD_TRY(NewStandInApply()).get(), CD_TRY(bridge::NewTuple(parts)).get()}));
    const Ref attach = CD_TRY(bridge::named_function<"attach_backward", AttachBackward>.Bind(state.get()));
    const auto results = t_.recorder.RecordAutograd(attach.get(), operands, gradients);
    if (!results.ok()) return Refuse(t_, results.status());
    for (size_t k = 0; k < tensors.size(); ++k) {
      if (CD_TRY(IsAmong(arguments_, *tensors[k]))) {
        *tensors[k] = CD_TRY(TensorFor(t_, (*results)[k]));
      } else {
        Rebind(t_, *AsObject(*tensors[k]), (*results)[k]);
      }
    }
    return kDone;
  }

  Tracer& t_;
  const Ref class_;
  std::vector<Ref> arguments_;
  Ref context_;
  bool any_requires_grad_ = false;
};

Ref Apply(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (args.size() == 0) return BadCall(t);
  const Ref function_class = CD_TRY(Force(t, args.PopFront()));
  PyObject* real = RealConstant(function_class);
  const auto is_allowed = static_cast<int>(real != nullptr && FindDirective(real).kind == Directive::Kind::kAllow);
  t.allowed_depth += is_allowed;
  Ref result = Application(t, function_class).Trace(std::move(args));
  t.allowed_depth -= is_allowed;
  return result;
}

}  // namespace

void AddAutogradFunctionModels(Registry& registry) {
  // It is in Python up to PyTorch 2.15.
  registry.Add("torch.autograd", "Function.apply.__func__ Function.apply", Apply);
}

}  // namespace dynamo::tracer
