// Operands of a matrix product, and their rearrangement into the panels that register tiles read.
#pragma once

#include <cstdint>

#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu {

// How far each step along one axis of a matrix moves: a fixed stride, or offsets looked up in a table of integers.
struct Axis {
  graph::Size stride = 0;
  kernel::Value table;

  bool contiguous() const { return !table && stride == 1; }
  kernel::Value Offset(kernel::Value i) const;
};

// One operand of a product: `depth` is the axis that is summed over, and `outer` is the other.
struct Matrix {
  kernel::Value data;
  Axis outer;
  Axis depth;

  kernel::Value At(kernel::Value outer_index, kernel::Value depth_index) const;
  // The part of the matrix that starts at that element.
  Matrix From(kernel::Value outer_index, kernel::Value depth_index) const;
};

// A matrix cut along its outer axis into panels of `width` elements, each stored with that axis contiguous.
struct Panels {
  kernel::Value data;
  int lanes;
  int64_t width;      // A multiple of `lanes`.
  graph::Size depth;  // The capacity of a panel; likewise.

  // The panel that starts at `outer_index`, which is a multiple of `width`.
  Matrix Panel(kernel::Value outer_index) const { return {data + outer_index * depth, {1}, {width}}; }
};

// Scratch memory for `count` x `depth` elements in panels.
Panels AllocatePanels(kernel::Builder& b, graph::DType dtype, int lanes, int64_t width, graph::Size count,
                      graph::Size depth);

// Copies `count` x `depth` elements of `source`, whose outer axis has no table, into `panels`. The last panel is filled
// up with zeros or repeats of the last element. `whole_panels` promises that `count` is a multiple of the width, and
// `whole_vectors` that `depth` is a multiple of the lanes; both only make the code shorter.
struct PackExtent {
  kernel::Value count;
  kernel::Value depth;
  bool whole_panels = false;
  bool whole_vectors = false;
};
void Pack(const Matrix& source, const PackExtent& extent, const Panels& panels);

// Roughly how long Pack takes for each vector, given the strides of its source.
double PackCycles(graph::Size outer_stride, graph::Size depth_stride, int lanes);

}  // namespace dynamo::codegen::cpu
