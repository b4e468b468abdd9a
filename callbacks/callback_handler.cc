#include "callbacks/callback_handler.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace dynamo::callbacks {
namespace {

uint64_t ThisThread() {
  static std::atomic<uint64_t> count = 0;
  thread_local const uint64_t number = ++count;
  return number;
}

// All handlers share one mutex, so that a fork can wait for it. A child gets a new one, on which nobody waits.
struct Process {
  int forks = 0;
  uint64_t forking_thread = 0;
  std::mutex mutex = {};
  std::condition_variable turn_ended = {};
};

Process*& ThisProcess() {
  static Process* process = [] {
    pthread_atfork(
        [] { ThisProcess()->mutex.lock(); }, [] { ThisProcess()->mutex.unlock(); },
        [] { ThisProcess() = new Process{.forks = ThisProcess()->forks + 1, .forking_thread = ThisThread()}; });
    return new Process;
  }();
  return process;
}

std::unique_lock<std::mutex> Lock() { return std::unique_lock(ThisProcess()->mutex); }

}  // namespace

// The right to change the counter and to run the callbacks that this calls for. Re-entrant.
class CallbackHandler::Turn {
 public:
  explicit Turn(CallbackHandler& handler) : handler_(handler) {
    const std::shared_ptr<CallbackHost> host = handler.host();
    while (host != nullptr && !TryToTake()) {
      host->Block([&] {
        auto lock = handler.LockThreads();
        ThisProcess()->turn_ended.wait(lock, [&] { return handler.turn_ == 0; });
      });
    }
  }

  ~Turn() {
    if (!taken_) return;
    const auto lock = handler_.LockThreads();
    handler_.turn_ = 0;
    ThisProcess()->turn_ended.notify_all();
  }

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  bool TryToTake() {
    const auto lock = handler_.LockThreads();
    taken_ = handler_.turn_ == 0;
    if (taken_) handler_.turn_ = ThisThread();
    return handler_.turn_ == ThisThread();
  }

  CallbackHandler& handler_;
  bool taken_ = false;
};

std::unique_lock<std::mutex> CallbackHandler::LockThreads() {
  auto lock = Lock();
  const Process& process = *ThisProcess();
  if (std::exchange(forks_seen_, process.forks) != process.forks) {
    std::erase_if(compiling_, [&](Thread thread) { return thread != process.forking_thread; });
    if (turn_ != process.forking_thread) turn_ = 0;
  }
  return lock;
}

std::shared_ptr<CallbackHost> CallbackHandler::host() const {
  const auto lock = Lock();
  return host_;
}

void CallbackHandler::Register(Phase phase, std::shared_ptr<Callback> callback) {
  if (callback == nullptr) return;
  const auto lock = Lock();
  CallbacksOf(phase).push_back(std::move(callback));
}

void CallbackHandler::SetHost(std::shared_ptr<CallbackHost> host) {
  const auto lock = Lock();
  host_.swap(host);  // The former one outlives the lock.
}

absl::Status CallbackHandler::Remove(Phase phase, const Callback& callback) {
  std::shared_ptr<Callback> removed;  // Outlives the lock.
  const auto lock = Lock();
  Callbacks& callbacks = CallbacksOf(phase);
  const auto found = std::ranges::find_if(callbacks, [&](const auto& entry) { return entry.get() == &callback; });
  if (found == callbacks.end()) return absl::NotFoundError("the callback is not registered");
  removed = std::move(*found);
  callbacks.erase(found);
  return absl::OkStatus();
}

absl::Status CallbackHandler::Clear() {
  Callbacks removed[2];  // Outlive the lock.
  {
    const auto lock = LockThreads();
    if (!compiling_.empty()) return absl::FailedPreconditionError("callbacks cannot be cleared during a compilation");
    removed[0].swap(start_callbacks_);
    removed[1].swap(end_callbacks_);
  }
  if (const std::shared_ptr<CallbackHost> hosted = host()) hosted->Clear();
  return absl::OkStatus();
}

std::vector<std::shared_ptr<Callback>> CallbackHandler::List(Phase phase) const {
  const auto lock = Lock();
  return phase == Phase::kStart ? start_callbacks_ : end_callbacks_;
}

absl::Status CallbackHandler::Run(Phase phase, const CallbackArgs& args) const {
  for (const std::shared_ptr<Callback>& callback : List(phase)) {
    if (absl::Status status = callback->Run(args); !status.ok()) return status;
  }
  const std::shared_ptr<CallbackHost> hosted = host();
  return hosted != nullptr ? hosted->Run(phase, args) : absl::OkStatus();
}

absl::Status CallbackHandler::BeginCompilation(const CallbackArgs& args) {
  const Turn turn(*this);
  {
    const auto lock = LockThreads();
    compiling_.push_back(ThisThread());
    if (compiling_.size() > 1) return absl::OkStatus();
  }
  return Run(Phase::kStart, args);
}

absl::Status CallbackHandler::EndCompilation(const CallbackArgs& args) {
  const Turn turn(*this);
  {
    const auto lock = LockThreads();
    if (compiling_.empty()) return absl::FailedPreconditionError("no compilation is in progress");
    const auto own = std::ranges::find(compiling_, ThisThread());
    compiling_.erase(own != compiling_.end() ? own : compiling_.begin());  // Another thread may have begun it.
    if (!compiling_.empty()) return absl::OkStatus();
  }
  return Run(Phase::kEnd, args);
}

absl::Status CallbackHandler::RunCompilation(const CallbackArgs& args, absl::FunctionRef<absl::Status()> compile) {
  absl::Cleanup end_on_exception = [&] { EndCompilation(args).IgnoreError(); };
  absl::Status status = BeginCompilation(args);
  if (status.ok()) status = compile();
  std::move(end_on_exception).Cancel();
  status.Update(EndCompilation(args));
  return status;
}

}  // namespace dynamo::callbacks
