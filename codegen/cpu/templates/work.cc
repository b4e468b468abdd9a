#include "codegen/cpu/templates/work.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>

namespace dynamo::codegen::cpu {

using graph::Size;
using kernel::Value;
using kernel::Values;

Size Share(Size count, int64_t parts, int64_t unit) {
  const Size piece = RoundUp(graph::CeilDiv(count, parts), unit);
  return parts == 1 || ProvablyLessEqual(count, piece) ? count : piece;
}

int64_t EvenPiece(int64_t count, int64_t most, int64_t unit) {
  return RoundUp(CeilDiv(count, CeilDiv(count, std::max(most, unit))), unit);
}

int64_t Product(absl::Span<const int64_t> factors) {
  return std::accumulate(factors.begin(), factors.end(), int64_t{1}, std::multiplies());
}

int LanesFor(Size count, graph::DType dtype, const Target& target) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(count.range().max, target.lanes(dtype)))));
}

Values Unflatten(Value index, graph::SizeSpan sizes) {
  Values coordinates(sizes.size(), index.builder().Index(0));
  for (size_t d = sizes.size(); d-- > 0;) {
    if (graph::Product(sizes.first(d)) == 1) {
      if (sizes[d] != 1) coordinates[d] = index;
      break;
    }
    coordinates[d] = index % sizes[d];
    index = index / sizes[d];
  }
  return coordinates;
}

Value Address(Value data, absl::Span<const Value> coordinates, graph::SizeSpan strides) {
  for (size_t d = 0; d < coordinates.size(); ++d) data = data + coordinates[d] * strides[d];
  return data;
}

Value PieceLength(Value first, kernel::Operand total, Size piece) {
  kernel::Builder& b = first.builder();
  const Value end = b.Constant(graph::DType::kI64, total);
  const std::optional<Size> known = end.AsSize();
  if (known && ProvablyLessEqual(*known, piece)) return end;
  if (known && ExactQuotient(*known, piece)) return b.Index(piece);
  return Min(end - first, piece);
}

void ForPieces(const Range& range, Size longest, int64_t piece, absl::FunctionRef<void(const Range&)> body) {
  if (ProvablyLessEqual(longest, piece)) {
    body(range);
    return;
  }
  range.first.builder().For(0, range.count, piece, [&](Value i) { body(PieceOf(range, i, piece)); });
}

int64_t EvenSplits(Size count, const Machine& machine) {
  const int64_t threads = std::max(machine.threads, 1);
  int64_t common = std::gcd(threads, count.offset());
  for (const graph::Term& term : count.terms()) common = std::gcd(common, term.coefficient);
  return threads / common;
}

Jobs::Jobs(Size count, double cycles_each, const Machine& machine) : count(count) {
  // Starting and joining a pool whose threads are still spinning, and moving the results between their caches.
  constexpr double kThreadingCycles = 6000;
  const double alone = static_cast<double>(HintOf(count)) * cycles_each;
  const double together =
      static_cast<double>(CeilDiv(HintOf(count), std::max(machine.threads, 1))) * cycles_each + kThreadingCycles;
  threaded = together < alone;
  cycles = std::min(together, alone);
}

void Jobs::ForEach(kernel::Builder& b, absl::FunctionRef<void(Value)> body) const {
  if (threaded) {
    b.ForEachTask(count, body);
  } else {
    b.For(0, count, 1, body);
  }
}

}  // namespace dynamo::codegen::cpu
