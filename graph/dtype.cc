#include "graph/dtype.h"

#include <optional>
#include <string_view>

namespace dynamo::graph {
namespace {

struct Row {
  DType dtype;
  int bytes;
  std::string_view name;
};

constexpr Row kRows[] = {
    {DType::kF32, 4, "f32"},
    {DType::kI64, 8, "i64"},
    {DType::kBool, 1, "bool"},
    {DType::kF64, 8, "f64"},
    {DType::kBF16, 2, "bf16"},
    {DType::kF16, 2, "f16"},
    {DType::kI32, 4, "i32"},
    {DType::kI16, 2, "i16"},
    {DType::kI8, 1, "i8"},
    {DType::kU8, 1, "u8"},
    {DType::kU16, 2, "u16"},
    {DType::kU32, 4, "u32"},
    {DType::kU64, 8, "u64"},
    {DType::kComplex32, 4, "complex32"},
    {DType::kComplex64, 8, "complex64"},
    {DType::kComplex128, 16, "complex128"},
    {DType::kF8E5M2, 1, "f8e5m2"},
    {DType::kF8E4M3FN, 1, "f8e4m3fn"},
    {DType::kF8E5M2FNUZ, 1, "f8e5m2fnuz"},
    {DType::kF8E4M3FNUZ, 1, "f8e4m3fnuz"},
    {DType::kF8E8M0FNU, 1, "f8e8m0fnu"},
};

Row RowOf(DType dtype) {
  for (const Row& row : kRows) {
    if (row.dtype == dtype) return row;
  }
  return {dtype, 0, "unknown"};
}

}  // namespace

int ByteSize(DType dtype) { return RowOf(dtype).bytes; }

std::string_view Name(DType dtype) { return RowOf(dtype).name; }

std::optional<DType> DTypeFromName(std::string_view name) {
  for (const Row& row : kRows) {
    if (row.name == name) return row.dtype;
  }
  return std::nullopt;
}

std::optional<DType> DTypeFromNumber(int number) {
  for (const Row& row : kRows) {
    if (static_cast<int>(row.dtype) == number) return row.dtype;
  }
  return std::nullopt;
}

}  // namespace dynamo::graph
