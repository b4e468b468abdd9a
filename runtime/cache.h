// What is kept for each code object: its compiled entries, by the place in the code at which they start. All of it is
// protected by the GIL, and freed with the code object.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>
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
  bool Serves(const CompileOptions& wanted) const;

  CompileOptions options;
  callbacks::CompileId id;
  // The address of the nn.Module whose method this is, if any. Each has a recompile limit of its own, since one
  // `forward` or one decorator serves many unrelated models.
  const void* module = nullptr;
  bool counts_toward_limit = true;

  guards::GuardProgram guards;
  bool eager = false;                    // CPython runs the frame, and nothing below is set.
  std::unique_ptr<CompiledGraph> graph;  // Null if no tensor is computed.
  size_t input_count = 0;                // The graph's inputs are the last values that the guards gather.
  size_t output_count = 0;
  side_effects::Replay replay;
  bool starts_debugger = false;  // After the break, CPython keeps the frame.
  Site* break_site = nullptr;    // If set, the replay gives the frame's state there rather than its result.
};

// A place at which a frame can be taken over: its start, or a point with a given shape of state.
struct Site {
  std::optional<bytecode::ResumePoint> point;        // Empty at the start.
  std::vector<std::shared_ptr<CacheEntry>> entries;  // The most recently used first.
  tracer::NumberHistory numbers;
  int compilations = 0;
  bool warned_of_limit = false;

  // Made on first use, by continuations.h.
  bridge::Ref step_code;
  bridge::Ref rest_code;
  std::vector<Site*> successors;
};

class CodeState {
 public:
  // Null, with no error set, if CPython has no room for it.
  static CodeState* Of(PyCodeObject* code);
  // Those that are alive. Any Python code that runs may invalidate the list.
  static std::vector<CodeState*> All();
  static void ResetAll();

  ~CodeState();
  CodeState(const CodeState&) = delete;
  CodeState& operator=(const CodeState&) = delete;

  PyCodeObject* code() const { return code_; }
  Site& start() { return *sites_.front(); }
  // Sites live as long as the state does, also through a reset.
  Site& SiteAt(const bytecode::ResumePoint& point);
  const std::vector<std::unique_ptr<Site>>& sites() const { return sites_; }

  callbacks::CompileId NextCompileId();

  bool skipped = false;  // As a callee, it is never compiled.
  // A trace broke inside it, so its frames are compiled on their own, even if they are a generator's or show no tensor.
  bool interrupted = false;

 private:
  explicit CodeState(PyCodeObject* code);

  PyCodeObject* code_;  // It owns the state.
  std::vector<std::unique_ptr<Site>> sites_;
  std::optional<callbacks::CompileId> last_id_;
};

// "forward (model.py:12)".
std::string DescribeCode(const PyCodeObject& code);

}  // namespace dynamo::runtime
