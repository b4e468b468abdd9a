// Gives each of a schedule's buffers an address.
#pragma once

#include <vector>

#include "codegen/fusion/schedule.h"
#include "codegen/plan/contents.h"

namespace dynamo::codegen {

// A temporary is live from the first step that touches it to the last.
class Placement {
 public:
  explicit Placement(const Schedule& schedule);

  const std::vector<Temporary>& temporaries() const { return temporaries_; }
  std::vector<Address> Addresses(const Step& step) const;

 private:
  std::vector<Address> starts_;  // By buffer.
  std::vector<Temporary> temporaries_;
};

}  // namespace dynamo::codegen
