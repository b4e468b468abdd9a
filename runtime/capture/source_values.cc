#include "runtime/capture/source_values.h"

#include "guards/guard_program.h"

namespace dynamo::runtime {

using guards::SourceId;

std::vector<SourceId> PathOf(const guards::GuardSet& guards, SourceId id) {
  std::vector<SourceId> path;
  while (id != SourceId::kNone) {
    path.push_back(id);
    const guards::Source& source = guards.source(id);
    id = source.arguments.empty() ? source.parent : source.arguments.front();
  }
  return path;
}

SourceValues::SourceValues(const guards::GuardSet& guards, std::span<const SourceId> wanted, guards::FrameValues frame)
    : values_(guards.parts().sources.size()) {
  std::vector<bool> seen(values_.size());
  std::vector<SourceId> gathered;
  for (const SourceId start : wanted) {
    for (const SourceId id : PathOf(guards, start)) {
      if (!seen[static_cast<size_t>(id)]) gathered.push_back(id);
      seen[static_cast<size_t>(id)] = true;
    }
  }
  std::vector<PyObject*> loaded(gathered.size());
  if (!guards::GuardProgram(guards, gathered).Evaluate(frame, loaded.data())) return;
  for (size_t i = 0; i < gathered.size(); ++i)
    values_[static_cast<size_t>(gathered[i])] = bridge::Ref::Steal(loaded[i]);
}

}  // namespace dynamo::runtime
