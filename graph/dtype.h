// Element types of tensors.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace dynamo::graph {

// The enumerators have the numbers of PyTorch's `c10::ScalarType`. Only computable types may enter a primitive; the
// others can be a graph's inputs and pass through opaque calls. f16 and bf16 are storage types: they are cast, moved
// and selected, and arithmetic on them is spelled out in f32.
enum class DType : std::uint8_t {
  kU8 = 0,
  kI8 = 1,
  kI16 = 2,
  kI32 = 3,
  kI64 = 4,
  kF16 = 5,
  kF32 = 6,
  kF64 = 7,
  kComplex32 = 8,
  kComplex64 = 9,
  kComplex128 = 10,
  kBool = 11,  // One byte, 0 or 1.
  kBF16 = 15,
  kF8E5M2 = 23,
  kF8E4M3FN = 24,
  kF8E5M2FNUZ = 25,
  kF8E4M3FNUZ = 26,
  kU16 = 27,
  kU32 = 28,
  kU64 = 29,
  kF8E8M0FNU = 44,
};

inline constexpr DType kComputableDTypes[] = {DType::kBool, DType::kU8,  DType::kI8,   DType::kI16, DType::kI32,
                                              DType::kI64,  DType::kF16, DType::kBF16, DType::kF32, DType::kF64};

// These predicates hold for computable types only. Bool is not an integer.
constexpr bool IsInteger(DType dtype) { return dtype <= DType::kI64; }
constexpr bool IsSignedInteger(DType dtype) { return IsInteger(dtype) && dtype != DType::kU8; }
constexpr bool IsStorageOnly(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool IsFloat(DType dtype) { return IsStorageOnly(dtype) || dtype == DType::kF32 || dtype == DType::kF64; }
constexpr bool IsComputable(DType dtype) { return dtype == DType::kBool || IsInteger(dtype) || IsFloat(dtype); }

// Bytes per element.
int ByteSize(DType dtype);

// The name in the text form, such as "f32".
std::string_view Name(DType dtype);
std::optional<DType> DTypeFromName(std::string_view name);

// The type with a `c10::ScalarType` number; nothing for those not listed above, such as quantised types.
std::optional<DType> DTypeFromNumber(int number);

}  // namespace dynamo::graph
