#include "codegen/cuda/testing/double/emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "codegen/cuda/testing/double/machine.h"

namespace dynamo::codegen::cuda::testing {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kMaxSharedBytes = 48 << 10;

enum class State : uint8_t { kRunning, kAtExchange, kAtBarrier, kDone };

// swapcontext() makes a system call, which would take most of the time, so it only starts each fibre.
using Jump = std::array<void*, 5>;
// Their callers must not learn which registers they seem to leave alone.
// NOLINTBEGIN(clang-diagnostic-unknown-attributes)
[[gnu::noipa]] void JumpTo(Jump& target) { __builtin_longjmp(target.data(), 1); }
[[gnu::noipa]] void Switch(Jump& from, Jump& to) {
  if (__builtin_setjmp(from.data()) == 0) JumpTo(to);
}

struct Fibre {
  std::unique_ptr<std::byte[]> stack;
  Jump resume = {};
  State state = State::kDone;
  std::array<uint64_t, 2> offers = {};  // A thread may make its next offer before its partner has taken the last.
  unsigned exchanges = 0;
};

class Emulator {
 public:
  static Emulator& Instance() {
    static auto& emulator = *new Emulator;
    return emulator;
  }

  void Run(Entry entry, const uint64_t* parameters, unsigned blocks, unsigned threads) {
    entry_ = entry;
    parameters_ = parameters;
    threads_ = threads;
    launch_start_ = block_start_ = next_number_;
    recent_ = {};
    // Code that needs an order fails in one of the two.
    is_reversed_ = !is_reversed_;
    for (unsigned k = 0; k < blocks && controls().error == 0; ++k) {
      block_ = is_reversed_ ? blocks - 1 - k : k;
      RunBlock();
    }
  }

  unsigned block() const { return block_; }
  unsigned thread() const { return thread_; }

  unsigned char* Shared(size_t bytes) {
    if (bytes > kMaxSharedBytes) Stop("a block has more than 48 KB of shared memory");
    shared_.bytes = bytes;
    return reinterpret_cast<unsigned char*>(shared_.start);
  }

  void Touch(const void* address, size_t bytes, int kind) {
    if (Allocation{fibres_[thread_].stack.get(), kStackBytes}.Holds(address, bytes)) return;
    if (std::has_single_bit(bytes) && reinterpret_cast<uintptr_t>(address) % bytes != 0)
      Stop("an access is misaligned");
    if (shared_.Holds(address, bytes)) return CheckRaces(shared_, address, bytes, kind, phase_start_);
    const auto known = std::ranges::find_if(
        recent_, [&](const Allocation* each) { return each != nullptr && each->Holds(address, bytes); });
    Allocation* allocation =
        known != recent_.end() ? *known : recent_[next_recent_++ % recent_.size()] = FindAllocation(address, bytes);
    if (allocation == nullptr) Stop(kind == 0 ? "a read is out of bounds" : "a write is out of bounds");
    if (controls().checks_races && kind != 2) CheckRaces(*allocation, address, bytes, kind, launch_start_);
  }

  void Barrier() { Yield(State::kAtBarrier); }

  uint64_t Exchange(uint64_t bits, int mask) {
    const unsigned turn = fibres_[thread_].exchanges++ % 2;
    fibres_[thread_].offers[turn] = bits;
    Yield(State::kAtExchange);
    return fibres_[thread_ ^ (mask % kWarp)].offers[turn];
  }

  void Stop(std::string_view what) {
    Fault(absl::StrCat(what, ", in thread ", thread_, " of block ", block_));
    Abandon();
  }

  void FailAssertion() {
    controls().error = api::CUDA_ERROR_ASSERT;
    Abandon();
  }

 private:
  static void Main() {
    for (Emulator& self = Instance();; self.Yield(State::kDone)) self.entry_(self.parameters_);
  }

  void Yield(State state) {
    fibres_[thread_].state = state;
    Switch(fibres_[thread_].resume, scheduler_);
  }

  // The fibre stays in the middle of its kernel, so its next use starts it afresh.
  void Abandon() { JumpTo(scheduler_); }

  [[gnu::noipa]] void Start(Fibre& fibre) {
    if (fibre.stack == nullptr) fibre.stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = fibre.stack.get(), .ss_size = kStackBytes};
    context.uc_link = nullptr;
    makecontext(&context, Main, 0);
    if (__builtin_setjmp(scheduler_.data()) == 0) setcontext(&context);
  }

