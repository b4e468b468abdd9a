#pragma once

#include "bridge/python/ref.h"

namespace dynamo::bridge {

// A copy of the state of PyTorch's default CPU generator. Both methods preserve any Python error that is set.
class RandomState {
 public:
  // Holds nothing, so Restore() does nothing.
  RandomState() = default;

  static RandomState Capture();
  void Restore() const;

 private:
  Ref state_;
};

}  // namespace dynamo::bridge
