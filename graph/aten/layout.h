// How eager chooses the strides of its results, and how layouts in one storage relate.
//
// The strides of dimensions of size 1 and of empty tensors address nothing, but programs can read them and they steer
// later choices, so these rules reproduce them too.

#pragma once

#include <optional>

#include "absl/types/span.h"
#include "graph/aten/program.h"
#include "graph/size.h"

namespace dynamo::graph::aten {

// A new tensor's layout. Throws Invalid if the format needs another rank, or is kPreserve.
Layout InFormat(SizeSpan sizes, MemoryFormat format = MemoryFormat::kContiguous);
// Dense, with the dimensions in `order` from the outermost to the innermost.
Layout InOrder(SizeSpan sizes, DimSpan order);

// `Tensor.is_contiguous(memory_format=format)`.
bool IsContiguous(const Layout& layout, MemoryFormat format = MemoryFormat::kContiguous);
// Whether some order of the dimensions is contiguous.
bool IsDense(const Layout& layout);
// The format that ops such as convolution, pooling and `cat` carry from an operand to their result.
MemoryFormat SuggestedFormat(const Layout& layout);

// The layout of `clone` and `empty_like` under `preserve_format`.
Layout Preserved(const Layout& layout);
// The layout of an elementwise op's result, which follows the earliest operand that tells two dimensions apart.
Layout ElementwiseLayout(SizeSpan sizes, absl::Span<const Layout> operands);

// The same elements under other sizes, if strides can express that.
std::optional<Layout> Viewed(const Layout& layout, SizeSpan sizes);
// Requires ExpandsTo(layout.sizes, sizes).
Layout Expanded(const Layout& layout, SizeSpan sizes);
Layout Unsqueezed(Layout layout, int dim);
// Elements start, start + step, ... along `dim`, `length` of them.
Layout Sliced(Layout layout, int dim, Size start, Size length, Size step = 1);
// Element `position` along `dim`, which is dropped.
Layout Selected(Layout layout, int dim, Size position);
Layout Permuted(const Layout& layout, DimSpan order);

// Whether a dimension repeats one element. Eager refuses to write to such a tensor.
bool IsExpanded(const Layout& layout);
// False only if all elements provably have different addresses.
bool MayOverlapItself(const Layout& layout);
// True only if two layouts of one storage provably have the same element at every position.
bool SameElements(const Layout& a, const Layout& b);
// True only if two layouts of one storage provably share no element.
bool Disjoint(const Layout& a, const Layout& b);

// The coordinates in `frame` of the element of `view` at Coordinates(view.sizes). `frame` is dense, starts at offset 0
// and holds all of `view`.
Sizes CoordinatesIn(const Layout& frame, const Layout& view);

}  // namespace dynamo::graph::aten
