// Memory in which a kernel's stray accesses show.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace dynamo::codegen {

// A buffer between two inaccessible pages. One end touches its page, so that even a read past it faults. The slack at
// the other end, like the buffer itself, starts out filled with kCanary.
class GuardedBuffer {
 public:
  enum class Flush : std::uint8_t { kStart, kEnd };
  static constexpr std::byte kCanary{0xcb};

  // data() is null if the memory cannot be mapped.
  GuardedBuffer(std::size_t bytes, Flush flush);
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer();

  std::byte* data() const { return buffer_.data(); }
  // Makes every later write fault.
  void Freeze();
  // Whether every byte between the guard pages is kCanary. Wipe the bytes that may differ first.
  bool IsBlank() const;
  // The same for the bytes outside the buffer.
  bool IsSlackBlank() const;

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> accessible_;
  std::span<std::byte> buffer_;
};

}  // namespace dynamo::codegen
