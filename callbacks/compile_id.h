#pragma once

#include <optional>
#include <string>

namespace dynamo::callbacks {

// Names one compilation in logs, callbacks and profiles.
struct CompileId {
  int frame_id = 0;          // Numbers code objects from 0, in order of first compilation.
  int frame_compile_id = 0;  // Numbers the compilations of one code object from 0.
  std::optional<int> compiled_autograd_id = std::nullopt;

  bool operator==(const CompileId&) const = default;
};

// "0/1", or "!2/0/1" with a `compiled_autograd_id`.
std::string ToString(const CompileId& id);

}  // namespace dynamo::callbacks
