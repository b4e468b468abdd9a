// Emits a nest that has a template: the template brings the loops, and the rest of the nest is its epilogue.
#pragma once

#include "codegen/cpu/templates/template.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu {

// `packing` is null, or for the second operand of a matmul or convolution.
void EmitTemplate(const LoopNest& nest, const Machine& machine, Packing* packing, kernel::Builder& builder);

// A rough duration on one thread.
double EstimateTemplateSeconds(const LoopNest& nest);

}  // namespace dynamo::codegen::cpu
