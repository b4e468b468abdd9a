// What generated code may give for one ATen call: the call is lowered alone and run by the interval interpreter.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/aten/program.h"
#include "graph/dtype.h"
#include "oracle/tensor.h"

namespace dynamo::oracle::ops {

struct Operand {
  graph::DType dtype = graph::DType::kF32;
  Ints sizes;
  Ints strides;
  std::vector<Element> elements;  // In row-major order.
};

struct CallBounds {
  bool may_pass = true;
  bool may_fail = false;
  // Each result and then each operand as the call leaves it, in row-major order.
  std::vector<Operand> tensors;
};

// The tensors of `arguments` are positions in `operands`, which are taken not to overlap each other. Gives nothing for
// a call that would not run as generated code.
std::optional<CallBounds> BoundCall(const std::string& name, std::vector<graph::aten::Argument> arguments,
                                    std::span<const Operand> operands);

}  // namespace dynamo::oracle::ops
