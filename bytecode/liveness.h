#pragma once

#include <cstdint>
#include <vector>

#include "bytecode/code.h"

namespace dynamo::bytecode {

// Which slots the rest of a frame may read before it overwrites them, on any path, those through handlers included.
//
// Deleting a variable reads it, and so does any use of a cell. Only instructions count: a dead variable can still be
// observed through `locals()`, through a bare `super()`, and by when its finaliser runs.
class Liveness {
 public:
  // `code` must be well formed, as the results of Decode() are. No reference to it is kept.
  explicit Liveness(const Code& code);

  // Whether `slot` is live on entry to the instruction at `index`.
  bool IsLive(int index, int slot) const;

 private:
  bool Update(const Code& code, int index);

  size_t words_per_instruction_;
  std::vector<uint64_t> bits_;
};

}  // namespace dynamo::bytecode
