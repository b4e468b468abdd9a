#include "codegen/plan/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace dynamo::codegen {
namespace {

// They are all alike if they equal themselves shifted by one.
bool AreCanaries(std::span<const std::byte> bytes) {
  return bytes.empty() ||
         (bytes[0] == GuardedBuffer::kCanary && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace

GuardedBuffer::GuardedBuffer(std::size_t bytes, Flush flush) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t rounded = (bytes + page - 1) / page * page;
  void* start = mmap(nullptr, rounded + (2 * page), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return;
  mapping_ = {static_cast<std::byte*>(start), rounded + (2 * page)};
  if (mprotect(&mapping_[page], rounded, PROT_READ | PROT_WRITE) != 0) return;
  accessible_ = mapping_.subspan(page, rounded);
  buffer_ = flush == Flush::kStart ? accessible_.first(bytes) : accessible_.last(bytes);
  std::ranges::fill(accessible_, kCanary);
}

GuardedBuffer::~GuardedBuffer() {
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
}

void GuardedBuffer::Freeze() { mprotect(accessible_.data(), accessible_.size(), PROT_READ); }

bool GuardedBuffer::IsBlank() const { return AreCanaries(accessible_); }

bool GuardedBuffer::IsSlackBlank() const {
  return AreCanaries({accessible_.begin(), buffer_.begin()}) && AreCanaries({buffer_.end(), accessible_.end()});
}

}  // namespace dynamo::codegen
