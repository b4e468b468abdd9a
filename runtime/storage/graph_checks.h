// What backends take for granted about a recording, and a stored one therefore has to show. Each function refuses with
// a PackageError. None can tell whether a call really gives the tensor that is stored for it.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "graph/aten/program.h"
#include "tracer/recording/compound.h"

namespace dynamo::runtime::storage {

// No size or stride is negative, and no count of elements or bytes can overflow.
void CheckLayout(std::span<const int64_t> sizes, std::span<const int64_t> strides, int64_t offset);

// The lists in `value` are not nested too deeply to walk, as one that holds itself is.
void CheckNesting(PyObject* value);

// It has the regions, the leading operands and the function that its kind needs.
void CheckCompound(const tracer::Compound& compound);

// Follows a program from its inputs on: each tensor is made once, and before it or a view of it is used.
class MadeTensors {
 public:
  explicit MadeTensors(const graph::aten::Program& program) : program_(program), made_(program.num_tensors()) {}

  void AddInput(graph::aten::TensorId id);
  void AddCall(const graph::aten::Call& call);
  void Use(graph::aten::TensorId id) const;

 private:
  void Add(graph::aten::TensorId id);

  const graph::aten::Program& program_;
  std::vector<bool> made_;
};

}  // namespace dynamo::runtime::storage
