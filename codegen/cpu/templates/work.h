// Counting work, and dividing it among threads.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "codegen/cpu/templates/template.h"

namespace dynamo::codegen::cpu {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }
inline graph::Size RoundUp(graph::Size a, int64_t multiple) { return graph::CeilDiv(a, multiple) * multiple; }
// Whether `unit` divides `count` for all values of its symbols.
inline bool Divides(int64_t unit, graph::Size count) { return Mod(count, unit) == 0; }
// How many pieces of `piece` cover `total`.
inline graph::Size PieceCount(graph::Size total, graph::Size piece) {
  return total == piece ? 1 : graph::CeilDiv(total, piece);
}
// The length of each of `parts` pieces of `count`: all of it, or else a multiple of `unit`.
graph::Size Share(graph::Size count, int64_t parts, int64_t unit);
// The length of the pieces when `count` is cut as evenly as possible into the fewest pieces of about `most` or less,
// each a multiple of `unit`.
int64_t EvenPiece(int64_t count, int64_t most, int64_t unit = 1);
int64_t Product(absl::Span<const int64_t> factors);

// The lanes of a register, or fewer if a narrower vector covers `count` elements.
int LanesFor(graph::Size count, graph::DType dtype, const Target& target);

// The row-major coordinates of element `index` of an array of `sizes`.
kernel::Values Unflatten(kernel::Value index, graph::SizeSpan sizes);
// `data` moved by coordinates[d] * strides[d] for each of the leading dimensions that `coordinates` covers.
kernel::Value Address(kernel::Value data, absl::Span<const kernel::Value> coordinates, graph::SizeSpan strides);

// The length of the piece that starts at `first`, when `total` items are cut into pieces of `piece`. A constant if the
// pieces are all alike.
kernel::Value PieceLength(kernel::Value first, kernel::Operand total, graph::Size piece);

// Whether cutting `total` into pieces of `piece` leaves each a multiple of `unit`.
inline bool PiecesAreWhole(graph::Size total, graph::Size piece, int64_t unit) {
  return Divides(unit, piece) && Divides(unit, total);
}

struct Range {
  kernel::Value first;
  kernel::Value count;
};
inline Range Piece(kernel::Value first, graph::Size total, graph::Size piece) {
  return {first, PieceLength(first, total, piece)};
}
// The piece of `range` that follows its first `skipped` items.
inline Range PieceOf(const Range& range, kernel::Value skipped, graph::Size piece) {
  return {range.first + skipped, PieceLength(skipped, range.count, piece)};
}
// Cuts `range`, which is at most `longest`, into pieces of `piece`.
void ForPieces(const Range& range, graph::Size longest, int64_t piece, absl::FunctionRef<void(const Range&)> body);

// What a byte from beyond the core's own caches adds to the time, once most of its latency is hidden.
inline constexpr double kCyclesPerDistantByte = 0.03;

// Into how many parts to cut each of `count` equal problems, so that every thread gets the same number of parts.
int64_t EvenSplits(graph::Size count, const Machine& machine);

// Some equal, independent jobs, and whether they are worth waking other threads for.
struct Jobs {
  Jobs(graph::Size count, double cycles_each, const Machine& machine);

  // Emits the loop over them: the task loop if they are threaded, and otherwise a loop within a single task.
  void ForEach(kernel::Builder& b, absl::FunctionRef<void(kernel::Value job)> body) const;

  graph::Size count;
  bool threaded;
  double cycles;  // The estimated time until all are done.
};

}  // namespace dynamo::codegen::cpu
