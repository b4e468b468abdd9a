#include "oracle/input_data.h"

#include <cmath>
#include <cstdint>
#include <iterator>
#include <limits>
#include <vector>

#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "oracle/element.h"
#include "oracle/interpreter.h"
#include "oracle/random.h"

namespace dynamo::oracle {
namespace {

using graph::DType;
using graph::Scalar;

Scalar SpecialFloat(Random& random, DType dtype) {
  // The neighbours of infinity and zero in the encoding are the greatest number and the least subnormal.
  const double greatest = Scalar::FromBits(Scalar::Highest(dtype).Bits() - 1, dtype).AsDouble();
  const double least = Scalar::FromBits(1, dtype).AsDouble();
  const double magnitude = random.Pick({0.0, 0.0, std::numeric_limits<double>::infinity(),
                                        std::numeric_limits<double>::quiet_NaN(), 1.0, 0.5, 2.5, 88.5, 104.0, 257.0,
                                        710.0, 65520.0, 1e6, 1e-20, 0x1p23 + 1, 0x1p31, 0x1p63, greatest, least});
  return Scalar::FromDouble(random.OneIn(2) ? magnitude : -magnitude, dtype);
}

Scalar SpecialInteger(Random& random, DType dtype) {
  const std::int64_t highest = Scalar::Highest(dtype).AsInt();
  const std::int64_t lowest = Scalar::Lowest(dtype).AsInt();
  const std::int64_t width = std::int64_t{8} * ByteSize(dtype);
  return Scalar::FromInt(random.Pick<std::int64_t>({0, 1, -1, highest, highest - 1, lowest, lowest + 1, width,
                                                    width - 1, (1 << 24) + 1, (std::int64_t{1} << 53) + 1}),
                         dtype);
}

}  // namespace

Scalar RandomScalar(Random& random, DType dtype, DataStyle style) {
  if (dtype == DType::kBool) return Scalar::FromBool(!random.OneIn(style == DataStyle::kRarelySpecial ? 60 : 2));
  if (style == DataStyle::kSmallIntegers) return Scalar::FromInt(random.Between(-3, 3), dtype);
  if (style == DataStyle::kWide) {
    const int scale = random.Below(64);
    return IsFloat(dtype) ? Scalar::FromDouble(std::ldexp(random.Signed(), scale - 32), dtype)
                          : Scalar::FromInt(static_cast<std::int64_t>(random.Bits()) >> scale, dtype);
  }
  if (style != DataStyle::kOrdinary && random.OneIn(style == DataStyle::kRarelySpecial ? 60 : 2)) {
    return IsFloat(dtype) ? SpecialFloat(random, dtype) : SpecialInteger(random, dtype);
  }
  return IsFloat(dtype) ? Scalar::FromDouble(2 * random.Signed(), dtype)
                        : Scalar::FromInt(random.Between(-20, 20), dtype);
}

std::vector<Storage> RandomInputs(const graph::Graph& graph, std::uint64_t seed) {
  const auto style = static_cast<DataStyle>(seed % kDataStyles);
  std::vector<Storage> inputs;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const graph::TensorType& type = graph.type(graph.inputs()[i]);
    std::uint64_t stream = seed + static_cast<std::uint64_t>(type.dtype);
    for (graph::Size size : type.sizes) stream = Random(stream).Bits() + size.constant();
    for (graph::ValueId earlier : graph.inputs().first(i)) stream += graph.type(earlier) == type ? 1000 : 0;
    Random random(stream);
    Storage& storage = inputs.emplace_back(graph::StorageExtent(type.sizes, graph.input_strides(i)).constant());
    for (Element& element : storage) element = Element::Exactly(ToNumber(RandomScalar(random, type.dtype, style)));
  }
  return inputs;
}

}  // namespace dynamo::oracle
