// Each job packs one head's keys, then takes a strip of queries at a time through all three steps, so that the scores
// never leave the core's own caches.
#include "codegen/cpu/templates/attention.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>

#include "codegen/cpu/templates/fold.h"
#include "codegen/cpu/templates/panel.h"
#include "codegen/cpu/templates/tile.h"
#include "codegen/cpu/templates/work.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using kernel::Builder;
using kernel::ScalarOp;
using kernel::Value;
using kernel::Values;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kRowsPerFold = 8;

// May lose a NaN, which is no loss for a row's greatest score: the NaN's own weight still spoils the row.
Value Greater(Value a, Value b) { return a.builder().Select(a > b, a, b); }

class Attention {
 public:
  Attention(Builder& b, const AttentionProblem& problem, const Target& target)
      : b_(b),
        problem_(problem),
        dtype_(problem.query.data.dtype()),
        queries_(problem.query.sizes[2]),
        keys_(problem.key.sizes[2]),
        head_size_(problem.query.sizes[3]),
        value_size_(problem.value.sizes[3]),
        score_tile_(BestTileShape(queries_, keys_, dtype_, target)),
        value_tile_(BestTileShape(queries_, value_size_, dtype_, target)) {
    constexpr int64_t kStripRows = 32;
    const int unit = std::lcm(score_tile_.rows, value_tile_.rows);
    strip_rows_ =
        std::min(queries_.range().max, EvenPiece(queries_.AsConstant().value_or(kStripRows), kStripRows, unit));
    // The spare vector keeps rows in different cache sets.
    scores_stride_ = RoundUp(keys_, score_tile_.width()) + score_tile_.lanes;
    results_stride_ = RoundUp(value_size_, value_tile_.width());
  }

  void Emit(const Machine& machine, Epilogue epilogue) {
    const Size batch = problem_.query.sizes[0];
    const Size heads = problem_.query.sizes[1];
    const int64_t strips = CeilDiv(HintOf(queries_), strip_rows_);
    auto jobs_for = [&](int64_t splits) {
      return Jobs(batch * heads * splits, JobCycles(CeilDiv(strips, splits)), machine);
    };
    int64_t splits = std::min(strips, EvenSplits(batch * heads, machine));
    if (jobs_for(1).cycles <= jobs_for(splits).cycles) splits = 1;

    scores_ = b_.Scratch(dtype_, RoundUp(strip_rows_, score_tile_.rows) * scores_stride_);
    results_ = b_.Scratch(dtype_, RoundUp(strip_rows_, value_tile_.rows) * results_stride_);
    row_factors_ = b_.Scratch(dtype_, RoundUp(strip_rows_, kRowsPerFold));
    partials_ = b_.Scratch(dtype_, RoundUp(strip_rows_, kRowsPerFold) * score_tile_.lanes);
    jobs_for(splits).ForEach(b_, [&](Value job) {
      const Values at = Unflatten(job, {batch, heads, splits});
      const Values head = {at[0], at[1]};
      const Values key_head = {at[0], at[1] / FloorDiv(heads, problem_.key.sizes[1])};
      const Panels keys = PackHead(problem_.key, key_head, 2, score_tile_);
      const Panels values = PackHead(problem_.value, key_head, 3, value_tile_);
      // Jobs take turns at the strips, which evens out causal work.
      b_.For(at[2] * strip_rows_, queries_, splits * strip_rows_, [&](Value first) {
        const Value rows = PieceLength(first, queries_, strip_rows_);
        const Strip strip{head, first, rows, problem_.causal ? Min(first + rows, keys_) : b_.Index(keys_)};
        const Matrix queries{Address(problem_.query.data, {at[0], at[1], first}, problem_.query.strides),
                             {problem_.query.strides[2]},
                             {problem_.query.strides[3]}};
        Multiply(score_tile_, queries, keys, rows, strip.keys, b_.Index(head_size_), scores_, scores_stride_);
        Softmax(strip);
        Multiply(value_tile_, {scores_, {scores_stride_}, {1}}, values, rows, b_.Index(value_size_), strip.keys,
                 results_, results_stride_);
        Finish(strip, epilogue);
      });
    });
  }

 private:
  using Combine = absl::FunctionRef<Value(Value, Value)>;

  struct Strip {
    Values head;
    Value first;
    Value rows;
    Value keys;  // How many any of its queries sees.
  };

  double JobCycles(int64_t strips) const {
    constexpr int64_t kSoftmaxCyclesPerVector = 12;
    const int64_t keys = HintOf(keys_);
    const int64_t features = HintOf(head_size_ + value_size_);
    const int64_t per_query = CeilDiv(keys, score_tile_.lanes) * (features / 2 + kSoftmaxCyclesPerVector);
    const int64_t packing = 4 * keys * features / score_tile_.lanes;
    return static_cast<double>(packing + std::min(strips * strip_rows_, HintOf(queries_)) * per_query);
  }

