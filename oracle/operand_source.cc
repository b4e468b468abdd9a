#include "oracle/operand_source.h"

#include <algorithm>
#include <optional>

#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "oracle/input_data.h"
#include "oracle/shapes.h"

namespace dynamo::oracle {

using graph::Coordinates;
using graph::DType;
using graph::DTypeSet;
using graph::kFloats;
using graph::Product;
using graph::Scalar;
using graph::ScalarOp;
using graph::Size;
using graph::Sizes;
using graph::TensorType;
using graph::ValueId;

ValueId OperandSource::Input(const TensorType& type) {
  if (random_.OneIn(10)) return b_.Input(type, RandomOverlappingStrides(random_, type.sizes));
  writable_inputs_.push_back(static_cast<int>(b_.graph().inputs().size()));
  return b_.Input(type, RandomStrides(random_, type.sizes));
}

Scalar OperandSource::AnyScalar(DType dtype) {
  const auto style = random_.Pick(
      {DataStyle::kSmallIntegers, DataStyle::kSmallIntegers, DataStyle::kOrdinary, DataStyle::kMostlySpecial});
  return RandomScalar(random_, dtype, style);
}

std::optional<ValueId> OperandSource::Earlier(const Sizes& sizes) {
  ValueId x = random_.PickFrom(earlier_);
  if (random_.OneIn(4)) x = b_.Permute(x, RandomPermutation(random_, b_.rank(x)));
  const Sizes own = b_.sizes(x);
  if (Product(own) == Product(sizes)) return b_.Reshape(x, sizes);
  const auto stretches = [](Size from, Size to) { return from == 1 || from == to; };
  if (own.size() > sizes.size() || !std::equal(own.rbegin(), own.rend(), sizes.rbegin(), stretches)) return {};
  return b_.Expand(x, sizes);
}

ValueId OperandSource::Any(DType dtype, const Sizes& sizes) {
  const int choice = random_.Below(20);
  if (choice < 7) {
    if (const std::optional<ValueId> earlier = Earlier(sizes)) return b_.Cast(*earlier, dtype);
  }
  if (choice < 13) return Input({dtype, sizes});
  if (choice < 17) {
    Sizes narrow = sizes;
    for (Size& size : narrow) size = random_.OneIn(2) ? 1 : size;
    return b_.Expand(Input({dtype, narrow}), sizes);
  }
  if (choice < 19) return b_.Constant(AnyScalar(dtype), sizes);
  Size expression = random_.Between(-3, 3);
  for (Size coordinate : Coordinates(sizes)) expression += coordinate * random_.Between(-1, 2);
  return b_.Cast(b_.Iota(random_.OneIn(2) ? Mod(expression, 5) : expression, sizes), dtype);
}

ValueId OperandSource::Like(ValueId x) { return Any(b_.dtype(x), b_.sizes(x)); }

ValueId OperandSource::Within(DTypeSet dtypes, ValueId x) {
  return Contains(dtypes, b_.dtype(x)) ? x : b_.Cast(x, RandomDType(random_, dtypes));
}

ValueId OperandSource::WithRank(int least, ValueId x) {
  while (b_.rank(x) < least) x = b_.Unsqueeze(x, random_.Between(0, b_.rank(x)));
  return x;
}

ValueId OperandSource::Indices(const Sizes& sizes, int extent) {
  const ValueId raw = Any(DType::kI64, sizes);
  if (random_.OneIn(4)) return raw;
  return b_.Binary(ScalarOp::kFloorMod, raw, b_.Constant(Scalar::FromInt(extent), sizes));
}

ValueId OperandSource::FloatOfRank(ValueId x, int rank, const Sizes& sizes) {
  x = Within(kFloats, x);
  if (b_.rank(x) > rank || random_.OneIn(2)) return Any(b_.dtype(x), sizes);
  return WithRank(rank, x);
}

}  // namespace dynamo::oracle
