#pragma once

#include <vector>

#include "bridge/python/ref.h"

namespace dynamo::bridge {

// A copy of the state of PyTorch's default generators.
// Both methods preserve any Python error that is set.
class RandomState {
 public:
  // Holds nothing, so Restore() does nothing.
  RandomState() = default;

  static RandomState Capture();
  void Restore() const;

 private:
  std::vector<Ref> states_;  // The CPU's, then those of the CUDA devices if they are in use.
};

}  // namespace dynamo::bridge
