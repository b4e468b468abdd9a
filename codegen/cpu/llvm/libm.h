#pragma once

#include <string>
#include <vector>

#include "graph/dtype.h"
#include "graph/scalar.h"

namespace dynamo::codegen::cpu::llvm {

// The name in C's maths library of `op` on f32 or f64, or "" if generated code never calls one.
std::string LibmName(graph::ScalarOp op, graph::DType dtype);

struct ExternalSymbol {
  std::string name;
  const void* address;
};

// Every function that generated code may call. Listing them makes kernels independent of how this library was loaded.
std::vector<ExternalSymbol> ExternalSymbols();

}  // namespace dynamo::codegen::cpu::llvm
