// Tensor methods that only concern autograd: hooks, `requires_grad_` and the making of parameters.
#include "bridge/python/c_function.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"
#include "tracer/builtins/torch.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

// Gets the method, its tensor and hook, and the empty handle that the trace made for its result.
PyObject* RegisterIntoHandle(PyObject* /*self*/, PyObject* arguments) {
  const std::span parts = ItemsOf(arguments);
  const Ref state = bridge::GetAttr(bridge::Call(parts[0], {parts[1], parts[2]}).get(), "__dict__");
  return bridge::CallMethod(bridge::GetAttr(parts[3], "__dict__").get(), "update", {state.get()}).release();
}

// No backward pass can run inside a graph, so a hook on a tensor from outside can wait until the graph has run.
template <bool kLeafOnly>
Ref RegisterHook(Tracer& t, PyObject* callee, Args& args) {
  const std::vector<Ref> given = CD_TRY(BindParameters(t, Known(t, callee), std::move(args)));
  Object* tensor = CD_TRY(AsTensor(t, given[0]));
  if (tensor == nullptr || !tensor->existed()) {
    return t.Break(Reason::kTensorOperation, "it puts a hook on a tensor that the graph computes");
  }
  const bool is_leaf = CD_TRY(IsLeaf(t, *tensor));
  if (!CD_TRY(RequiresGrad(t, *tensor)) || (kLeafOnly && !is_leaf)) return t.Break(Reason::kRaises, "RuntimeError");
  if (!is_leaf) t.recorder.Freeze(tensor->payload.get());  // A write would move the hook to a later node.
  Ref handle = t.heap.New(Object::Kind::kInstance, bridge::AsType(bridge::TorchAttr("utils.hooks.RemovableHandle")));
  t.deferred_calls.push_back({Own(bridge::CFunction<"register_into_handle", RegisterIntoHandle>()),
                              {Known(t, callee), given[0], given[1], handle}});
  return handle;
}

Ref RemoveHook(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1) || CD_TRY(FindAttr(t, args[0], CD_NAME("id")))) return TraceBody(t, callee, std::move(args));
  t.deferred_calls.push_back({Own(callee), args.positional});
  return None();
}

Ref RequireGradient(Tracer& t, PyObject* callee, Args& args) {
  if (args.keywords.size() == 1 && args.keywords[0].name.get() == CD_NAME("requires_grad")) {
    args.positional.push_back(std::exchange(args.keywords, {})[0].value);
  }
  Object* tensor = args.Are(1, 2) ? CD_TRY(AsTensor(t, args[0])) : nullptr;
  const Ref wanted = args.size() == 2 ? CD_TRY(Force(t, args[1])) : Bool(true);
  if (tensor == nullptr || !PyBool_Check(wanted.get())) return Unmodelled(t, callee);
  CD_TRY(SetRequiresGrad(t, *tensor, wanted.get() == Py_True));
  return Own(tensor->self());
}

template <bool kRequiresGrad>
PyObject* MakeParameter(PyObject* /*self*/, PyObject* data) {
  const Ref parameter =
      bridge::Call(bridge::AsObject(bridge::ParameterType()), {data, bridge::PyBoolean(kRequiresGrad)});
  return bridge::NewTuple({parameter.get()}).release();
}

// The graph makes the real parameter, since gradients must gather in the very object that leaves it.
Ref MakeSubclass(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(3) || CD_TRY(AsClass(t, args[0])) != bridge::ParameterType()) return Unmodelled(t, callee);
  Object* data = CD_TRY(AsTensor(t, args[1]));
  const Ref flag = CD_TRY(Force(t, args[2]));
  if (data == nullptr || !PyBool_Check(flag.get())) return Unmodelled(t, callee);
  const bool requires_grad = flag.get() == Py_True;
  PyObject* stand_in = CD_TRY(StandIn(t, *data));
  if (t.recorder.inference() || t.recorder.IsInference(stand_in) ||
      (requires_grad && !bridge::IsTrue(bridge::CallMethod(stand_in, "is_floating_point")))) {
    return Unmodelled(t, callee);
  }
  PyObject* make = requires_grad ? CFunction<"make_parameter", MakeParameter<true>, METH_O>()
                                 : CFunction<"make_frozen_parameter", MakeParameter<false>, METH_O>();
  const auto results = t.recorder.RecordAutograd(make, {stand_in}, {requires_grad ? Gradient::kLeaf : Gradient::kNone});
  return results.ok() ? TensorFor(t, results->front(), bridge::ParameterType()) : Refuse(t, results.status());
}

Ref IsInferenceTensor(Tracer& t, PyObject* callee, Args& args) {
  Object* tensor = args.Are(1) ? CD_TRY(AsTensor(t, args[0])) : nullptr;
  return tensor != nullptr ? Bool(t.recorder.IsInference(CD_TRY(StandIn(t, *tensor)))) : Unmodelled(t, callee);
}

}  // namespace

void AddAutogradModels(Registry& registry) {
  registry.Add("torch", "Tensor.register_hook", RegisterHook<false>);
  registry.Add("torch", "Tensor.register_post_accumulate_grad_hook", RegisterHook<true>);
  registry.Add("torch.utils.hooks", "RemovableHandle.remove", RemoveHook);
  registry.Add("torch", "Tensor.requires_grad_", RequireGradient);
  registry.Add("torch", "Tensor.is_inference is_inference", IsInferenceTensor);
  registry.Add(bridge::TorchAttr("Tensor._make_subclass"), MakeSubclass);
}

}  // namespace dynamo::tracer
