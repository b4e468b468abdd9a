#include <algorithm>
#include <cstdlib>
#include <optional>

#include "codegen/cuda/loops/emitters.h"
#include "codegen/cuda/loops/team.h"
#include "codegen/loops/expr_emitter.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::Size;
using kernel::Value;

constexpr int kSide = kernel::kWarpSize;
// With a spare column, the elements of a column lie in different banks.
constexpr int kPitch = kSide + 1;
constexpr int kRowsAtOnce = 8;
// Each tile takes up to 8 KB of the 48 that a block may have.
constexpr size_t kMaxTiles = 4;
// Narrower than this, most of a tile's threads would be idle.
constexpr int64_t kMinExtent = 16;

}  // namespace

std::optional<Transposition> FindTransposition(const LoopNest& nest) {
  const auto is_plain = [&](const Sink& sink) {
    return sink.kind == Sink::Kind::kStore && sink.loops == nest.domain && sink.access.offset == kNoExpr;
  };
  if (nest.domain.size() < 2 || !nest.ordered.empty() || nest.Has(Expr::Kind::kReduce) ||
      !std::ranges::all_of(nest.sinks, is_plain) || TypicalExtent(nest.domain.back()) < kMinExtent) {
    return std::nullopt;
  }
  for (const Size across : graph::SizeSpan(nest.domain).first(nest.domain.size() - 1)) {
    Transposition found = {across};
    for (ExprId id = 0; id < std::ssize(nest.exprs) && found.loads.size() < kMaxTiles; ++id) {
      const Expr& expr = nest.exprs[id];
      if (expr.kind != Expr::Kind::kLoad || expr.access.offset != kNoExpr) continue;
      const std::optional<Size> along = StrideAlong(expr.access.index, nest.domain.back());
      if (StrideAlong(expr.access.index, across) == 1 && along && std::abs(HintOf(*along)) >= kMinExtent)
        found.loads.push_back(id);
    }
    if (!found.loads.empty() && TypicalExtent(across) >= kMinExtent) return found;
  }
  return std::nullopt;
}

void EmitTiles(const LoopNest& nest, const Transposition& transposition, kernel::Builder& builder) {
  kernel::Builder& b = builder;
  const Size across = transposition.across;
  const Size along = nest.domain.back();
  graph::Sizes others = nest.domain;
  others.pop_back();
  others.erase(std::ranges::find(others, across));
  const Size tiles_across = CeilDiv(ExtentOf(across), kSide);
  const Size tiles_along = CeilDiv(ExtentOf(along), kSide);

  ExprEmitter exprs(nest, b);
  const kernel::Builder::Place place = b.Grid(IterationCount(others) * tiles_across * tiles_along, kSide * kRowsAtOnce);
  Scope outer = exprs.OutermostScope();
  BindPosition(place.block / tiles_along / tiles_across, others, 1, outer);
  const Value first_across = place.block / tiles_along % tiles_across * kSide;
  const Value first_along = place.block % tiles_along * kSide;
  kernel::Values tiles;
  for (ExprId id : transposition.loads) tiles.push_back(b.Scratch(nest.exprs[id].dtype, kSide * kPitch));

  // Neighbouring threads take neighbouring elements of one loop or the other.
  const auto sweep = [&](Size coalesced, absl::FunctionRef<void(Scope & scope, Value cell)> body) {
    for (int first_row = 0; first_row < kSide; first_row += kRowsAtOnce) {
      const Value fast = place.thread % kSide;
      const Value slow = place.thread / kSide + first_row;
      const Value i = coalesced == across ? fast : slow;
      const Value j = coalesced == across ? slow : fast;
      Scope scope = outer;
      const auto bind = [&](Size variable, Value at) {
        scope.Bind(variable, at);
        return Mod(ExtentOf(variable), kSide) == 0 ? Value() : at < ExtentOf(variable);
      };
      const Value is_inside = bind(across, first_across + i);
      When(is_inside & bind(along, first_along + j), [&] { body(scope, i * kPitch + j); });
    }
  };
  sweep(across, [&](Scope& scope, Value cell) {
    for (size_t k = 0; k < tiles.size(); ++k) b.Store(tiles[k] + cell, exprs.Evaluate(transposition.loads[k], scope));
  });
  b.Barrier();
  sweep(along, [&](Scope& scope, Value cell) {
    for (size_t k = 0; k < tiles.size(); ++k) scope.values[transposition.loads[k]] = b.Load(tiles[k] + cell);
    exprs.EmitSinks(nest.domain.size(), scope);
  });
}

}  // namespace dynamo::codegen::cuda
