#include "bridge/python/c_stack.h"

#include <pthread.h>

#include <cstdint>

namespace dynamo::bridge {
namespace {

uintptr_t LowestAddress() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return reinterpret_cast<uintptr_t>(lowest);
}

}  // namespace

size_t StackRoom() {
  thread_local const uintptr_t lowest = LowestAddress();
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - lowest;  // Below the stack, this wraps around.
}

}  // namespace dynamo::bridge
