// Keeps what a plan has made of its weights, for as long as they seem unchanged. Needs the GIL.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "bridge/python/ref.h"
#include "runtime/backends/footprint.h"
#include "runtime/backends/runnable_plan.h"

namespace dynamo::runtime {

// The inputs that may be taken for constants: weights that the recording does not write. Empty if there are none.
std::vector<bool> ConstantInputs(const tracer::Recording& recording, const Footprint& footprint);

// Modules of one class share their code, so there is a copy for each set of weights. A weight has changed if its
// tensor, its address or its version is another. Only a write that autograd cannot see, as through `.data`, goes
// unnoticed.
class FrozenWeights {
 public:
  // The footprint and the plan must outlive this.
  FrozenWeights(const Footprint& footprint, const RunnablePlan& plan, const std::vector<bool>& is_constant);

  // Appends the plan's further inputs to `data`. They last as long as the result, which is null if memory runs out.
  std::shared_ptr<const void> Extend(PyObject* const* passed, InputData& data);

 private:
  struct Weight {
    bridge::Ref tensor;  // Weak.
    void* address = nullptr;
    int64_t version = 0;
  };
  struct Copy {
    std::vector<Weight> weights;
    std::shared_ptr<const codegen::OwnedBuffers> buffers;
  };

  int64_t VersionOf(int input, PyObject* const* passed) const;
  bool IsCurrent(const Copy& copy, PyObject* const* passed, const InputData& data) const;
  bool Refresh(PyObject* key, PyObject* const* passed, const InputData& data);

  const Footprint& footprint_;
  const RunnablePlan& plan_;
  std::vector<int> inputs_;
  absl::flat_hash_map<PyObject*, Copy> copies_;  // By the last weight, which may have died.
};

}  // namespace dynamo::runtime
