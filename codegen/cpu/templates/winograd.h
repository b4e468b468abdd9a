// 3 x 3 convolutions by Winograd's minimal filtering, F(2 x 2, 3 x 3): 16 multiplications for four results, not 36.
//
// A result still depends on its own window alone, but the algorithm adds pixels to each other before it multiplies.
// That would turn an infinity into NaN, overflow early, and let a pixel leak through a weight of zero. So a block that
// holds such a value is multiplied directly.
#pragma once

#include "codegen/cpu/templates/convolution.h"
#include "codegen/cpu/templates/winograd_plan.h"

namespace dynamo::codegen::cpu {

void EmitWinograd(kernel::Builder& builder, const ConvolutionProblem& problem, const WinogradPlan& plan,
                  Epilogue epilogue);

}  // namespace dynamo::codegen::cpu
