#include "oracle/element.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/strings/str_format.h"
#include "graph/dtype.h"
#include "graph/scalar.h"

namespace dynamo::oracle {
namespace {

using graph::DType;
using graph::Scalar;

bool Below(Number a, Number b) { return a < b || (a == b && std::signbit(a) && !std::signbit(b)); }

template <typename Float>
Precision PrecisionOf() {
  using Limits = std::numeric_limits<Float>;
  return {Limits::epsilon(), Limits::min(), Limits::max()};
}

template <typename Float>
Number RoundUp(Number number) {
  const auto nearest = static_cast<Float>(number);
  return nearest < number ? std::nextafter(nearest, std::numeric_limits<Float>::infinity()) : nearest;
}

Number WidenUp(Number number, Number relative, Number absolute) {
  if (number == 0 || std::isinf(number)) return number;
  const Number raised = number + (std::abs(number) * relative) + absolute;
  return number < 0 && raised >= 0 ? -0.0L : raised;
}

}  // namespace

Number ToNumber(Scalar scalar) {
  return IsFloat(scalar.dtype()) ? static_cast<Number>(scalar.AsDouble()) : static_cast<Number>(scalar.AsInt());
}

Scalar ToScalar(Number number, DType from, DType to) {
  return IsFloat(from) ? Scalar::FromDouble(static_cast<double>(number), to)
                       : Scalar::FromInt(static_cast<std::int64_t>(number), to);
}

Precision Precision::Of(DType dtype) { return dtype == DType::kF64 ? PrecisionOf<double>() : PrecisionOf<float>(); }

Bounds Bounds::Only(Number number) {
  return std::isnan(number) ? Bounds{.may_be_nan = true} : Bounds{number, number, false};
}

Bounds Bounds::Anything(DType dtype) {
  return {ToNumber(Scalar::Lowest(dtype)), ToNumber(Scalar::Highest(dtype)), IsFloat(dtype)};
}

bool Bounds::exact() const { return has_numbers() ? !may_be_nan && !Below(low, high) : may_be_nan; }

bool Bounds::Contains(Number number) const {
  return std::isnan(number) ? may_be_nan : !Below(number, low) && !Below(high, number);
}

void Bounds::Include(Number number) { Include(Only(number)); }

void Bounds::Include(const Bounds& other) {
  low = std::min(low, other.low, Below);
  high = std::max(high, other.high, Below);
  may_be_nan |= other.may_be_nan;
}

void Bounds::Widen(Number relative, Number absolute) {
  low = -WidenUp(-low, relative, absolute);
  high = WidenUp(high, relative, absolute);
}

void Bounds::RoundOutward(DType dtype) {
  const auto round_up = dtype == DType::kF64 ? RoundUp<double> : RoundUp<float>;
  low = -round_up(-low);
  high = round_up(high);
}

std::string Bounds::ToString() const {
  if (!has_numbers()) return "nan";
  if (exact()) return absl::StrFormat("%.19Lg", low);
  return absl::StrFormat("[%.19Lg, %.19Lg]%s", low, high, may_be_nan ? " or nan" : "");
}

}  // namespace dynamo::oracle
