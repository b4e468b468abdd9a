#include "tracer/model/directed_calls.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using Usual = absl::FunctionRef<Ref(Args)>;

std::string NameOf(const Object& callable) {
  const Ref name = bridge::GetAttr(callable.real.get(), "__qualname__");
  bridge::DropException();
  return name ? bridge::Str(name.get()) : callable.type()->tp_name;
}

// A directive is about one object, whereas a call guards only the code of a function.
void GuardIdentity(Tracer& t, const Object& callable) {
  if (callable.kind != Object::Kind::kConstant) t.guards.ExpectIs(callable.source, callable.real.get());
}

// A tensor that the graph computes stays as it is.
Ref RealArgument(Tracer& t, Value value) {
  const Ref forced = CD_TRY(Force(t, value));
  const Object* tensor = AsObject(forced, Object::Kind::kTensor);
  if (tensor == nullptr) return Pinned(t, forced);
  return tensor->existed() ? tensor->real : forced;
}

// Whether an argument is an instance that does not exist until the compiled code runs.
bool HasUnrealArgument(const Args& args) {
  const auto is_unreal = [](const Ref& value) {
    const Object* object = AsObject(value);
    return object != nullptr && !object->existed() && (!object->payload || object->type() == &PyFunction_Type);
  };
  return std::ranges::any_of(args.positional, is_unreal) ||
         std::ranges::any_of(args.keywords, is_unreal, &Args::Keyword::value);
}

Ref Previewed(Tracer& t, Value value) {
  const Object* tensor = AsObject(value);
  Ref real = tensor != nullptr ? t.recorder.PreviewOf(tensor->payload.get()) : Own(value);
  if (!real) return t.Break(Reason::kOpaqueArgument, "a tensor that it cannot compute yet");
  return tensor != nullptr ? bridge::CallMethod(real.get(), "clone") : real;
}

// Really makes the call, and adds it to the lessons.
Done LearnConstant(Tracer& t, PyObject* function, Args args) {
  CD_TRY(ConvertArguments(t, args, Previewed));
  CD_TRY(ConvertKeywords(t, args, Previewed));
  const Ref keywords = CD_TRY(KeywordDict(args));
  Ref result = Ref::Steal(PyObject_Call(function, CD_TRY(bridge::NewTuple(args.positional)).get(), keywords.get()));
  if (!result) {
    return PyErr_ExceptionMatches(PyExc_Exception) != 0 ? t.Break(Reason::kRaises, bridge::TakeExceptionText())
                                                        : t.Interrupt();
  }
  t.lessons.constant_calls.push_back({Own(function), std::move(result)});
  return kDone;
}

Ref CallForConstant(Tracer& t, PyObject* function, Args args) {
  CD_TRY(ConvertArguments(t, args, RealArgument));
  CD_TRY(ConvertKeywords(t, args, RealArgument));
  std::vector<Lessons::ConstantCall>& calls = t.lessons.constant_calls;
  const size_t index = t.constant_calls++;
  if (index >= calls.size() || calls[index].function.get() != function) {
    calls.resize(index);
    CD_TRY(LearnConstant(t, function, std::move(args)));
  }
  return Known(t, calls[index].result.get());
}

void AppendGradientNodes(Value result, std::vector<Ref>& nodes) {
  if (const Object* tensor = AsObject(result, Object::Kind::kTensor)) {
    nodes.push_back(bridge::GetAttr(tensor->payload.get(), "grad_fn"));
  } else if (PyTuple_Check(result) || PyList_Check(result)) {
    for (PyObject* item : ItemsOf(result)) AppendGradientNodes(item, nodes);
  }
}

