// Checks one cache entry against a frame, and runs it. Needs the GIL and no frame hook.
#pragma once

#include <Python.h>

#include <cstdint>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "bridge/python/ref.h"
#include "runtime/cache.h"

namespace dynamo::runtime {

// New references, in a form that C interfaces can fill and read.
class OwnedValues {
 public:
  OwnedValues() = default;
  ~OwnedValues() { Release(); }
  OwnedValues(const OwnedValues&) = delete;
  OwnedValues& operator=(const OwnedValues&) = delete;

  // Drops the values, and makes room for `count` new ones.
  PyObject** Prepare(size_t count) {
    Release();
    values_.assign(count, nullptr);
    return values_.data();
  }
  std::span<PyObject* const> values() const { return values_; }

 private:
  void Release() {
    for (PyObject* value : values_) Py_XDECREF(value);
  }

  absl::InlinedVector<PyObject*, 16> values_;
};

// How a frame goes on from a site.
struct Progress {
  enum class Kind : uint8_t {
    kEnded,        // `value` is its result, or null if it raised.
    kBroke,        // `value` is its state at `site`.
    kEager,        // CPython runs it from its start, or from its state `value` at `site`. Its callees may be compiled.
    kWhollyEager,  // The same, but its callees run eagerly too.
  };
  Kind kind = Kind::kEnded;
  bridge::Ref value;
  Site* site = nullptr;

  bool eager() const { return kind == Kind::kEager || kind == Kind::kWhollyEager; }
};

// Whether the entry's own guards pass. If so, `gathered` gets what the entry needs to run.
inline bool Accepts(CacheEntry& entry, PyObject* function, std::span<PyObject* const> values, OwnedValues& gathered) {
  return entry.guards.Evaluate({function, values.data()}, gathered.Prepare(entry.guards.gathered_count()));
}

// Runs the graph and the replay.
Progress RunEntry(const CacheEntry& entry, std::span<PyObject* const> gathered);

// "Torch-Compiled Region: 0/1".
std::string RegionName(callbacks::CompileId id);

// Shows a run of an entry to the profiler hooks and to `torch.profiler`. It costs a few loads if neither is at work.
class ProfiledRegion {
 public:
  // Returns false, with an exception set, if the start hook raises.
  bool Begin(const CacheEntry& entry);
  // Call it after a Begin() that succeeded. Returns false if the end hook raises; an earlier exception is then its
  // context.
  bool End() { return (!event_ && !token_) || Close(); }

 private:
  bool Close();

  bridge::Ref event_;
  bridge::Ref token_;
  bridge::Ref end_hook_;
};

}  // namespace dynamo::runtime
