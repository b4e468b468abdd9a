#include "codegen/cpu/templates/panel.h"

#include <cstdint>

#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using kernel::Builder;
using kernel::Value;
using kernel::Values;

constexpr int64_t kStepsAhead = 54;

// Walks the source's depth outermost, which is the order of memory when its outer axis is contiguous.
void PackByCopying(const Matrix& source, const PackExtent& extent, const Panels& panels) {
  Builder& b = source.data.builder();
  b.For(0, extent.depth, 1, [&](Value k) {
    b.For(0, extent.count, panels.width, [&](Value first) {
      for (int64_t column = 0; column < panels.width; column += panels.lanes) {
        const Value mask = extent.whole_panels ? Value() : b.FirstLanes(extent.count - first - column, panels.lanes);
        // No hardware foresees a table. Neighbouring steps of a window share lines, so each fetches one lane's.
        if (source.depth.table) {
          const Value ahead = Min(k + kStepsAhead, extent.depth - 1);
          b.Prefetch(source.At(first + column + k % panels.lanes, ahead), 1);
        }
        const Value vector = b.LoadStrided(source.At(first + column, k), source.outer.stride, panels.lanes, mask);
        b.Store(panels.Panel(first).At(b.Index(column), k), b.Cast(vector, panels.data.dtype()));
      }
    });
  });
}

void PackByTransposing(const Matrix& source, const PackExtent& extent, const Panels& panels) {
  Builder& b = source.data.builder();
  const int lanes = panels.lanes;
  b.For(0, extent.count, panels.width, [&](Value first) {
    b.For(0, panels.width, lanes, [&](Value column) {
      b.For(0, extent.depth, lanes, [&](Value k) {
        const Value mask = extent.whole_vectors ? Value() : b.FirstLanes(extent.depth - k, lanes);
        Values block;
        for (int i = 0; i < lanes; ++i) {
          const Value outer = first + column + i;
          block.push_back(
              b.Cast(b.Load(source.At(extent.whole_panels ? outer : Min(outer, extent.count - 1), k), lanes, mask),
                     panels.data.dtype()));
        }
        block = b.Transpose(block);
        for (int i = 0; i < lanes; ++i) b.Store(panels.Panel(first).At(column, k + i), block[i]);
      });
    });
  });
}

}  // namespace

Value Axis::Offset(Value i) const {
  return table ? i.builder().Cast(i.builder().Load(table + i), graph::DType::kI64) : i * stride;
}

Value Matrix::At(Value outer_index, Value depth_index) const {
  return data + (outer.Offset(outer_index) + depth.Offset(depth_index));
}

Matrix Matrix::From(Value outer_index, Value depth_index) const {
  Matrix part = *this;
  auto advance = [&part](Axis& axis, Value steps) {
    Value& moved = axis.table ? axis.table : part.data;
    moved = moved + steps * (axis.table ? 1 : axis.stride);
  };
  advance(part.outer, outer_index);
  advance(part.depth, depth_index);
  return part;
}

Panels AllocatePanels(Builder& b, graph::DType dtype, int lanes, int64_t width, graph::Size count, graph::Size depth) {
  const graph::Size capacity = RoundUp(depth, lanes);
  return {b.Scratch(dtype, RoundUp(count, width) * capacity), lanes, width, capacity};
}

void Pack(const Matrix& source, const PackExtent& extent, const Panels& panels) {
  if (source.depth.contiguous() && !source.outer.contiguous()) {
    PackByTransposing(source, extent, panels);
  } else {
    PackByCopying(source, extent, panels);
  }
}

double PackCycles(graph::Size outer_stride, graph::Size depth_stride, int lanes) {
  if (outer_stride == 1) return 2;
  return depth_stride == 1 ? 4 : 1.5 * lanes;
}

}  // namespace dynamo::codegen::cpu
