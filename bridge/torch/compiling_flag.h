#pragma once

#include "bridge/python/ref.h"

namespace dynamo::bridge {

// Makes `torch.compiler.is_compiling()` true while it lives. In some releases the flag is the process's, so only one
// thread at a time may have one of these. Needs the GIL, and keeps the pending exception.
class CompilingFlag {
 public:
  CompilingFlag();
  ~CompilingFlag();
  CompilingFlag(const CompilingFlag&) = delete;
  CompilingFlag& operator=(const CompilingFlag&) = delete;

 private:
  bool was_set_ = false;
  Ref session_;  // Where the flag is the thread's.
};

}  // namespace dynamo::bridge
