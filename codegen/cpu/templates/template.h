// What the matmul, convolution and attention templates have in common.
//
// A template writes the task loop of one kernel into the caller's builder. The caller declares the buffers, emits the
// template, and finishes the builder:
//
//   kernel::Builder b;
//   MatmulProblem problem = {.a = {b.Buffer(f32, kRead), {m, k}, {k, 1}}, .b = {b.Buffer(f32, kRead), {k, n}, {1, k}}};
//   kernel::Value out = b.Buffer(f32, kWrite);
//   EmitMatmul(b, problem, machine, [&](const ResultVector& r) {
//     b.Store(out + r.coordinates[0] * n + r.coordinates[1], Max(r.value, 0), r.mask);
//   });
//
// Templates take operands with any strides, rearrange what they must in the kernel's own scratch memory, and keep
// nothing between calls unless they are given a Packing. Sizes and strides may be symbolic: the code is then right for
// all values, and tuned for the hints. Operands are all f32 or all f64, but the second of a matmul or of a convolution
// without groups may be f16 or bf16 beside f32.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "codegen/cpu/target.h"
#include "codegen/kernel/builder.h"
#include "graph/size_context.h"

namespace dynamo::codegen::cpu {

// An operand in memory. No size is zero. Strides count elements, and may be zero.
struct StridedTensor {
  kernel::Value data;  // Points at element [0, ..., 0].
  graph::Sizes sizes;
  graph::Sizes strides;
};

class Packing;

struct Machine {
  Target target;
  int threads = 1;  // How many to divide the work for. Small problems get one task whatever this says.
  // Which blocking of a product to take, among those with the least estimated times. Others than 0 are for autotuning.
  int choice = 0;
};

// Neighbouring elements of a result, along the one axis that each template names.
struct ResultVector {
  kernel::Values coordinates;  // Of lane 0, as indices: one for each dimension of the result.
  kernel::Value value;         // Of the operands' dtype, and at most one register wide.
  kernel::Value mask;          // The lanes that exist; absent if all do. Lane 0 always exists.
};

// Emits whatever follows the template's own arithmetic (bias, activation, residual), and the store. The code it emits
// runs exactly once for each element of the result, and must not write the template's operands. It is called once, to
// keep kernels small. The coordinate of lane 0 on the vector axis is a multiple of the lane count.
using Epilogue = absl::FunctionRef<void(const ResultVector&)>;

// Points at an int64 in scratch memory that is 0 before a thread's first call for one run of a kernel. Giving one to a
// template promises that, and that the thread's scratch memory is left alone between its calls. The template can then
// have small tasks that share what they pack. It may be absent.
using Memo = kernel::Value;

// Emits prefetches of the memory that the epilogue will touch for one element of the result. It may be empty, and the
// coordinates may lie beyond the result.
using EpiloguePrefetch = std::function<void(const kernel::Values& coordinates)>;

}  // namespace dynamo::codegen::cpu
