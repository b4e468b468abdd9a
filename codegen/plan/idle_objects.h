#pragma once

#include <array>
#include <atomic>
#include <memory>

namespace dynamo::codegen {

// Keeps a few objects between uses. They are handed over by atomic exchange, so there is no lock for a fork to catch
// held. Thread-safe.
template <typename T>
class IdleObjects {
 public:
  IdleObjects() = default;
  IdleObjects(const IdleObjects&) = delete;
  IdleObjects& operator=(const IdleObjects&) = delete;
  ~IdleObjects() { Clear(); }

  // The one that was put here last, or null.
  std::unique_ptr<T> Take() {
    for (std::atomic<T*>& slot : slots_) {
      if (T* idle = slot.exchange(nullptr, std::memory_order_acquire)) return std::unique_ptr<T>(idle);
    }
    return nullptr;
  }

  void Put(std::unique_ptr<T> object) {
    for (std::atomic<T*>& slot : slots_) {
      object.reset(slot.exchange(object.release(), std::memory_order_acq_rel));
      if (object == nullptr) return;
    }
  }

  void Clear() {
    for (std::atomic<T*>& slot : slots_) delete slot.exchange(nullptr, std::memory_order_acquire);
  }

 private:
  std::array<std::atomic<T*>, 16> slots_{};
};

}  // namespace dynamo::codegen
