#pragma once

#include <optional>

#include "codegen/cpu/templates/template.h"

namespace dynamo::codegen::cpu {

// result = softmax(scale * query @ key^T + mask) @ value, which is [batch, heads, queries, value size]. As in PyTorch,
// a query whose every key is masked gives zeros.
struct AttentionProblem {
  StridedTensor query;  // [batch, heads, queries, head size]
  StridedTensor key;    // [batch, key heads, keys, head size]; heads / key heads neighbouring heads share a key head.
  StridedTensor value;  // [batch, key heads, keys, value size]
  // [batch, heads, queries, keys]. Added to the scores.
  std::optional<StridedTensor> mask;
  bool causal = false;  // Query i sees keys 0 to i.
  double scale = 1;
};

// Result vectors run along the value size. Every operand is fastest with its last dimension contiguous.
void EmitAttention(kernel::Builder& builder, const AttentionProblem& problem, const Machine& machine,
                   Epilogue epilogue);

}  // namespace dynamo::codegen::cpu
