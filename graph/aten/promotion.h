// PyTorch's rules for mixing and converting computable types.

#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "graph/dtype.h"
#include "graph/scalar.h"

namespace dynamo::graph::aten {

inline constexpr DTypeSet kAnyFloat = kFloats | kStorageFloats;
inline constexpr DTypeSet kNumbers = kIntegers | kAnyFloat;
inline constexpr DTypeSet kIntegral = kBools | kIntegers;
inline constexpr DTypeSet kAnyType = kBools | kNumbers;

// `torch.promote_types`.
DType Promote(DType a, DType b);
// `torch.can_cast`: a result may be stored in a type of the same or a higher category.
bool CanCast(DType from, DType to);
// The type in which arithmetic on `dtype` is done.
constexpr DType ComputeType(DType dtype) { return IsStorageOnly(dtype) ? DType::kF32 : dtype; }

// Throws Invalid if eager reports an overflow when it converts a Python number to `dtype`.
void RequireFits(Scalar value, DType dtype);

// `torch.result_type` of any number of operands.
class Promotion {
 public:
  // An operand of a lower rank counts only if its category (bool, integer, float) is higher.
  enum class Rank : std::uint8_t { kPythonNumber, kZeroDimTensor, kTensor };

  void Add(DType dtype, Rank rank);
  // Requires an operand.
  DType Common() const;

 private:
  std::array<std::optional<DType>, 3> by_rank_;
};

}  // namespace dynamo::graph::aten
