// PyTorch's functions that are not tensor operations: its questions about the compiler, its checks and its value types.
#include "tracer/builtins/torch.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "bridge/torch/python_api.h"
#include "tracer/code.h"
#include "tracer/model/calls.h"
#include "tracer/model/functions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/measured.h"
#include "tracer/model/numbers.h"
#include "tracer/model/shapes.h"
#include "tracer/model/sizes.h"
#include "tracer/model/tensors.h"
#include "tracer/model/torch_function.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/interpreter.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

// A library function that asks about the compiler only to avoid an op which PyTorch's cannot record, and ours can. Told
// no, it takes the path that eager takes.
bool AvoidsAnotherCompilersGap(const Frame* frame) {
  return frame->code->name == "_can_use_grouped_mm" &&
         absl::EndsWith(frame->code->file, "transformers/integrations/moe.py");
}

// On a GPU an optimizer would choose its `foreach` ops, which are ATen calls. Its plain loop becomes fused kernels.
Ref NeitherFusedNorForeach(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) {
  return bridge::NewTuple({Py_False, Py_False});
}

Ref IsCompiling(Tracer& t, PyObject* /*callee*/, Args& /*args*/) {
  return Bool(std::ranges::none_of(t.frames, AvoidsAnotherCompilersGap));
}

Ref Ignored(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return None(); }

// No fake tensor is traced.
Ref IsFake(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return Bool(false); }

// The hook by which a lazy module makes its parameters. It then removes itself, so later calls are captured whole.
Ref InitializeLazyModule(Tracer& t, PyObject* callee, Args& args) {
  return args.size() > 0 ? t.Break(Reason::kColdCache, TypeOf(t, args[0])->tp_name) : Unmodelled(t, callee);
}

Ref HasTorchFunction(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(1) ? Bool(CD_TRY(AnyOverrides(t, CD_TRY(Collect(t, args[0]))))) : BadCall(t);
}

Ref HasTorchFunctionVariadic(Tracer& t, PyObject* /*callee*/, Args& args) {
  return Bool(CD_TRY(AnyOverrides(t, args.positional)));
}

// The body would import PyTorch's symbolic algebra, only to find that True is true.
Ref CheckCondition(Tracer& t, PyObject* callee, Args& args) {
  const Object* measured = args.Are(3) && IsMeasured(args[1]) ? AsObject(args[1]) : nullptr;
  if (measured != nullptr && measured->condition && t.recorder.sizes().Decide(*measured->condition)) return None();
  const bool holds = args.Are(3) && TypeOf(t, args[1]) == &PyBool_Type && CD_TRY(Force(t, args[1])).get() == Py_True;
  return holds ? None() : t.Break(Reason::kRaises, "the error of a failed `torch._check`");
}

// Where an existing tensor lies in its storage is not among its facts, so it is a number that the guards read.
Ref StorageOffset(Tracer& t, PyObject* callee, Args& args) {
  Object* tensor = args.Are(1) ? CD_TRY(AsTensor(t, args[0])) : nullptr;
  if (tensor == nullptr) return Unmodelled(t, callee);
  if (tensor->existed()) return Computed(t, callee, {tensor->self()}, "{}.storage_offset()");
  PyObject* stand_in = CD_TRY(StandIn(t, *tensor));
  return t.recorder.MadeSince(0, stand_in) ? SizeValue(t, t.recorder.TensorOf(stand_in).layout.offset)
                                           : Unmodelled(t, callee);
}

// A compiled call shows in a profile as a whole, without the labels within it. One that is open at a break is real.
Ref EnterLabel(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1)) return Unmodelled(t, callee);
  const Ref scope = t.heap.New(Object::Kind::kInternal, TypeOf(t, args[0]));
  AsObject(scope)->parts = {CD_TRY(Force(t, args[0]))};
  t.open_scopes.push_back(scope);
  return Own(args[0]);
}

Ref ExitLabel(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = args.size() > 0 ? CD_TRY(Force(t, args[0])) : None();
  const Object* scope = t.open_scopes.empty() ? nullptr : AsObject(t.open_scopes.back(), Object::Kind::kInternal);
  if (scope == nullptr || scope->parts.empty() || scope->parts[0].get() != self.get()) return Unmodelled(t, callee);
  t.open_scopes.pop_back();
  return None();
}

// Its enumerators are constants, so their methods can really be called.
void AddEnumerationModels(Registry& registry, PyObject* enumeration) {
  for (const char* name : {"__eq__", "__ne__", "__hash__", "__int__", "__index__", "__str__", "__repr__"}) {
    PyObject* method = bridge::LookupInType(bridge::AsType(enumeration), bridge::Intern(name));
    if (PyInstanceMethod_Check(method)) registry.Add(PyInstanceMethod_GET_FUNCTION(method), Concretely);
  }
}

}  // namespace

Ref TraceBody(Tracer& t, PyObject* callee, Args args) {
  const Ref function = CD_TRY(Force(t, Known(t, callee)));
  return Run(t, *CD_TRY(NewFrame(t, *AsObject(function), std::move(args))));
}

Maybe<std::vector<Ref>> BindParameters(Tracer& t, Value function, Args args) {
  const Ref forced = CD_TRY(Force(t, function));
  std::vector<Ref> slots = std::move(CD_TRY(NewFrame(t, *AsObject(forced), std::move(args)))->slots);
  std::erase_if(slots, [](const Ref& slot) { return !slot; });  // Its other variables.
  return slots;
}

void AddTorchModels(Registry& registry) {
  registry.Add("torch.compiler", "is_compiling is_dynamo_compiling", IsCompiling);
  registry.Add("torch._utils", "is_compiling", IsCompiling);
  const auto add = [&registry](std::string_view names, Model model) { registry.Add("torch._C", names, model); };
  add("_has_torch_function", HasTorchFunction);
  add("_has_torch_function_unary _has_torch_function_variadic", HasTorchFunctionVariadic);
  add("_log_api_usage_once", Ignored);
  // Once PyTorch's compiler has run, every new nn.Module reports to it, which changes nothing that a program can see.
  for (const char* name : {"GenerationTracker.tag", "_GenerationTracker.tag"}) {
    registry.AddUnimported("torch/_dynamo/mutation_guard.py", name, Ignored);
  }
  add("_is_fake_tensor", IsFake);
  registry.Add("torch.nn.modules.lazy", "LazyModuleMixin._infer_parameters", InitializeLazyModule);
  registry.Add("torch.optim.optimizer", "_default_to_fused_or_foreach", NeitherFusedNorForeach);
  add("Size", ShapeModel);
  add("device finfo iinfo _nn._parse_to", Concretely);

  registry.Add("torch", "broadcast_shapes", BroadcastShapesModel);
  registry.Add("torch", "Tensor.storage_offset", StorageOffset);
  registry.Add("torch", "_check_with", CheckCondition);
  registry.Add("torch.autograd.profiler", "record_function.__enter__", EnterLabel);
  registry.Add("torch.autograd.profiler", "record_function.__exit__", ExitLabel);
  AddEnumerationModels(registry, bridge::TorchAttr("_C._SDPBackend"));
  AddModeModels(registry);
  AddTensorNumberModels(registry);
  AddAutogradModels(registry);
  AddAutogradFunctionModels(registry);
  AddHigherOrderModels(registry);
}

}  // namespace dynamo::tracer
