// What is kept for each code object: its compiled entries, by the place in the code at which they start. All of it is
// protected by the GIL, and freed with the code object.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bytecode/continuation.h"
#include "callbacks/compile_id.h"
#include "guards/guard_program.h"
#include "runtime/backends/compiled_graph.h"
#include "runtime/dynamo.h"
#include "side_effects/replay.h"
#include "tracer/number_history.h"

namespace dynamo::runtime {

struct Site;

// One compilation. It keeps none of the frame's values alive.
struct CacheEntry {
  // Whether a callable with these options may use the entry, if its guards pass.
  bool Serves(const CompileOptions& wanted) const;

  CompileOptions options;
  callbacks::CompileId id;
  // The address of the nn.Module whose method this is, if any. Each has a recompile limit of its own, since one
  // `forward` or one decorator serves many unrelated models.
  const void* module = nullptr;
  bool counts_toward_limit = true;
  bool serves_any_backend = false;  // It was compiled ahead of time, and is good for every compiled callable.
  bool needs_fullgraph = false;     // Only a callable with `fullgraph` may use it.
  std::vector<std::string> mutated;

  guards::GuardProgram guards;
  bool eager = false;                    // CPython runs the frame, and nothing below is set.
  std::unique_ptr<CompiledGraph> graph;  // Null if no tensor is computed.
  size_t input_count = 0;                // The graph's inputs are the last values that the guards gather.
  size_t output_count = 0;
  side_effects::Replay replay;
  bool starts_debugger = false;  // After the break, CPython keeps the frame.
  Site* break_site = nullptr;    // If set, the replay gives the frame's state there rather than its result.

  // Weak references, or null: a strong one could keep the code object, and so the entry, alive for ever.
  bridge::Ref function;  // The one that was compiled.
  bridge::Ref module_of_function;

  bridge::Ref code;          // Stands for the entry; see generated_code.h. Made on first use.
  bool runs_code = false;    // `code` comes from a bytecode hook or a frame callback, and runs in the frame's place.
  bridge::Ref guarded_code;  // What a frame callback returned. Its guard takes the place of `guards`.
};

// The globals of the function that was compiled. Null, with no error set, if they are gone.
bridge::Ref GlobalsOf(const CacheEntry& entry);

// A place at which a frame can be taken over: its start, or a point with a given shape of state.
struct Site {
  std::optional<bytecode::ResumePoint> point;        // Empty at the start.
  std::vector<std::shared_ptr<CacheEntry>> entries;  // The most recently used first.
  tracer::NumberHistory numbers;
  int compilations = 0;
  bool warned_of_limit = false;
  bool seen = false;  // A stance that delays compiling has let one call pass.
  std::optional<callbacks::CompileId> last_id;

  // Made on first use, by continuations.h.
  bridge::Ref step_code;
  bridge::Ref rest_code;
  std::vector<Site*> successors;
};

// Makes `entry` the most recently used one of `site`.
void AddEntry(Site& site, std::shared_ptr<CacheEntry> entry);
// Does nothing if `entry` is not there.
void RemoveEntry(Site& site, const CacheEntry& entry);

class CodeState {
 public:
  // Null, with no error set, if CPython has no room for it.
  static CodeState* Of(PyCodeObject* code);
  // Those that are alive. Any Python code that runs may invalidate the list.
  static std::vector<CodeState*> All();
  static void ResetAll();
  // Forgets the entries, the marks and the numbers seen. Compile ids go on counting.
  void Reset();

  ~CodeState();
  CodeState(const CodeState&) = delete;
  CodeState& operator=(const CodeState&) = delete;

  PyCodeObject* code() const { return code_; }
  Site& start() { return *sites_.front(); }
  // Sites live as long as the state does, also through a reset.
  Site& SiteAt(const bytecode::ResumePoint& point);
  const std::vector<std::unique_ptr<Site>>& sites() const { return sites_; }

  // Each site counts as a frame of its own, since what runs from it is a continuation.
  static callbacks::CompileId NextCompileId(Site& site);

  void MarkGenerated() {
    skip_reason = "it is generated";
    skip_logged = is_ours = true;
  }

  const char* skip_reason = nullptr;  // If set, why it is never compiled as a callee.
  bool skip_logged = false;
  bool is_ours = false;                             // No frame callback sees it either.
  bool skipped_by_callback = false;                 // A frame callback has declined it.
  std::optional<std::vector<std::string>> mutated;  // For generated code: the existing objects that it changes.
  bridge::Ref frame_state;                          // The dict that frame callbacks get. Made on first use.
  // A trace broke inside it, so its frames are compiled on their own, even if they are a generator's or show no tensor.
  bool interrupted = false;

 private:
  explicit CodeState(PyCodeObject* code);

  PyCodeObject* code_;  // It owns the state.
  std::vector<std::unique_ptr<Site>> sites_;
};

// A frame at a site: its arguments at the start, and otherwise its state. All is borrowed.
struct FrameAtSite {
  CodeState& code;
  Site& site;
  PyObject* function;
  std::span<PyObject* const> values;
};

// The name of each of the values that a frame has at `site`. One on the stack is called "<stack 0>" and so on.
std::vector<std::string> ValueNames(const CodeState& code, const Site& site);

// "forward (model.py:12)".
std::string DescribeCode(const PyCodeObject& code);

}  // namespace dynamo::runtime
