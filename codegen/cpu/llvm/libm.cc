#include "codegen/cpu/llvm/libm.h"

#include <cmath>
#include <span>
#include <string>
#include <vector>

namespace dynamo::codegen::cpu::llvm {
namespace {

using graph::ScalarOp;

struct Function {
  ScalarOp op;
  const char* name;  // Of the f64 version.
  const void* f32;
  const void* f64;
};

Function Unary(ScalarOp op, const char* name, float (*f32)(float), double (*f64)(double)) {
  return {op, name, reinterpret_cast<const void*>(f32), reinterpret_cast<const void*>(f64)};
}

Function Binary(ScalarOp op, const char* name, float (*f32)(float, float), double (*f64)(double, double)) {
  return {op, name, reinterpret_cast<const void*>(f32), reinterpret_cast<const void*>(f64)};
}

std::span<const Function> Functions() {
  static const Function kFunctions[] = {
      // LLVM calls these four itself, on targets that have no rounding instruction.
      Unary(ScalarOp::kFloor, "floor", floorf, floor),
      Unary(ScalarOp::kCeil, "ceil", ceilf, ceil),
      Unary(ScalarOp::kRound, "nearbyint", nearbyintf, nearbyint),
      Unary(ScalarOp::kTrunc, "trunc", truncf, trunc),

      Binary(ScalarOp::kTruncMod, "fmod", fmodf, fmod),
      Binary(ScalarOp::kPow, "pow", powf, pow),
      Binary(ScalarOp::kAtan2, "atan2", atan2f, atan2),
      Unary(ScalarOp::kExp, "exp", expf, exp),
      Unary(ScalarOp::kExp2, "exp2", exp2f, exp2),
      Unary(ScalarOp::kExpm1, "expm1", expm1f, expm1),
      Unary(ScalarOp::kLog, "log", logf, log),
      Unary(ScalarOp::kLog2, "log2", log2f, log2),
      Unary(ScalarOp::kLog10, "log10", log10f, log10),
      Unary(ScalarOp::kLog1p, "log1p", log1pf, log1p),
      Unary(ScalarOp::kSin, "sin", sinf, sin),
      Unary(ScalarOp::kCos, "cos", cosf, cos),
      Unary(ScalarOp::kTan, "tan", tanf, tan),
      Unary(ScalarOp::kAsin, "asin", asinf, asin),
      Unary(ScalarOp::kAcos, "acos", acosf, acos),
      Unary(ScalarOp::kAtan, "atan", atanf, atan),
      Unary(ScalarOp::kSinh, "sinh", sinhf, sinh),
      Unary(ScalarOp::kCosh, "cosh", coshf, cosh),
      Unary(ScalarOp::kTanh, "tanh", tanhf, tanh),
      Unary(ScalarOp::kAsinh, "asinh", asinhf, asinh),
      Unary(ScalarOp::kAcosh, "acosh", acoshf, acosh),
      Unary(ScalarOp::kAtanh, "atanh", atanhf, atanh),
      Unary(ScalarOp::kErf, "erf", erff, erf),
      Unary(ScalarOp::kErfc, "erfc", erfcf, erfc),
  };
  return kFunctions;
}

}  // namespace

std::string LibmName(ScalarOp op, graph::DType dtype) {
  for (const Function& function : Functions()) {
    if (function.op == op) return std::string(function.name) + (dtype == graph::DType::kF32 ? "f" : "");
  }
  return "";
}

std::vector<ExternalSymbol> ExternalSymbols() {
  std::vector<ExternalSymbol> symbols;
  for (const Function& function : Functions()) {
    symbols.push_back({LibmName(function.op, graph::DType::kF32), function.f32});
    symbols.push_back({LibmName(function.op, graph::DType::kF64), function.f64});
  }
  return symbols;
}

}  // namespace dynamo::codegen::cpu::llvm
