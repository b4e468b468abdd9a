#pragma once

#include <Python.h>

#include <vector>

#include "bridge/python/ref.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"

namespace dynamo::bridge {

// Puts back, when it dies, what foreign code such as a backend might leave changed: Python's, the CPU's and CUDA's
// random state, grad and inference mode, autocast, the default dtype, the determinism flags, the matmul precision, the
// thread's dispatch keys, and the stacks of torch-function and dispatch modes. Needs the GIL, and keeps the pending
// exception.
class GlobalStateGuard {
 public:
  GlobalStateGuard();
  ~GlobalStateGuard();
  GlobalStateGuard(const GlobalStateGuard&) = delete;
  GlobalStateGuard& operator=(const GlobalStateGuard&) = delete;

 private:
  bool grad_;
  ModeRestorer modes_;
  ScopedGuard thread_state_;
  std::vector<Ref> restorers_;  // Each is called with no arguments.
};

}  // namespace dynamo::bridge
