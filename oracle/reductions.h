// The reference for each primitive that combines many elements into one. `type` is the result's.

#pragma once

#include "graph/graph.h"
#include "oracle/tensor.h"

namespace dynamo::oracle {

Tensor Reduce(const graph::op::Reduce& op, const graph::TensorType& type, const Tensor& source);
Tensor Scan(const graph::op::Scan& op, const graph::TensorType& type, const Tensor& source);
Tensor Matmul(const graph::TensorType& type, const Tensor& a, const Tensor& b);
Tensor Convolve(const graph::op::Convolution& op, const graph::TensorType& type, const Tensor& input,
                const Tensor& weight);
// `mask` may be null.
Tensor Attend(const graph::op::Attention& op, const graph::TensorType& type, const Tensor& q, const Tensor& k,
              const Tensor& v, const Tensor* mask);

}  // namespace dynamo::oracle
