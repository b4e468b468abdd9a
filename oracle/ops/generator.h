// Random graphs of ATen calls, drawn from the op table.

#pragma once

#include <rapidcheck.h>

#include <string>
#include <vector>

#include "oracle/ops/catalog.h"

namespace dynamo::oracle::ops {

// Python tests that shrink. Each runs with one of `isas`, the widest of which comes first. `catalog` must outlive the
// generator and its values.
rc::Gen<std::string> ArbitraryTest(const Catalog& catalog, std::vector<std::string> isas);

}  // namespace dynamo::oracle::ops
