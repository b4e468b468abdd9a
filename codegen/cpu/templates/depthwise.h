#pragma once

#include "codegen/cpu/templates/convolution.h"

namespace dynamo::codegen::cpu {

// EmitConvolution, where each output channel reads the one input channel of the same number.
void EmitDepthwise(kernel::Builder& b, const ConvolutionProblem& problem, const Machine& machine, Epilogue epilogue);

}  // namespace dynamo::codegen::cpu
