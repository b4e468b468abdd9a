#include "codegen/cpu/loops/tile_emitter.h"

#include <algorithm>
#include <cstdlib>

#include "codegen/loops/expr_emitter.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using kernel::Value;
using kernel::Values;

constexpr int64_t kMinExtent = 8;
constexpr int64_t kMinElements = 2048;
constexpr size_t kMaxLoads = 4;
constexpr int64_t kTileRows = 64;
constexpr int64_t kTileColumns = 256;
// Keeps a tile's rows from mapping to the same cache sets.
constexpr int64_t kTilePitch = kTileColumns + 16;

class TileEmitter {
 public:
  TileEmitter(const LoopNest& nest, const Transposition& transposition, const Target& target, kernel::Builder& builder)
      : nest_(nest),
        loads_(transposition.loads),
        row_(transposition.across),
        column_(nest.domain.back()),
        target_(target),
        b_(builder),
        exprs_(nest, builder) {
    for (ExprId load : loads_) tiles_.push_back(b_.Scratch(nest.exprs[load].dtype, kTileRows * kTilePitch));
  }

  void Emit(bool threaded) {
    const Size bands = CeilDiv(ExtentOf(row_), kTileRows);
    const Size tiles_in_band = CeilDiv(ExtentOf(column_), kTileColumns);
    const auto emit_tile = [&](Value tile) {
      const Value first_column = tile % tiles_in_band * kTileColumns;
      const Value first_row = tile / tiles_in_band % bands * kTileRows;
      Scope scope = exprs_.OutermostScope();
      Value position = tile / (tiles_in_band * bands);
      for (size_t k = nest_.domain.size() - 1; k-- > 0;) {
        if (nest_.domain[k] == row_) continue;
        scope.Bind(nest_.domain[k], position % ExtentOf(nest_.domain[k]));
        position = position / ExtentOf(nest_.domain[k]);
      }
      EmitTile(scope, first_row, first_column);
    };
    Size count = bands * tiles_in_band;
    for (Size loop : nest_.domain) count *= loop == row_ || loop == column_ ? 1 : ExtentOf(loop);
    if (threaded) {
      b_.ForEachTask(count, emit_tile);
    } else {
      b_.For(0, count, 1, emit_tile);
    }
  }

 private:
  // How many iterations of `loop` from `first` are in a tile of `size`.
  Value Length(Size loop, Value first, int64_t size) {
    const Size extent = ExtentOf(loop);
    if (ProvablyLess(extent, size)) return b_.Index(extent);
    return Mod(extent, size) == 0 ? b_.Index(size) : kernel::Min(extent - first, size);
  }

  // The lanes of a vector at `position` of `loop` that exist.
  Value Mask(Size loop, Value position, int lanes) {
    return Mod(ExtentOf(loop), lanes) == 0 ? Value() : b_.FirstLanes(ExtentOf(loop) - position, lanes);
  }

  void EmitTile(const Scope& outer, Value first_row, Value first_column) {
    const Value rows = Length(row_, first_row, kTileRows);
    const Value columns = Length(column_, first_column, kTileColumns);
    for (size_t k = 0; k < loads_.size(); ++k) {
      const Expr& load = nest_.exprs[loads_[k]];
      const int side = std::min(target_.lanes(load.dtype), target_.lanes(graph::DType::kF32));
      b_.For(0, columns, side, [&](Value column) {
        b_.For(0, rows, side, [&](Value row) {
          const Values block = LoadBlock(load, outer, first_row + row, first_column + column, side);
          for (int r = 0; r < side; ++r) b_.Store(tiles_[k] + ((row + r) * kTilePitch + column), block[r]);
        });
      });
    }
    const int lanes = target_.lanes(graph::DType::kF32);
    b_.For(0, rows, 1, [&](Value row) {
      b_.For(0, columns, lanes, [&](Value column) {
        Scope scope = outer;
        scope.Bind(row_, first_row + row);
        scope.Bind(column_, first_column + column);
        scope.vector = {column_, lanes, Mask(column_, first_column + column, lanes), column_.range()};
        for (size_t k = 0; k < loads_.size(); ++k) {
          scope.values[loads_[k]] = b_.Load(tiles_[k] + (row * kTilePitch + column), lanes, scope.vector.mask);
        }
        exprs_.EmitSinks(nest_.domain.size(), scope);
      });
    });
  }

  // A square of `load`, as vectors along the columns. Past the last column it repeats that one.
  Values LoadBlock(const Expr& load, const Scope& outer, Value row, Value column, int side) {
    Values vectors;
    for (int c = 0; c < side; ++c) {
      Scope scope = {.variables = outer.variables};
      scope.Bind(row_, row);
      scope.Bind(column_,
                 Mod(ExtentOf(column_), side) == 0 ? column + c : kernel::Min(column + c, ExtentOf(column_) - 1));
      vectors.push_back(b_.Load(exprs_.Pointer(load.access, scope), side, Mask(row_, row, side)));
    }
    return b_.Transpose(vectors);
  }

  const LoopNest& nest_;
  const std::vector<ExprId>& loads_;
  const Size row_;
  const Size column_;
  const Target& target_;
  kernel::Builder& b_;
  ExprEmitter exprs_;
  Values tiles_;
};

}  // namespace

std::optional<Transposition> FindTransposition(const LoopNest& nest) {
  const auto is_whole_store = [&](const Sink& sink) {
    return sink.kind == Sink::Kind::kStore && sink.loops == nest.domain;
  };
  if (TypicalIterations(nest.domain) < kMinElements || TypicalExtent(nest.domain.back()) < kMinExtent ||
      !nest.ordered.empty() || nest.Has(Expr::Kind::kReduce) || !std::ranges::all_of(nest.sinks, is_whole_store)) {
    return std::nullopt;
  }
  for (Size across : nest.domain) {
    Transposition found = {across};
    for (ExprId id = 0; id < std::ssize(nest.exprs) && found.loads.size() < kMaxLoads; ++id) {
      const Expr& expr = nest.exprs[id];
      if (expr.kind != Expr::Kind::kLoad || !expr.Inputs().empty()) continue;
      const std::optional<Size> stride = StrideAlong(expr.access.index, nest.domain.back());
      if (expr.access.index.CoefficientOf(across) == 1 && stride && std::abs(HintOf(*stride)) >= kMinExtent) {
        found.loads.push_back(id);
      }
    }
    if (!found.loads.empty() && TypicalExtent(across) >= kMinExtent) return found;
  }
  return std::nullopt;
}

void EmitTiles(const LoopNest& nest, const Transposition& transposition, const Target& target, bool threaded,
               kernel::Builder& builder) {
  TileEmitter(nest, transposition, target, builder).Emit(threaded);
}

}  // namespace dynamo::codegen::cpu