  void Resume(unsigned thread, bool begins) {
    thread_ = thread;
    Fibre& fibre = fibres_[thread];
    const bool is_lost = begins && (fibre.stack == nullptr || fibre.state != State::kDone);
    if (begins) fibre.exchanges = 0;
    fibre.state = State::kRunning;
    is_lost ? Start(fibre) : Switch(scheduler_, fibre.resume);
  }

  bool AllAgree(unsigned first, unsigned count) const {
    return std::ranges::all_of(std::span(fibres_).subspan(first, count),
                               [&](const Fibre& each) { return each.state == fibres_[first].state; });
  }

  // Until it is at a barrier, or done.
  void RunWarp(unsigned first, bool begins) {
    do {
      for (unsigned k = 0; k < kWarp && controls().error == 0; ++k)
        Resume(first + (is_reversed_ ? kWarp - 1 - k : k), begins);
      begins = false;
      if (!AllAgree(first, kWarp)) Fault("the threads of a warp do not all reach the same exchange or barrier");
    } while (controls().error == 0 && fibres_[first].state == State::kAtExchange);
  }

  void RunBlock() {
    shared_.bytes = 0;
    block_start_ = next_number_;
    bool begins = true;
    do {
      phase_start_ = next_number_;
      next_number_ += threads_;
      for (unsigned k = 0; k < threads_ && controls().error == 0; k += kWarp)
        RunWarp(is_reversed_ ? threads_ - kWarp - k : k, begins);
      begins = false;
      if (!AllAgree(0, threads_)) Fault("the threads of a block do not all reach the same barrier");
    } while (controls().error == 0 && fibres_[0].state == State::kAtBarrier);
  }

  // Accesses by other threads, whose numbers are `since` or more, are not ordered with this one. For shared memory a
  // thread takes a new number at each barrier.
  void CheckRaces(Allocation& memory, const void* address, size_t bytes, int kind, uint32_t since) {
    const bool is_shared = &memory == &shared_;
    const uint32_t self = (is_shared ? phase_start_ : block_start_) + thread_;
    const auto is_other = [&](uint32_t number) { return number >= since && number != self; };
    memory.shadows.resize(std::max(memory.shadows.size(), memory.bytes));
    for (Shadow& shadow :
         std::span(memory.shadows).subspan(static_cast<const std::byte*>(address) - memory.start, bytes)) {
      if (is_other(shadow.writer)) Stop("an access races with another thread's write");
      const bool has_other_readers = shadow.reader >= since && (shadow.has_more_readers || shadow.reader != self);
      if (kind != 0) {
        if (has_other_readers) Stop("a write races with another thread's read");
        shadow.writer = self;
        continue;
      }
      if (is_shared && shadow.writer < block_start_) Stop("shared memory is read before it is written");
      shadow.has_more_readers = has_other_readers;
      shadow.reader = self;
    }
  }

  Entry entry_ = nullptr;
  const uint64_t* parameters_ = nullptr;
  unsigned threads_ = 0;
  unsigned block_ = 0;
  unsigned thread_ = 0;
  bool is_reversed_ = true;
  uint32_t next_number_ = 1;
  uint32_t launch_start_ = 0;
  uint32_t block_start_ = 0;
  uint32_t phase_start_ = 0;
  Jump scheduler_ = {};
  std::array<Fibre, kMaxThreads> fibres_;
  alignas(16) std::array<std::byte, kMaxSharedBytes> shared_bytes_ = {};
  Allocation shared_ = {shared_bytes_.data()};
  std::array<Allocation*, 4> recent_ = {};
  size_t next_recent_ = 0;
};

// NOLINTEND(clang-diagnostic-unknown-attributes)

}  // namespace

const Hooks& EmulatorHooks() {
  static constexpr Hooks kHooks = {
      [] { return Emulator::Instance().block(); },
      [] { return Emulator::Instance().thread(); },
      [](size_t bytes) { return Emulator::Instance().Shared(bytes); },
      [](const void* address, size_t bytes, int kind) { Emulator::Instance().Touch(address, bytes, kind); },
      [] { Emulator::Instance().Barrier(); },
      [](uint64_t bits, int mask) { return Emulator::Instance().Exchange(bits, mask); },
      [] { Emulator::Instance().FailAssertion(); },
      [](const char* what) { Emulator::Instance().Stop(what); },
  };
  return kHooks;
}

void RunGrid(Entry entry, const uint64_t* parameters, unsigned blocks, unsigned threads) {
  Emulator::Instance().Run(entry, parameters, blocks, threads);
}

}  // namespace dynamo::codegen::cuda::testing
