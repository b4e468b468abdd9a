// The process's stance, and the Python callables through which a program watches or steers the compiler. Reset() keeps
// them all. Needs the GIL.
#pragma once

#include <Python.h>

#include <cstdint>
#include <optional>

#include "bridge/python/ref.h"

namespace dynamo::runtime {

struct Stance {
  enum class Kind : uint8_t {
    kDefault,
    kForceEager,
    kEagerOnRecompile,     // Existing entries are used, and a miss runs eagerly.
    kFailOnRecompile,      // A miss raises RuntimeError.
    kEagerThenCompile,     // The first miss of a frame runs eagerly, and only teaches which numbers change.
    kAotEagerThenCompile,  // The same, but that call's graph runs through ATen.
  };

  Kind kind = Kind::kDefault;
  std::optional<bridge::Ref> backend;  // Used in place of each callable's own. A null one is the native backend.
};

// Each is null until it is set.
struct Hooks {
  Stance stance;

  bridge::Ref guard_error;     // `hook(guard, code, f_locals, index, last)`, when a frame callback's guard raises.
  bridge::Ref profiler_start;  // `token = start(name)`, before each run of an entry.
  bridge::Ref profiler_end;    // `end(token)`, after it.
  bridge::Ref bytecode;        // A dict whose values are called in order, as `hook(code, new_code)`.
  // `overrides(frame_id)` is a context manager for one compilation. It gives a 1-tuple of the backend to use in place
  // of the callable's, None standing for the native one, or else an empty tuple.
  bridge::Ref overrides;
};

inline Hooks& TheHooks() {
  static auto* const hooks = new Hooks;
  return *hooks;
}

}  // namespace dynamo::runtime
