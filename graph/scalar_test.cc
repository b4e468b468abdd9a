#include "graph/scalar.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>

#include "graph/dtype.h"

namespace dynamo::graph {
namespace {

TEST(Scalar, EveryShortFloatSurvivesItsBits) {
  for (DType dtype : {DType::kF16, DType::kBF16}) {
    for (std::uint64_t bits = 0; bits < 0x10000; ++bits) {
      const Scalar scalar = Scalar::FromBits(bits, dtype);
      if (std::isnan(scalar.AsDouble())) continue;
      ASSERT_EQ(scalar.Bits(), bits);
    }
  }
  EXPECT_EQ(Scalar::FromDouble(1, DType::kF16).Bits(), 0x3c00U);
  EXPECT_EQ(Scalar::FromDouble(-2, DType::kBF16).Bits(), 0xc000U);
}

TEST(Scalar, NarrowingRoundsToNearestEven) {
  EXPECT_EQ(Scalar::FromDouble(257, DType::kBF16).AsDouble(), 256);
  EXPECT_EQ(Scalar::FromDouble(259, DType::kBF16).AsDouble(), 260);
  EXPECT_EQ(Scalar::FromDouble(65519, DType::kF16).AsDouble(), 65504);
  EXPECT_EQ(Scalar::FromDouble(65520, DType::kF16), Scalar::Highest(DType::kF16));
  EXPECT_EQ(Scalar::FromDouble(0x1.8p-24, DType::kF16).Bits(), 2U);
  EXPECT_EQ(Scalar::FromDouble(-1e-9, DType::kF16).Bits(), 0x8000U);
}

TEST(Scalar, IntegersWrapAndFloatsTruncate) {
  EXPECT_EQ(Scalar::FromInt(200, DType::kI8).AsInt(), -56);
  EXPECT_EQ(Scalar::FromInt(-1, DType::kI16).Bits(), 0xffffU);
  EXPECT_EQ(Scalar::FromDouble(-3.9, DType::kU8).AsInt(), 253);
  EXPECT_EQ(Scalar::FromDouble(1e20, DType::kI32), Scalar::Lowest(DType::kI32));
  EXPECT_EQ(Scalar::FromDouble(std::nan(""), DType::kI64).AsInt(), std::numeric_limits<std::int64_t>::min());
  EXPECT_EQ(Scalar::FromDouble(std::nan(""), DType::kBool), Scalar::FromBool(true));
  EXPECT_EQ(Scalar::Highest(DType::kU8).AsInt(), 255);
}

TEST(Scalar, NamesLeadBackToOpsAndDTypes) {
  for (const ScalarOpInfo& info : AllScalarOps()) EXPECT_EQ(ScalarOpFromName(info.name), info.op);
  for (DType dtype : kComputableDTypes) EXPECT_EQ(DTypeFromName(Name(dtype)), dtype);
  EXPECT_EQ(DTypeFromNumber(15), DType::kBF16);
  EXPECT_FALSE(DTypeFromNumber(12).has_value());
}

}  // namespace
}  // namespace dynamo::graph
