#include "codegen/cpu/testing/runner.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <stdexcept>
#include <utility>
#include <vector>

#include "codegen/cpu/parallel_for.h"

namespace dynamo::codegen::cpu {
namespace {

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

size_t PageBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

}  // namespace

FencedMemory::FencedMemory(size_t bytes)
    : bytes_(bytes),
      mapped_bytes_((bytes / PageBytes() + 2) * PageBytes()),
      mapping_(mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (mapping_ == MAP_FAILED) throw std::bad_alloc();
  std::byte* fence = static_cast<std::byte*>(mapping_) + mapped_bytes_ - PageBytes();
  mprotect(fence, PageBytes(), PROT_NONE);
  data_ = fence - bytes;
}

FencedMemory::~FencedMemory() { munmap(mapping_, mapped_bytes_); }

Runner::Runner(kernel::Builder& builder, Isa isa)
    : kernel_(ValueOrThrow(builder.Finish())),
      compiled_(ValueOrThrow(CompileKernels({kernel_}, ValueOrThrow(HostTarget(isa)))).front()),
      workers_(ThreadCount()),
      scratch_(kernel_.scratch_bytes.constant() * workers_) {
  std::ranges::fill(scratch_.As<uint8_t>(), 0xff);
}

int32_t Runner::Run(const std::vector<void*>& buffers) const {
  std::atomic<int32_t> failure = 0;
  ParallelFor(kernel_.task_count.constant(), workers_, [&](int64_t begin, int64_t end, int worker) {
    std::byte* scratch = scratch_.As<std::byte>().data() + worker * kernel_.scratch_bytes.constant();
    if (const int32_t status = compiled_.function(buffers.data(), begin, end, scratch)) failure = status;
  });
  return failure;
}

}  // namespace dynamo::codegen::cpu
