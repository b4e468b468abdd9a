// The ways in which a tensor's elements become Python numbers. See model/measured.h.
#include "bridge/torch/python_api.h"
#include "tracer/builtins/torch.h"
#include "tracer/model/calls.h"
#include "tracer/model/iteration.h"
#include "tracer/model/measured.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

// Each int ends a stretch of generated code.
constexpr int64_t kLongestList = 256;

// The only argument, if that is a tensor whose numbers are to be captured.
Maybe<Object*> Captured(Tracer& t, const Args& args) {
  return t.settings.capture_scalar_outputs && args.Are(1) ? AsTensor(t, args[0]) : static_cast<Object*>(nullptr);
}

Ref Item(Tracer& t, PyObject* callee, Args& args) {
  Object* tensor = CD_TRY(Captured(t, args));
  Ref item = tensor != nullptr ? CD_TRY(MeasuredItem(t, *tensor)) : Ref();
  return item ? item : CallTorch(t, callee, std::move(args));
}

Ref ToList(Tracer& t, PyObject* callee, Args& args) {
  Object* tensor = CD_TRY(Captured(t, args));
  if (tensor == nullptr) return Unmodelled(t, callee);
  const graph::aten::Layout layout = t.recorder.TensorOf(CD_TRY(StandIn(t, *tensor))).layout;
  if (layout.rank() == 0) return Item(t, bridge::TorchAttr("_C.TensorBase.item"), args);
  if (t.recorder.sizes().LastMeasured(layout.elements()) >= 0 || HintOf(layout.elements()) > kLongestList) {
    return Unmodelled(t, callee);
  }
  std::vector<Ref> items;
  for (const Ref& row : CD_TRY(Collect(t, CD_TRY(CallTensorMethod(t, "unbind", args))))) {
    Args one{row};
    items.push_back(CD_TRY(ToList(t, callee, one)));
  }
  return Ref::Steal(PySequence_List(CD_TRY(bridge::NewTuple(items)).get()));
}

// An optimizer's step count. For the sake of PyTorch's compiler the body would keep it a tensor of floats, where eager
// computes its corrections in doubles.
Ref StepCount(Tracer& t, PyObject* callee, Args& args) {
  Object* tensor = args.Are(1) ? CD_TRY(AsTensor(t, args[0])) : nullptr;
  if (tensor == nullptr) return TraceBody(t, callee, std::move(args));
  Ref item = CD_TRY(MeasuredItem(t, *tensor));
  return item ? item : CallTensorMethod(t, "item", std::move(args));
}

}  // namespace

Maybe<Ref> NumberInTensor(Tracer& t, PyObject* type, const Args& args) {
  Object* tensor = CD_TRY(Captured(t, args));
  // Converting a tensor that requires gradients warns.
  const Ref item = tensor != nullptr && !CD_TRY(RequiresGrad(t, *tensor)) ? CD_TRY(MeasuredItem(t, *tensor)) : Ref();
  return item ? CD_TRY(Call(t, Constant(t, type), {item})) : item;
}

void AddTensorNumberModels(Registry& registry) {
  registry.Add("torch", "Tensor.item", Item);
  registry.Add("torch", "Tensor.tolist", ToList);
  registry.AddUnimported("/torch/optim/optimizer.py", "_get_value", StepCount);
}

}  // namespace dynamo::tracer
