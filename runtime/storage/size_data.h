// Sizes, which may be symbolic, as plain data.
#pragma once

#include <span>
#include <vector>

#include "graph/size_context.h"
#include "runtime/storage/datum.h"

namespace dynamo::runtime::storage {

// The range of each of s0, s1, ...
Datum WriteSymbols(std::span<const graph::Size> symbols);
std::vector<graph::Size> ReadSymbols(const Datum& data);

Datum WriteSize(graph::Size size);
graph::Size ReadSize(const Datum& data, std::span<const graph::Size> symbols);
graph::Sizes ReadSizes(const Datum& data, std::span<const graph::Size> symbols);

Datum WriteSizeCondition(const graph::Condition& condition);
graph::Condition ReadSizeCondition(const Datum& data, std::span<const graph::Size> symbols);

}  // namespace dynamo::runtime::storage
