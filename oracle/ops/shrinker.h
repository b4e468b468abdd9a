// Simpler versions of a case.

#pragma once

#include <vector>

#include "oracle/ops/test_case.h"

namespace dynamo::oracle::ops {

// Each differs in one respect, and the op table accepts and rejects the same calls in it. The boldest come first, and
// every chain of them ends.
std::vector<TestCase> SmallerCases(const TestCase& test);

}  // namespace dynamo::oracle::ops
