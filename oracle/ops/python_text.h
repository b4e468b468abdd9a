// Writes a case as a Python test.

#pragma once

#include <string>
#include <string_view>

#include "graph/aten/program.h"
#include "graph/dtype.h"
#include "oracle/ops/test_case.h"

namespace dynamo::oracle::ops {

// A module with the function `test_graph`.
std::string ToPython(const TestCase& test);

// Such as "torch.float32" and "torch.channels_last".
std::string TorchName(graph::DType dtype);
std::string_view TorchName(graph::aten::MemoryFormat format);

}  // namespace dynamo::oracle::ops
