#include "callbacks/compile_id.h"

#include "absl/strings/str_cat.h"

namespace dynamo::callbacks {

std::string ToString(const CompileId& id) {
  const std::string prefix = id.compiled_autograd_id ? absl::StrCat("!", *id.compiled_autograd_id, "/") : "";
  return absl::StrCat(prefix, id.frame_id, "/", id.frame_compile_id);
}

}  // namespace dynamo::callbacks
