// Gives each of a schedule's buffers an address.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/fusion/schedule.h"
#include "codegen/plan/contents.h"

namespace dynamo::codegen {

// A temporary holds its place in the arena from the first step that touches it to the last.
class Placement {
 public:
  explicit Placement(const Schedule& schedule);

  int64_t arena_bytes() const { return arena_bytes_; }
  const std::vector<Temporary>& temporaries() const { return temporaries_; }
  std::vector<Address> Addresses(const Step& step) const;

 private:
  std::vector<Address> starts_;  // By buffer.
  std::vector<Temporary> temporaries_;
  int64_t arena_bytes_ = 0;
};

}  // namespace dynamo::codegen
