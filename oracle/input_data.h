// Random contents for a graph's inputs.

#pragma once

#include <cstdint>
#include <vector>

#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "oracle/interpreter.h"
#include "oracle/random.h"

namespace dynamo::oracle {

enum class DataStyle : std::uint8_t {
  kSmallIntegers,  // Sums and products are exact, and ties are common.
  kOrdinary,
  kWide,           // Magnitudes from tiny to huge.
  kRarelySpecial,  // Ordinary, with a few NaNs, infinities, zeros and extremes.
  kMostlySpecial,
};
inline constexpr int kDataStyles = 5;

graph::Scalar RandomScalar(Random& random, graph::DType dtype, DataStyle style);

// The style is `seed % kDataStyles`. An input's contents depend on its type and not on its number, so most survive the
// removal of other inputs. Requires CheckInterpretable(graph).
std::vector<Storage> RandomInputs(const graph::Graph& graph, std::uint64_t seed);

}  // namespace dynamo::oracle