  // Packs one head of `tensor`, with vectors along dimension `outer`.
  Panels PackHead(const StridedTensor& tensor, const Values& head, int outer, const TileShape& tile) {
    const int depth = outer == 2 ? 3 : 2;
    const Size count = tensor.sizes[outer];
    const Panels panels = AllocatePanels(b_, dtype_, tile.lanes, tile.width(), count, tensor.sizes[depth]);
    Pack({Address(tensor.data, head, tensor.strides), {tensor.strides[outer]}, {tensor.strides[depth]}},
         {b_.Index(count), b_.Index(tensor.sizes[depth]), Divides(tile.width(), count),
          Divides(tile.lanes, tensor.sizes[depth])},
         panels);
    return panels;
  }

  void Multiply(const TileShape& shape, const Matrix& left, const Panels& right, Value rows, Value columns, Value depth,
                Value result, Size stride) {
    b_.For(0, columns, shape.width(), [&](Value column) {
      b_.For(0, rows, shape.rows, [&](Value row) {
        Tile tile{shape, left.From(row, b_.Index(0)), right.Panel(column), depth};
        tile.depth_unit = depth.AsConstant().value_or(1);
        if (!Divides(shape.rows, queries_)) tile.row_limit = rows - row;
        MultiplyTile(tile, result + (row * stride + column), stride, TileResult::kStore);
      });
    });
  }

  // Turns the scores into weights, all but for a factor for each row.
  void Softmax(const Strip& strip) {
    ReduceRows(strip, -kInfinity, Greater, [&](Value row, Value key, Value product) {
      return MaskedScore(strip, strip.first + row, key, product);
    });
    FoldPartials(strip, Greater, [&](Value peak) { return b_.Select(Equal(peak, -kInfinity), 0, peak); });
    ReduceRows(strip, 0, std::plus(), [&](Value row, Value, Value score) {
      return b_.Apply(ScalarOp::kExp, {score - b_.Load(row_factors_ + row)});
    });
    FoldPartials(strip, std::plus(), [&](Value sum) { return b_.Select(Equal(sum, 0), 0, 1 / sum); });
  }

  // Replaces each vector of scores by `update(row, key, scores)`, and combines each row's into its partial.
  void ReduceRows(const Strip& strip, double identity, Combine combine,
                  absl::FunctionRef<Value(Value, Value, Value)> update) {
    const int lanes = score_tile_.lanes;
    b_.For(0, strip.rows, 1, [&](Value row) {
      auto step = [&](Value key, const Values& so_far) {
        const Value address = scores_ + (row * scores_stride_ + key);
        const Value updated = update(row, key, b_.Load(address, lanes));
        b_.Store(address, updated);
        return Values{combine(so_far[0], updated)};
      };
      b_.Store(partials_ + row * lanes, b_.For(0, strip.keys, lanes, {b_.Constant(dtype_, identity, lanes)}, step)[0]);
    });
  }

  // Sets each row's factor to `finish` of its folded partial.
  void FoldPartials(const Strip& strip, Combine combine, absl::FunctionRef<Value(Value)> finish) {
    const int lanes = score_tile_.lanes;
    b_.For(0, strip.rows, kRowsPerFold, [&](Value first) {
      Values partials;
      for (int i = 0; i < kRowsPerFold; ++i) partials.push_back(b_.Load(partials_ + (first + i) * lanes, lanes));
      Value address = row_factors_ + first;
      for (Value folded : FoldEach(partials, combine)) {
        b_.Store(address, finish(folded));
        address = address + folded.lanes();
      }
    });
  }

  // -infinity for the keys that `query` does not see, or that do not exist.
  Value MaskedScore(const Strip& strip, Value query, Value key, Value product) {
    const int lanes = product.lanes();
    Value seen;
    if (problem_.causal || !Divides(lanes, keys_))
      seen = b_.FirstLanes((problem_.causal ? Min(query + 1, keys_) : strip.keys) - key, lanes);
    Value score = product * problem_.scale;
    if (const std::optional<StridedTensor>& mask = problem_.mask) {
      const Value address = Address(mask->data, {strip.head[0], strip.head[1], query, key}, mask->strides);
      score = score + b_.LoadStrided(address, mask->strides[3], lanes, seen);
    }
    return seen ? b_.Select(seen, score, -kInfinity) : score;
  }

  void Finish(const Strip& strip, Epilogue epilogue) {
    const int lanes = value_tile_.lanes;
    b_.For(0, strip.rows, 1, [&](Value row) {
      const Value factor = b_.Load(row_factors_ + row);
      b_.ForVectors(value_size_, lanes, [&](Value column, Value mask) {
        const Value result = b_.Load(results_ + (row * results_stride_ + column), lanes) * factor;
        epilogue({{strip.head[0], strip.head[1], strip.first + row, column}, result, mask});
      });
    });
  }

  Builder& b_;
  const AttentionProblem& problem_;
  graph::DType dtype_;
  Size queries_;
  Size keys_;
  Size head_size_;
  Size value_size_;
  TileShape score_tile_;
  TileShape value_tile_;
  int64_t strip_rows_;
  Size scores_stride_;
  Size results_stride_;
  Value scores_;
  Value results_;
  Value partials_;     // For each row, a vector that is yet to be folded.
  Value row_factors_;  // Each row's greatest score, and then the reciprocal of its sum.
};

}  // namespace

void EmitAttention(Builder& builder, const AttentionProblem& problem, const Machine& machine, Epilogue epilogue) {
  Attention(builder, problem, machine.target).Emit(machine, epilogue);
}

}  // namespace dynamo::codegen::cpu
