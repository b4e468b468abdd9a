#include "runtime/storage/entry_data.h"

#include <algorithm>
#include <array>
#include <utility>

#include "bridge/python/frame_hook.h"
#include "bytecode/stack_analysis.h"
#include "runtime/backends/backends.h"
#include "runtime/compile_lock.h"
#include "runtime/entry_builder.h"
#include "runtime/storage/graph_data.h"
#include "runtime/storage/guard_data.h"
#include "runtime/storage/replay_data.h"
#include "tracer/code.h"

namespace dynamo::runtime::storage {
namespace {

using bridge::Ref;
using bytecode::ResumePoint;
using tracer::Capture;
using tracer::Reason;

// In the order of Capture::Outcome; the others make no entry.
constexpr std::array kOutcomes = {"returns", "breaks", "eager"};

Datum WriteFlags(const std::vector<bool>& flags) {
  return Datum::List(flags, [](bool flag) { return Datum(flag); });
}

// Whether a frame at the point's instruction can have a stack of that shape.
bool StackFits(const bytecode::Code& code, const ResumePoint& point) {
  const std::optional<bytecode::Stack> stack = OrRefuse(bytecode::AnalyzeStack(code)).before[point.index];
  const auto fits = [](bytecode::StackKind kind, bool is_null) {
    return kind == bytecode::StackKind::kMaybeNull || is_null == (kind == bytecode::StackKind::kNull);
  };
  return stack && std::ranges::equal(*stack, point.null_stack, fits);
}

ResumePoint ReadPoint(const CodeState& code, const Datum& data) {
  const tracer::DecodedCode* decoded = tracer::Decoded(code.code());
  if (decoded == nullptr) Refuse("the function's bytecode is malformed");
  ResumePoint point{.index = data["instruction"].Index(decoded->code.instructions.size()),
                    .null_slots = data["null_slots"].Map(&Datum::Bool),
                    .null_stack = data["null_stack"].Map(&Datum::Bool)};
  if (point.null_slots.size() != decoded->slots.size()) Refuse("the function has other variables than it had");
  if (!StackFits(decoded->code, point)) Refuse("malformed data: a stack does not fit its instruction");
  return point;
}

Capture ReadCapture(CodeState& code, const Site& site, const Datum& data, const Datum& graph) {
  Capture capture{.outcome = static_cast<Capture::Outcome>(data["outcome"].Among(kOutcomes, "outcome")),
                  .guards = ReadGuards(data["guards"], ValueNames(code, site).size()),
                  .needs_fullgraph = data["needs_fullgraph"].Bool(),
                  .mutated = data["mutated"].Map(&Datum::Text)};
  if (data["starts_debugger"].Bool()) capture.report = tracer::BreakReport{.reason = Reason::kDebugger};
  if (capture.outcome == Capture::Outcome::kEager) return capture;
  if (capture.outcome == Capture::Outcome::kBreaks) capture.resume = ReadPoint(code, data["resume"]);

  const size_t source_count = capture.guards.parts().sources.size();
  const auto read_id = [source_count](const Datum& id) {
    return static_cast<guards::SourceId>(id.Index(source_count));
  };
  const std::vector<guards::SourceId> inputs = data["graph_inputs"].Map(read_id);
  const int64_t output_count = data["graph_outputs"].Int();
  if (graph) capture.recording = ReadGraph(graph);
  const bool fits = capture.recording ? capture.recording->passed_count() == inputs.size() &&
                                            std::cmp_equal(capture.recording->output_count, output_count)
                                      : inputs.empty() && output_count == 0;
  if (!fits) Refuse("the graph is not the one that this entry was compiled with");
  capture.gathered = data["loaded"].Map(read_id);
  capture.replay = ReadReplay(data["replay"], capture.gathered.size(), output_count);
  capture.gathered.insert(capture.gathered.end(), inputs.begin(), inputs.end());
  return capture;
}

Datum WriteIds(std::span<const guards::SourceId> ids) {
  return Datum::List(ids, [](guards::SourceId id) { return Datum(static_cast<int32_t>(id)); });
}

}  // namespace

Datum WritePoint(const std::optional<ResumePoint>& point) {
  if (!point) return {};
  return Datum::Dict({{"instruction", point->index},
                      {"null_slots", WriteFlags(point->null_slots)},
                      {"null_stack", WriteFlags(point->null_stack)}});
}

Site& ReadSite(CodeState& code, const Datum& point) {
  return point ? code.SiteAt(ReadPoint(code, point)) : code.start();
}

CodeState& StateOf(const Datum& code) {
  PyObject* object = code.object().get();
  if (object == nullptr || !PyCode_Check(object)) Refuse("malformed data: expected a code object");
  CodeState* state = CodeState::Of(reinterpret_cast<PyCodeObject*>(object));
  if (state == nullptr) Refuse("CPython has no room for compiled code on a code object");
  return *state;
}

Datum WriteEntry(const FrameAtSite& frame, const Capture& capture) {
  const std::span gathered(capture.gathered);
  const size_t input_count = capture.recording ? capture.recording->passed_count() : 0;
  return Datum::Dict({{"code", Ref::Borrow(reinterpret_cast<PyObject*>(frame.code.code()))},
                      {"start", WritePoint(frame.site.point)},
                      {"outcome", kOutcomes.at(static_cast<size_t>(capture.outcome))},
                      {"resume", capture.outcome == Capture::Outcome::kBreaks ? WritePoint(capture.resume) : Datum()},
                      {"guards", WriteGuards(capture.guards)},
                      {"loaded", WriteIds(gathered.first(gathered.size() - input_count))},
                      {"graph_inputs", WriteIds(gathered.last(input_count))},
                      {"graph_outputs", capture.recording ? capture.recording->output_count : 0},
                      {"replay", capture.outcome != Capture::Outcome::kEager ? WriteReplay(capture.replay) : Datum()},
                      {"needs_fullgraph", capture.needs_fullgraph},
                      {"starts_debugger", capture.report && capture.report->reason == Reason::kDebugger},
                      {"mutated", Datum::List(capture.mutated)},
                      {"inlined", Datum::List(capture.traced_code)},
                      {"interrupted", Datum::List(capture.report ? capture.report->interrupted : std::vector<Ref>())}});
}

LoadedEntry LoadEntry(const Datum& data, const Datum& graph, const CompileOptions* options,
                      std::span<const Ref> examples) {
  const CompileLock lock;
  const bridge::FrameHookScope no_hook(nullptr);
  LoadedEntry loaded{.code = data["code"].object(), .state = &StateOf(data["code"])};
  loaded.site = &ReadSite(*loaded.state, data.Find("start"));
  loaded.interrupted = data["interrupted"].Objects();
  for (const Ref& code : loaded.interrupted) StateOf(code);  // So that installing cannot fail.
  Capture capture = ReadCapture(*loaded.state, *loaded.site, data, graph);
  loaded.entry = MakeEntry(*loaded.state, capture, options != nullptr ? *options : CompileOptions(), {});
  loaded.entry->serves_any_backend = options == nullptr;
  loaded.entry->counts_toward_limit = false;
  if (!capture.recording) return loaded;
  if (options == nullptr && !graph["native"].Bool()) {
    loaded.entry->graph = CompileForAten(*std::move(capture.recording), "another backend's graph was loaded");
    return loaded;
  }
  if (loaded.entry->options.backend && examples.size() != loaded.entry->input_count) {
    Refuse("a backend needs one example for each input of the graph");
  }
  loaded.entry->graph = RunBackend(*std::move(capture.recording), examples, loaded.entry->options);
  if (loaded.entry->graph == nullptr) throw PythonError();
  return loaded;
}

void Install(std::span<const std::shared_ptr<LoadedEntry>> entries) {
  const CompileLock lock;
  for (const std::shared_ptr<LoadedEntry>& loaded : entries) {
    for (const Ref& code : loaded->interrupted) {
      CodeState& state = StateOf(code);
      state.interrupted = state.skip_reason == nullptr;
    }
    loaded->entry->id = CodeState::NextCompileId(*loaded->site);
    AddEntry(*loaded->site, loaded->entry);
  }
}

void Uninstall(std::span<const std::shared_ptr<LoadedEntry>> entries) {
  const CompileLock lock;
  for (const std::shared_ptr<LoadedEntry>& loaded : entries) RemoveEntry(*loaded->site, *loaded->entry);
}

}  // namespace dynamo::runtime::storage
