#include "codegen/cuda/source/expressions.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

namespace dynamo::codegen::cuda {
namespace {

using absl::StrCat;
using absl::Substitute;
using graph::DType;
using graph::ScalarOp;
using Terms = absl::Span<const Term>;

// Empty unless C++ has an operator for it.
std::string_view Infix(ScalarOp op) {
  switch (op) {
      // clang-format off
    case ScalarOp::kAdd: return "+";
    case ScalarOp::kSub: return "-";
    case ScalarOp::kMul: return "*";
    case ScalarOp::kDiv: return "/";
    case ScalarOp::kAnd: return "&";
    case ScalarOp::kOr:  return "|";
    case ScalarOp::kXor: return "^";
    case ScalarOp::kEq:  return "==";
    case ScalarOp::kNe:  return "!=";
    case ScalarOp::kLt:  return "<";
    case ScalarOp::kLe:  return "<=";
    case ScalarOp::kGt:  return ">";
    case ScalarOp::kGe:  return ">=";
    default:             return "";
      // clang-format on
  }
}

std::string Call(std::string_view function, Terms operands) {
  const auto append = [](std::string* out, const Term& term) { out->append(term.text); };
  return StrCat(function, "(", absl::StrJoin(operands, ", ", append), ")");
}

std::string Helper(std::string_view name, DType dtype, Terms operands) {
  return Call(StrCat(name, "<", TypeName(dtype), ">"), operands);
}

std::string_view UnsignedName(DType dtype) { return dtype == DType::kI64 ? "unsigned long long" : "unsigned"; }

// A float that is out of an integer's range converts as it does in PyTorch's kernels, which have this same cast.
std::string SpellCast(const Term& result, const Term& source) {
  if (IsStorageOnly(source.dtype)) return Call(source.dtype == DType::kF16 ? "FromF16" : "FromBF16", {source});
  if (IsStorageOnly(result.dtype)) return Call(result.dtype == DType::kF16 ? "ToF16" : "ToBF16", {source});
  if (result.dtype == DType::kBool) return StrCat(source.text, " != 0");
  const bool goes_through_i64 = IsFloat(source.dtype) && result.dtype == DType::kU8;
  return StrCat("(", TypeName(result.held()), ")", goes_through_i64 ? "(long long)" : "", source.text);
}

std::string SpellOnFloats(ScalarOp op, DType dtype, Terms operands) {
  const std::string_view suffix = dtype == DType::kF32 ? "f" : "";
  switch (op) {
      // clang-format off
    case ScalarOp::kNeg:      return StrCat("-", operands[0].text);
    case ScalarOp::kAbs:      return Call(StrCat("fabs", suffix), operands);
    case ScalarOp::kRound:    return Call(StrCat("rint", suffix), operands);
    case ScalarOp::kTruncMod: return Call(StrCat("fmod", suffix), operands);
    case ScalarOp::kCopySign: return Call(StrCat("copysign", suffix), operands);
    case ScalarOp::kFloorDiv: return Helper("RealDiv", dtype, operands);
    case ScalarOp::kFloorMod: return Helper("RealMod", dtype, operands);
    case ScalarOp::kSigmoid:  return Substitute("1 / (1 + exp$0(-$1))", suffix, operands[0].text);
    default:                  return Call(StrCat(Name(op), suffix), operands);
      // clang-format on
  }
}

std::string SpellDivision(ScalarOp op, DType widest, Terms operands) {
  const bool wants_quotient = op == ScalarOp::kTruncDiv || op == ScalarOp::kFloorDiv;
  if (operands[0].facts.range.min >= 0 && operands[1].facts.range.min > 0) {
    return Substitute("($0)$1 $2 ($0)$3", UnsignedName(widest), operands[0].text, wants_quotient ? "/" : "%",
                      operands[1].text);
  }
  const bool floors = op == ScalarOp::kFloorDiv || op == ScalarOp::kFloorMod;
  return Helper(wants_quotient ? floors ? "FloorDiv" : "Quotient"
                : floors       ? "FloorMod"
                               : "Remainder",
                widest, operands);
}

std::string SpellOnIntegers(ScalarOp op, const Term& result, DType widest, Terms operands) {
  const std::string& a = operands[0].text;
  switch (op) {
    case ScalarOp::kAdd:
    case ScalarOp::kSub:
    case ScalarOp::kMul: {
      // Signed overflow is undefined.
      const bool wraps = result.facts.may_wrap;
      if (!wraps && widest != DType::kI64) return StrCat(a, " ", Infix(op), " ", operands[1].text);
      return Substitute("($0)$1 $2 $3", wraps ? UnsignedName(widest) : "long long", a, Infix(op), operands[1].text);
    }
    case ScalarOp::kNeg:
      return Substitute("0 - ($0)$1", UnsignedName(widest), a);
    case ScalarOp::kAbs:
      return Substitute("$1 < 0 ? 0 - ($0)$1 : ($0)$1", UnsignedName(widest), a);
    case ScalarOp::kPow:
      return Helper("Power", result.dtype, operands);
    case ScalarOp::kShiftLeft:
      return Helper("ShiftLeft", result.dtype, operands);
    case ScalarOp::kShiftRight:
      return Helper("ShiftRight", result.dtype, operands);
    default:
      return SpellDivision(op, widest, operands);
  }
}

}  // namespace

std::string_view TypeName(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::kBool: return "bool";
    case DType::kU8:   return "unsigned char";
    case DType::kI8:   return "signed char";
    case DType::kI16:  return "short";
    case DType::kI32:  return "int";
    case DType::kI64:  return "long long";
    case DType::kF32:  return "float";
    case DType::kF64:  return "double";
    default:           return "unsigned short";
      // clang-format on
  }
}

