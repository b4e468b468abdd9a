// The rows for the ops that only autograd's formulas call. Each function is defined in the file of its name.
//
// These rows serve a backward pass that is lowered together with its forward, and nothing else. So they trust their
// arguments to be what the forward op saved, and they lay their results out as they like. For the same reason a body
// never declines: what a row cannot do, its rule must.

#pragma once

#include <span>

#include "graph/aten/ops/pointwise.h"
#include "graph/aten/row.h"

namespace dynamo::graph::aten {

std::span<const PointwiseRow> ActivationGradientRows();

std::span<const OpRow> AttentionGradientRows();
std::span<const OpRow> ConvolutionGradientRows();
std::span<const OpRow> LossGradientRows();
std::span<const OpRow> NormalizationGradientRows();
std::span<const OpRow> PoolingGradientRows();
std::span<const OpRow> SelectionGradientRows();

// The gradient of argument `kInput`.
template <int kInput>
Results GradientOf(const Args& args) {
  Cover(IsFloat(args.dtype(kInput)) && args.layout(kInput).elements() > 0 && args.layout(0).elements() > 0,
        "a tensor is empty or not of floats");
  return {Contiguous(args.dtype(kInput), args.sizes(kInput))};
}

// Whether the last argument, the `output_mask`, asks for result `k`.
inline bool Wants(const Args& args, int k) { return args.Ints(args.count() - 1)[k] != 0; }

}  // namespace dynamo::graph::aten
