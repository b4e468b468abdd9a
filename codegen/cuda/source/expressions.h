// Spells scalar operations in CUDA C++.
#pragma once

#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "codegen/cuda/source/facts.h"
#include "graph/scalar.h"

namespace dynamo::codegen::cuda {

// The type of an element in memory.
std::string_view TypeName(graph::DType dtype);

// A variable or a literal.
struct Term {
  std::string text;
  graph::DType dtype{};
  Facts facts;

  // The type that holds it, which for an i64 is `int` if the facts allow.
  graph::DType held() const { return dtype == graph::DType::kI64 && facts.FitsInt32() ? graph::DType::kI32 : dtype; }
};

std::string Literal(graph::Scalar value);

// An expression that may initialise `result`, whose text is not read.
std::string Spell(graph::ScalarOp op, const Term& result, absl::Span<const Term> operands);

}  // namespace dynamo::codegen::cuda