// Whether an `autograd.Function` had a part in a result. The recorded ops lack its `backward`.
bool HasCustomBackward(Value result) {
  std::vector<Ref> nodes;
  AppendGradientNodes(result, nodes);
  absl::flat_hash_set<PyObject*> seen;
  for (size_t i = 0; i < nodes.size(); ++i) {
    PyObject* node = nodes[i].get();
    if (node == Py_None || !seen.insert(node).second) continue;
    const Ref edges = bridge::GetAttr(node, "next_functions");
    if (!edges || PyObject_TypeCheck(node, bridge::AsType(bridge::TorchAttr("_C._FunctionBase"))) != 0) return true;
    for (PyObject* edge : ItemsOf(edges)) nodes.push_back(Own(ItemsOf(edge)[0]));
  }
  return false;
}

// Really runs the function on stand-ins. If that fails too, the user hears of the `obstacle` in its body.
Ref CallOnStandIns(Tracer& t, Object& callable, Args args, BreakReport obstacle) {
  GuardIdentity(t, callable);
  const auto makes_leaf = [](const Args::Keyword& keyword) { return keyword.name.get() == CD_NAME("requires_grad"); };
  // CallTorch() would take that keyword for a factory's.
  Ref result =
      std::ranges::any_of(args.keywords, makes_leaf) ? Ref() : CallTorch(t, callable.real.get(), std::move(args));
  if (result && !HasCustomBackward(result)) return result;
  t.Break(obstacle.reason);
  if (t.report) t.report = std::move(obstacle);
  return Failure{};
}

// Whether only the tracer is stopped by this, and not the function's own run on stand-ins.
bool IsTracersLimit(Reason reason) {
  return reason != Reason::kBranchOnTensor && reason != Reason::kTensorOperation && reason != Reason::kRaises &&
         reason != Reason::kColdCache && reason != Reason::kMutatingBody && reason != Reason::kKeepsChanging;
}

// Tracing the body keeps its guards and its effects, so that comes first, with requests for a break ignored.
Ref CallAllowed(Tracer& t, Object& callable, Args args, Usual as_usual) {
  auto& opaque = t.lessons.opaque;
  const auto known = std::ranges::find(opaque, callable.real.get(), [](const auto& row) { return row.first.get(); });
  if (known != opaque.end()) return CallOnStandIns(t, callable, std::move(args), known->second);
  ++t.allowed_depth;
  Ref result = as_usual(std::move(args));
  --t.allowed_depth;
  if (!result && t.report && !t.lessons.retry && IsTracersLimit(t.report->reason)) {
    opaque.emplace_back(callable.real, *t.report);
    t.lessons.retry = true;
  }
  return result;
}

}  // namespace

Ref CallAsDirected(Tracer& t, Object& callable, const Directive& directive, Args args, Usual as_usual) {
  switch (directive.kind) {
    case Directive::Kind::kAllow:
      return CallAllowed(t, callable, std::move(args), as_usual);
    case Directive::Kind::kDisallow:
      if (t.allowed_depth > 0) break;
      return t.Break(Reason::kDisallowed, NameOf(callable));
    case Directive::Kind::kForbid:
      return t.Break(Reason::kForbidden, NameOf(callable));
    case Directive::Kind::kSubstitute:
      GuardIdentity(t, callable);
      return Call(t, Known(t, directive.stand_in.get()), std::move(args));
    case Directive::Kind::kConstant:
      if (HasUnrealArgument(args)) break;
      GuardIdentity(t, callable);
      return CallForConstant(t, callable.real.get(), std::move(args));
    case Directive::Kind::kDisable:
      if (t.allowed_depth > 0) {
        const Ref original = CD_TRY(FindAttr(t, callable.self(), CD_NAME("_torchdynamo_orig_callable")));
        return original ? Call(t, original, std::move(args)) : as_usual(std::move(args));
      }
      return t.Break(
          Reason::kDisabled,
          absl::StrCat("`", NameOf(callable), "`",
                       directive.reason ? absl::StrCat(" (", bridge::Str(directive.reason.get()), ")") : ""));
    case Directive::Kind::kNone:
      break;
  }
  return as_usual(std::move(args));
}

}  // namespace dynamo::tracer
