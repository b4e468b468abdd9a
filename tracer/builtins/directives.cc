// The calls by which a program steers the tracer, under our names and under PyTorch's.
#include "tracer/directives.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tracer/builtins/registry.h"
#include "tracer/builtins/torch.h"
#include "tracer/code.h"
#include "tracer/model/break_flag.h"
#include "tracer/model/calls.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

constexpr std::string_view kOurs = "/cdynamo/decorators.py";
constexpr std::string_view kTorchs = "/torch/_dynamo/decorators.py";

// PyTorch's optimizers break around a step, because its compiler cannot write to parameters in a graph that changes the
// grad mode.
bool IsAroundOptimizerStep(const Frame& frame) {
  return frame.code->name == "_use_grad" && absl::EndsWith(frame.code->file, "/torch/optim/optimizer.py");
}

template <Reason kReason>
Ref Stop(Tracer& t, PyObject* callee, Args& args) {
  const std::vector<Ref> given = CD_TRY(BindParameters(t, Known(t, callee), std::move(args)));
  if (t.allowed_depth > 0 || IsAroundOptimizerStep(*t.frames.back())) return None();
  // The message is read without a guard: a step number in it must not compile the frame again.
  const Object* object = AsObject(given[0]);
  PyObject* message = object != nullptr ? object->real.get() : given[0].get();
  const bool has_text = message != nullptr && PyUnicode_CheckExact(message) && PyUnicode_GET_LENGTH(message) > 0;
  return t.Break(kReason, has_text ? absl::StrCat("\"", bridge::Str(message), "\"") : "");
}

Ref IsCompiling(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return Bool(true); }

// A mark counts when a tensor enters a graph, which this one has.
Ref MarkStatic(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return None(); }

// PyTorch forbids these to its own tracer. They only set attributes.
Ref Mark(Tracer& t, PyObject* callee, Args& args) { return TraceBody(t, callee, std::move(args)); }

}  // namespace

void AddDirectiveModels(Registry& registry) {
  for (const std::string_view file : {kOurs, kTorchs}) {
    registry.AddUnimported(file, "graph_break", Stop<Reason::kRequested>);
    registry.AddUnimported(file, "skip_frame", Stop<Reason::kSkipFrame>);
  }
  registry.AddUnimported(kOurs, "is_compiling", IsCompiling);
  registry.AddUnimported(kTorchs, "mark_static", MarkStatic);
  for (const std::string_view name : {"mark_dynamic", "maybe_mark_dynamic", "mark_static_address"}) {
    registry.AddUnimported(kTorchs, name, Mark);
  }
  registry.Add(BreakFlagGetter(), GetBreakFlag);
  registry.Add(BreakFlagSetter(), SetBreakFlag);
  registry.AddUnimported("/torch/_dynamo/utils.py", "_get_error_on_graph_break", GetBreakFlag);
  registry.AddUnimported("/torch/_dynamo/utils.py", "_set_error_on_graph_break", SetBreakFlag);
}

}  // namespace dynamo::tracer