std::string Literal(graph::Scalar value) {
  const DType dtype = value.dtype();
  if (dtype == DType::kBool) return value.ToString();
  if (IsStorageOnly(dtype)) return absl::StrFormat("(unsigned short)0x%x", value.Bits());
  const bool is_single = dtype == DType::kF32;
  std::string text;
  if (IsInteger(dtype)) {
    text = value.AsInt() == INT64_MIN ? StrCat(INT64_MIN + 1, "LL - 1") : StrCat(value.AsInt());
  } else if (std::isfinite(value.AsDouble())) {
    text = absl::StrFormat("%.*g", is_single ? 9 : 17, value.AsDouble());
    absl::StrAppend(&text, text.find_first_of(".e") == std::string::npos ? ".0" : "", is_single ? "f" : "");
  } else {
    return absl::StrFormat("Bits<%s>(0x%x%s)", TypeName(dtype), value.Bits(), is_single ? "U" : "ULL");
  }
  return text.starts_with('-') ? StrCat("(", text, ")") : text;
}

std::string Spell(ScalarOp op, const Term& result, Terms operands) {
  const std::string& a = operands[0].text;
  if (op == ScalarOp::kCast) return SpellCast(result, operands[0]);
  if (op == ScalarOp::kSelect) return StrCat(a, " ? ", operands[1].text, " : ", operands[2].text);
  if (op == ScalarOp::kNot) return StrCat(result.dtype == DType::kBool ? "!" : "~", a);
  const auto is_wide = [](const Term& term) { return term.held() == DType::kI64; };
  const DType widest = std::ranges::any_of(operands, is_wide) ? DType::kI64 : result.held();
  if (op == ScalarOp::kMin || op == ScalarOp::kMax)
    return Helper(op == ScalarOp::kMin ? "Least" : "Greatest", widest, operands);
  const bool is_arithmetic = op < ScalarOp::kAnd;
  if (!Infix(op).empty() && !(is_arithmetic && IsInteger(result.dtype)))
    return StrCat(a, " ", Infix(op), " ", operands[1].text);
  return IsFloat(result.dtype) ? SpellOnFloats(op, result.dtype, operands)
                               : SpellOnIntegers(op, result, widest, operands);
}

}  // namespace dynamo::codegen::cuda
