// Maths functions on f32 vectors of any width, as straight-line kernel IR.
//
// Each follows C's library on NaN, infinities, signed zeros and denormals. The bounds, in units in the last place, are
// those that the tests enforce. A lane's result never depends on the other lanes.
#pragma once

#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu::math {

kernel::Value Exp(kernel::Value x);    // 2
kernel::Value Exp2(kernel::Value x);   // 2
kernel::Value Expm1(kernel::Value x);  // 3
kernel::Value Log(kernel::Value x);    // 2
kernel::Value Log2(kernel::Value x);   // 3
kernel::Value Log1p(kernel::Value x);  // 2
kernel::Value Tanh(kernel::Value x);   // 4
kernel::Value Erf(kernel::Value x);    // 7

// These leave rare arguments to the plain operation, in a branch: huge ones, or for Pow a base that is not positive.
// Sin and Cos need a fused multiply-add.
kernel::Value Sin(kernel::Value x);                   // 2
kernel::Value Cos(kernel::Value x);                   // 2
kernel::Value Pow(kernel::Value x, kernel::Value y);  // 1

}  // namespace dynamo::codegen::cpu::math
