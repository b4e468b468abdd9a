#pragma once

#include <cstddef>

namespace dynamo::bridge {

// The bytes that are left of the calling thread's C stack. Very large if that cannot be told, as on a coroutine
// library's own stack. Needs no GIL.
size_t StackRoom();

}  // namespace dynamo::bridge
