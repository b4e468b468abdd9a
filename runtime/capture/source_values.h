#pragma once

#include <span>
#include <vector>

#include "bridge/python/ref.h"
#include "guards/guard_set.h"

namespace dynamo::runtime {

// The values of some sources in one frame, and of those that lead to them. Needs the GIL and no frame hook.
class SourceValues {
 public:
  // It has no values at all unless the guards pass and each of `wanted` has one.
  SourceValues(const guards::GuardSet& guards, std::span<const guards::SourceId> wanted, guards::FrameValues frame);

  // Borrowed, or null.
  PyObject* Of(guards::SourceId id) const { return values_[static_cast<size_t>(id)].get(); }

 private:
  std::vector<bridge::Ref> values_;
};

// `id`, its parent, and so on to the root. A call's parent is its first argument.
std::vector<guards::SourceId> PathOf(const guards::GuardSet& guards, guards::SourceId id);

}  // namespace dynamo::runtime
