// Memory for the inputs or outputs of a plan.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace dynamo::codegen {

class OwnedBuffers {
 public:
  // Appends one that is aligned as an arena is, and not initialised. False if memory runs out.
  bool Add(int64_t bytes);
  // Its address becomes null.
  void Free(size_t number);
  const std::vector<void*>& addresses() const { return addresses_; }

 private:
  std::vector<std::unique_ptr<void, decltype(&std::free)>> owners_;
  std::vector<void*> addresses_;
};

}  // namespace dynamo::codegen
