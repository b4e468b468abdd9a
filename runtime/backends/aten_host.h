#pragma once

#include <Python.h>

#include <cstdint>
#include <span>
#include <utility>

#include "codegen/plan/host.h"
#include "graph/aten/lower.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Makes the opaque calls of one run of a plan through ATen, and holds the GIL for it. A failed call leaves the Python
// error set. Borrows everything that it is given.
class AtenHost final : public codegen::Host {
 public:
  AtenHost(const tracer::Recording& recording, std::span<const graph::aten::OpaqueCall> calls,
           std::span<const int64_t> symbols, int device)
      : recording_(recording), calls_(calls), symbols_(symbols), device_(device) {}

  std::span<const int64_t> symbols() const { return symbols_; }

  // Lets other threads run until TakeGil(), except during opaque calls. That does nothing if the GIL is held.
  void ReleaseGil() { released_ = PyEval_SaveThread(); }
  void TakeGil() {
    if (released_ != nullptr) PyEval_RestoreThread(std::exchange(released_, nullptr));
  }

  bool Call(int64_t id, std::span<const codegen::HostTensor> operands,
            std::span<const codegen::HostTensor> results) override;

  // Whether a call that may have any effect has begun.
  bool made_external_call() const { return made_external_call_; }

 private:
  bool CallWithGil(const graph::aten::OpaqueCall& opaque, std::span<const codegen::HostTensor> operands,
                   std::span<const codegen::HostTensor> results);

  const tracer::Recording& recording_;
  std::span<const graph::aten::OpaqueCall> calls_;
  std::span<const int64_t> symbols_;
  int device_;                         // Of the plan.
  PyThreadState* released_ = nullptr;  // While the GIL is released.
  bool made_external_call_ = false;
};

}  // namespace dynamo::runtime
