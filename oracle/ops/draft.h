// A case while it is being generated, and the tensors that its next call may take.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "graph/dtype.h"
#include "oracle/ops/test_case.h"
#include "oracle/random.h"

namespace dynamo::oracle::ops {

struct Type {
  graph::DType dtype = graph::DType::kF32;
  Ints sizes;
};

// A plain value, so that a copy can try a call out.
struct Draft {
  TestCase test;
  Scope scope;
  std::int64_t budget = 0;  // About how many elements a tensor has at most.
  std::string values;       // The style of data that most inputs have.
  Type first_input;         // A type that suits one of the ops to come.

  Type TypeOf(Variable variable) const { return {scope.dtype(variable), scope.sizes(variable)}; }
  // With a random layout. Unless `values` are given, it may overlap an earlier input.
  Variable NewInput(Random& random, const Type& type, const std::string& given_values = "");
  // Often a variable that has this type already, and otherwise a new input.
  Variable Obtain(Random& random, const Type& type, const std::string& given_values = "");
  // Favours the latest.
  std::optional<Variable> Recent(Random& random) const;
};

graph::DType RandomDType(Random& random);

}  // namespace dynamo::oracle::ops
