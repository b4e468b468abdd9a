// Memory in which a kernel's stray accesses show.

#pragma once

#include "codegen/plan/guarded_buffer.h"

namespace dynamo::oracle {

using codegen::GuardedBuffer;

}  // namespace dynamo::oracle
