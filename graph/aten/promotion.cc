#include "graph/aten/promotion.h"

#include <cmath>
#include <cstddef>

#include "graph/aten/rejection.h"

namespace dynamo::graph::aten {
namespace {

int Category(DType dtype) { return static_cast<int>(dtype != DType::kBool) + static_cast<int>(IsFloat(dtype)); }

double LargestFinite(DType dtype) {
  if (dtype == DType::kF16) return 0x1.ffcp15;
  return dtype == DType::kBF16 ? 0x1.fep127 : 0x1.fffffep127;
}

bool Fits(Scalar value, DType dtype) {
  if (dtype == DType::kBool || dtype == DType::kF64) return true;
  const double real = value.AsDouble();
  if (IsFloat(dtype)) return !std::isfinite(real) || std::abs(real) <= LargestFinite(dtype);
  const Scalar lowest = Scalar::Lowest(dtype);
  const Scalar highest = Scalar::Highest(dtype);
  if (IsFloat(value.dtype())) return real >= lowest.AsDouble() && real <= highest.AsDouble() && real < 0x1p63;
  // Eager lets a negative integer wrap into an unsigned type.
  return value.AsInt() >= (dtype == DType::kU8 ? -highest.AsInt() : lowest.AsInt()) && value.AsInt() <= highest.AsInt();
}

}  // namespace

DType Promote(DType a, DType b) {
  if (a == b) return a;
  if (Category(a) != Category(b)) return Category(a) > Category(b) ? a : b;
  if (ByteSize(a) != ByteSize(b)) return ByteSize(a) > ByteSize(b) ? a : b;
  return IsFloat(a) ? DType::kF32 : DType::kI16;  // f16 with bf16, or u8 with i8.
}

bool CanCast(DType from, DType to) { return Category(from) <= Category(to); }

void RequireFits(Scalar value, DType dtype) { Require(Fits(value, dtype), "a number overflows the tensor's dtype"); }

void Promotion::Add(DType dtype, Rank rank) {
  std::optional<DType>& seen = by_rank_[static_cast<std::size_t>(rank)];
  seen = Promote(seen.value_or(dtype), dtype);
}

DType Promotion::Common() const {
  DType common = DType::kBool;
  for (const std::optional<DType>& dtype : by_rank_) {
    if (dtype && Category(*dtype) >= Category(common)) common = *dtype;
  }
  return common;
}

}  // namespace dynamo::graph::aten
