#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace dynamo::callbacks {

// What is being compiled. All but kDynamo, the compilation of a frame, are for backends.
enum class Trigger : uint8_t { kDynamo = 1, kLazyBackward = 2, kTritonAutotuning = 3, kCudagraphRecording = 4 };

struct CallbackArgs {
  Trigger trigger = Trigger::kDynamo;
  std::string compile_id;
};

enum class Phase : uint8_t { kStart, kEnd };

class Callback {
 public:
  virtual ~Callback() = default;

  // A failure stops the callbacks after this one, and is returned to whoever ran them.
  virtual absl::Status Run(const CallbackArgs& args) = 0;
};

// An interpreter that keeps callbacks in lists of its own, and that may have a lock of its own.
class CallbackHost {
 public:
  virtual ~CallbackHost() = default;

  virtual absl::Status Run(Phase phase, const CallbackArgs& args) = 0;
  virtual void Clear() = 0;
  // Calls `wait`, having let go of whatever another thread needs to finish its callbacks.
  virtual void Block(absl::FunctionRef<void()> wait) = 0;
};

// Runs callbacks around compilations. One counter spans all threads: start callbacks run when it goes from 0 to 1 and
// end callbacks when it returns to 0, so nested and overlapping compilations share one pair.
//
// Thread-safe. No mutex is held while a callback runs or is destroyed, so a callback may take the GIL, use the handler
// or compile. A forked child keeps only the compilations of the thread that forked.
class CallbackHandler {
 public:
  // Callbacks run in order of registration. One registered twice runs twice; a null one is ignored. Changes made while
  // callbacks are running take effect from the next run.
  void Register(Phase phase, std::shared_ptr<Callback> callback);

  // The host's callbacks run after the registered ones, and Clear() clears them too. With a host, a thread that begins
  // or ends a compilation first waits for the callbacks that another is running, so starts and ends alternate.
  void SetHost(std::shared_ptr<CallbackHost> host);

  // Removes the first registration of this very object, or returns NotFound. To remove by another kind of equality,
  // find the object in List() first.
  absl::Status Remove(Phase phase, const Callback& callback);

  // Removes every callback, or returns FailedPrecondition during a compilation.
  absl::Status Clear();

  std::vector<std::shared_ptr<Callback>> List(Phase phase) const;

  // Runs the callbacks of `phase` up to the first failure, whatever the counter says.
  absl::Status Run(Phase phase, const CallbackArgs& args) const;

  // Bracket a compilation. Every BeginCompilation() needs its EndCompilation(), even one that failed. An
  // EndCompilation() too many returns FailedPrecondition.
  absl::Status BeginCompilation(const CallbackArgs& args);
  absl::Status EndCompilation(const CallbackArgs& args);

  // Begins a compilation, calls `compile` unless that failed, and ends it, even if `compile` throws. Returns the first
  // failure.
  absl::Status RunCompilation(const CallbackArgs& args, absl::FunctionRef<absl::Status()> compile);

 private:
  using Callbacks = std::vector<std::shared_ptr<Callback>>;
  using Thread = uint64_t;  // Never 0, and never used again.
  class Turn;

  Callbacks& CallbacksOf(Phase phase) { return phase == Phase::kStart ? start_callbacks_ : end_callbacks_; }
  std::shared_ptr<CallbackHost> host() const;
  // Takes the mutex, and forgets the threads that a fork has left behind.
  std::unique_lock<std::mutex> LockThreads();

  Callbacks start_callbacks_;
  Callbacks end_callbacks_;
  std::shared_ptr<CallbackHost> host_;
  std::vector<Thread> compiling_;  // One for each open compilation.
  Thread turn_ = 0;                // The one that may run callbacks.
  int forks_seen_ = 0;
};

}  // namespace dynamo::callbacks
