// The ways in which a random graph comes by an operand of a given type.

#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "oracle/random.h"

namespace dynamo::oracle {

class OperandSource {
 public:
  // Borrows all three. `earlier` holds the values to reuse, and must not be empty when any method but Input() runs.
  OperandSource(Random& random, graph::Builder& builder, const std::vector<graph::ValueId>& earlier)
      : random_(random), b_(builder), earlier_(earlier) {}

  // A new input with random strides.
  graph::ValueId Input(const graph::TensorType& type);
  // The numbers of the inputs that do not overlap themselves.
  const std::vector<int>& writable_inputs() const { return writable_inputs_; }

  graph::Scalar AnyScalar(graph::DType dtype);
  // An earlier value, a whole or broadcast input, a constant or an iota.
  graph::ValueId Any(graph::DType dtype, const graph::Sizes& sizes);
  graph::ValueId Like(graph::ValueId x);
  // Mostly below `extent`. The rest must be clamped.
  graph::ValueId Indices(const graph::Sizes& sizes, int extent);

  // `x`, cast or given dimensions of size 1 if it needs to be.
  graph::ValueId Within(graph::DTypeSet dtypes, graph::ValueId x);
  graph::ValueId WithRank(int least, graph::ValueId x);
  // `x` itself, or a new operand with `sizes`: so that templates meet both fused producers and their own edges.
  graph::ValueId FloatOfRank(graph::ValueId x, int rank, const graph::Sizes& sizes);

 private:
  // An earlier value, transposed, reshaped or broadcast to `sizes`, if the one picked fits.
  std::optional<graph::ValueId> Earlier(const graph::Sizes& sizes);

  Random& random_;
  graph::Builder& b_;
  const std::vector<graph::ValueId>& earlier_;
  std::vector<int> writable_inputs_;
};

}  // namespace dynamo::oracle
