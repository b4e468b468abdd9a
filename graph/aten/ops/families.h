// The rows of the op table. Each function is defined in the file of its name.

#pragma once

#include <span>

#include "graph/aten/ops/pointwise.h"
#include "graph/aten/row.h"

namespace dynamo::graph::aten {

std::span<const PointwiseRow> ActivationRows();
std::span<const PointwiseRow> BinaryRows();
std::span<const PointwiseRow> UnaryRows();

std::span<const OpRow> AttentionRows();
std::span<const OpRow> CreationRows();
std::span<const OpRow> IndexingRows();
std::span<const OpRow> LossRows();
std::span<const OpRow> NormalizationRows();
std::span<const OpRow> PoolingRows();
std::span<const OpRow> ProductRows();
std::span<const OpRow> RandomRows();
std::span<const OpRow> RearrangementRows();
std::span<const OpRow> ReductionRows();
std::span<const OpRow> ResamplingRows();
std::span<const OpRow> ScatterRows();
std::span<const OpRow> ViewRows();

}  // namespace dynamo::graph::aten
