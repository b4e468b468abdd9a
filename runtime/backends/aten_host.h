#pragma once

#include <Python.h>

#include <cstdint>
#include <span>

#include "codegen/plan/plan.h"
#include "graph/aten/lower.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// Makes the opaque calls of one run of a plan through ATen, and holds the GIL for it. A failed call leaves the Python
// error set. Borrows everything that it is given.
class AtenHost final : public codegen::Host {
 public:
  AtenHost(const tracer::Recording& recording, std::span<const graph::aten::OpaqueCall> calls,
           std::span<const int64_t> symbols)
      : recording_(recording), calls_(calls), symbols_(symbols) {}

  // Runs `plan`. With `release_gil`, other threads run meanwhile, except during opaque calls.
  codegen::RunStatus Run(const codegen::Plan& plan, std::span<void* const> inputs, std::span<void* const> outputs,
                         bool release_gil);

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
  PyThreadState* released_ = nullptr;  // While the GIL is released.
  bool made_external_call_ = false;
};

}  // namespace dynamo::runtime
