#include "runtime/entry_builder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "bridge/torch/compiling_flag.h"
#include "bridge/torch/global_state.h"
#include "bridge/torch/torch.h"
#include "graph/size_context.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/split_graph.h"
#include "runtime/backends/verified_graph.h"
#include "runtime/errors.h"
#include "runtime/gradient_buckets.h"
#include "runtime/settings.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using tracer::Capture;
using tracer::Reason;

bool StoppedFor(const Capture& capture, Reason reason) { return capture.report && capture.report->reason == reason; }

bool IsBuffer(const guards::GuardSet& guards, guards::SourceId id) {
  const guards::SourceId table = guards.source(id).parent;
  return table != guards::SourceId::kNone && guards.NameOf(table).ends_with("._buffers");
}

std::unique_ptr<CompiledGraph> CompileGraph(tracer::Recording recording, std::span<const Ref> examples,
                                            const CompileOptions& options) {
  const std::vector<int> cuts = CutsForGradientBuckets(recording);
  if (!options.backend)
    return CompileNative(std::move(recording), cuts,
                         {options.cuda_graphs, CurrentSettings().verify_cuda, options.freezing, options.autotune});
  if (recording.call_count == 0) return CompileForAten(std::move(recording), "");
  std::vector<PyObject*> borrowed;
  std::ranges::transform(examples, std::back_inserter(borrowed), &Ref::get);
  const bridge::GlobalStateGuard state;
  const bridge::CompilingFlag compiling;
  auto graph = CompileSplit(std::move(recording), cuts, borrowed, [&](tracer::Recording part, auto given) {
    return CompileWithUserBackend(std::move(part), options.backend.get(), given, options.backend_keywords.get());
  });
  if (graph == nullptr) {
    RaiseFromPending(Errors().backend_failed,
                     absl::StrCat("The backend ", bridge::Repr(options.backend.get()), " raised "));
  }
  return graph;
}

}  // namespace

void RaiseRefusal(const Capture& capture) {
  const std::string message = capture.report ? capture.report->Message() : "";
  if (StoppedFor(capture, Reason::kMutatingBody)) {
    Raise(Errors().uncaptured_higher_order_op, message);
  } else if (StoppedFor(capture, Reason::kForbidden)) {
    Raise(Errors().forbidden_call, message);
  } else if (StoppedFor(capture, Reason::kFixedSize)) {
    Raise(Errors().constraint_violation, message);
  } else {
    Raise(Errors().unsupported, absl::StrCat("No graph break is allowed here. ", message));
  }
}

void MarkWeights(const Capture& capture, tracer::Recording& recording) {
  const std::span<const guards::SourceId> sources = std::span(capture.gathered).last(recording.passed_count());
  size_t passed = 0;
  for (tracer::ProgramInput& input : recording.inputs) {
    input.is_weight = input.constant || Py_TYPE(capture.example_inputs[passed].get()) == bridge::ParameterType() ||
                      IsBuffer(capture.guards, sources[passed]);
    if (!input.constant) ++passed;
  }
}

std::unique_ptr<CompiledGraph> RunBackend(tracer::Recording recording, std::span<const Ref> examples,
                                          const CompileOptions& options) {
  const graph::SizeContext::Scope no_trace(nullptr);
  const auto compile = [&](tracer::Recording given) { return CompileGraph(std::move(given), examples, options); };
  return options.verifier ? CompileVerified(std::move(recording), options.verifier.get(), compile)
                          : compile(std::move(recording));
}

std::shared_ptr<CacheEntry> MakeEntry(CodeState& code, Capture& capture, const CompileOptions& options,
                                      callbacks::CompileId id) {
  CompileOptions kept = options;
  kept.listener = nullptr;  // It may hold the function, whose code holds the entry.
  kept.guard_export = {};
  return std::make_shared<CacheEntry>(
      CacheEntry{.options = std::move(kept),
                 .id = id,
                 .counts_toward_limit = !StoppedFor(capture, Reason::kRaises) && !StoppedFor(capture, Reason::kModes),
                 .needs_fullgraph = capture.needs_fullgraph,
                 .mutated = capture.mutated,
                 .guards = guards::GuardProgram(std::move(capture.guards), std::move(capture.gathered)),
                 .eager = capture.outcome == Capture::Outcome::kEager,
                 .input_count = capture.recording ? capture.recording->passed_count() : 0,
                 .output_count = capture.recording ? capture.recording->output_count : 0,
                 .replay = std::move(capture.replay),
                 .starts_debugger = StoppedFor(capture, Reason::kDebugger),
                 .break_site = capture.outcome == Capture::Outcome::kBreaks ? &code.SiteAt(capture.resume) : nullptr});
}

}  // namespace dynamo::runtime
