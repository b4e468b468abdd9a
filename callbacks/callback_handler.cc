#include "callbacks/callback_handler.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace dynamo::callbacks {

void CallbackHandler::Register(Phase phase, std::shared_ptr<Callback> callback) {
  if (callback == nullptr) return;
  const std::lock_guard lock(mutex_);
  CallbacksOf(phase).push_back(std::move(callback));
}

absl::Status CallbackHandler::Remove(Phase phase, const Callback& callback) {
  std::shared_ptr<Callback> removed;  // Outlives the lock.
  const std::lock_guard lock(mutex_);
  Callbacks& callbacks = CallbacksOf(phase);
  const auto found = std::ranges::find_if(callbacks, [&](const auto& entry) { return entry.get() == &callback; });
  if (found == callbacks.end()) return absl::NotFoundError("the callback is not registered");
  removed = std::move(*found);
  callbacks.erase(found);
  return absl::OkStatus();
}

absl::Status CallbackHandler::Clear() {
  Callbacks removed[2];  // Outlive the lock.
  const std::lock_guard lock(mutex_);
  if (open_compilations_ > 0) return absl::FailedPreconditionError("callbacks cannot be cleared during a compilation");
  removed[0].swap(start_callbacks_);
  removed[1].swap(end_callbacks_);
  return absl::OkStatus();
}

std::vector<std::shared_ptr<Callback>> CallbackHandler::List(Phase phase) const {
  const std::lock_guard lock(mutex_);
  return phase == Phase::kStart ? start_callbacks_ : end_callbacks_;
}

absl::Status CallbackHandler::Run(Phase phase, const CallbackArgs& args) const {
  for (const std::shared_ptr<Callback>& callback : List(phase)) {
    if (absl::Status status = callback->Run(args); !status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status CallbackHandler::BeginCompilation(const CallbackArgs& args) {
  {
    const std::lock_guard lock(mutex_);
    if (++open_compilations_ > 1) return absl::OkStatus();
  }
  return Run(Phase::kStart, args);
}

absl::Status CallbackHandler::EndCompilation(const CallbackArgs& args) {
  {
    const std::lock_guard lock(mutex_);
    if (open_compilations_ == 0) return absl::FailedPreconditionError("no compilation is in progress");
    if (--open_compilations_ > 0) return absl::OkStatus();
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
