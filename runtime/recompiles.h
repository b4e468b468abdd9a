// Why a frame's entries did not serve it, and whether it may be compiled once more. Needs the GIL and no frame hook.
#pragma once

#include <string>
#include <vector>

#include "runtime/cache.h"
#include "runtime/reports/compilation_report.h"

namespace dynamo::runtime {

// The address of the nn.Module whose method the frame is, or null.
const void* ModuleOf(const FrameAtSite& frame);

// One for each entry that could have served the frame.
std::vector<Miss> ExplainMisses(const FrameAtSite& frame, const CompileOptions& options);
// A line for each, which starts with a line break.
std::string Describe(const std::vector<Miss>& misses);

// The entries that count toward this frame's recompile limit, and that limit.
int CountRivals(const FrameAtSite& frame, const CompileOptions& options);
int RecompileLimit(const CompileOptions& options);

// What the report of a compilation of the frame begins with.
CompilationReport::Start StartOf(const FrameAtSite& frame, const CompileOptions& options, callbacks::CompileId id);

// Also reports it: by an exception if the options or the settings ask for one, and otherwise by one warning.
bool HasReachedLimit(const FrameAtSite& frame, const CompileOptions& options);

// Tells the options' `guard_failed` of each miss. Returns false, with an exception set, if that raises or if the
// settings forbid recompiling.
bool AnnounceRecompilation(const FrameAtSite& frame, const CompileOptions& options, const std::vector<Miss>& misses);

}  // namespace dynamo::runtime
