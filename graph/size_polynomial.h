// Sizes as polynomials in their atoms. Private to the size_*.cc files.

#pragma once

#include <vector>

#include "graph/size.h"

namespace dynamo::graph {

struct WeightedVariable {
  Size variable;  // A product of atoms that are not fixed, or 1.
  Size weight;    // Fixed.
};

// The sum of `variable * weight` over the result is `size`. No variable comes twice.
std::vector<WeightedVariable> GroupByVariables(Size size);

// Long division, for as long as the leading term of `b` divides that of what is left.
Size PolynomialQuotient(Size a, Size b);

}  // namespace dynamo::graph
