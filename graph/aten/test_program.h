// Records programs in tests, the way the tracer's recorder does.

#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/aten/op_table.h"
#include "graph/aten/program.h"

namespace dynamo::graph::aten {

inline Scalar Int(std::int64_t value) { return Scalar::FromInt(value); }
inline Scalar Real(double value) { return Scalar::FromDouble(value); }
inline constexpr std::monostate kNone;

class ProgramTest : public ::testing::Test {
 protected:
  TensorId Input(const Sizes& sizes, DType dtype = DType::kF32) {
    return program_.AddInput(dtype, sizes, ContiguousStrides(sizes));
  }

  Inference Try(std::string_view name, const std::vector<Argument>& arguments, DType default_dtype = DType::kF32) {
    return Infer(*FindOp(name), program_, arguments, default_dtype);
  }

  // Returns the first result.
  TensorId Record(std::string_view name, std::vector<Argument> arguments) {
    const Inference inference = Try(name, arguments);
    EXPECT_EQ(inference.reason, "") << name;
    Call call{std::string(name), FindOp(name), std::move(arguments), inference.effects};
    return program_.AddCall(std::move(call), inference.results).results.at(0);
  }

  TensorId Select(TensorId x, int dim, int position) { return Record("select.int", {x, Int(dim), Int(position)}); }
  TensorId Slice(TensorId x, int dim, int start, int end) {
    return Record("slice.Tensor", {x, Int(dim), Int(start), Int(end), Int(1)});
  }

  Program program_;
};

}  // namespace dynamo::graph::aten
