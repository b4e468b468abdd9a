// Runs a kernel's source, compiled for the host, as a grid of blocks. A thread is a fibre, which runs until it needs
// its warp or its block. Each access to memory is checked for bounds, alignment and races.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dynamo::codegen::cuda::testing {

// What compiled source calls. The same declaration stands in the header that modules.cc gives it.
struct Hooks {
  unsigned (*block)();
  unsigned (*thread)();
  unsigned char* (*shared)(size_t bytes);
  void (*touch)(const void* address, size_t bytes, int kind);  // 0 reads, 1 writes, and 2 adds atomically.
  void (*barrier)();
  uint64_t (*exchange)(uint64_t bits, int mask);
  void (*fail_assertion)();
  void (*fault)(const char* what);
};
const Hooks& EmulatorHooks();

// Runs one thread.
using Entry = void (*)(const uint64_t* parameters);

inline constexpr unsigned kMaxThreads = 1024;

// Needs the machine's lock. A fault or a failed assertion ends the launch, and sets the machine's error.
void RunGrid(Entry entry, const uint64_t* parameters, unsigned blocks, unsigned threads);

}  // namespace dynamo::codegen::cuda::testing
