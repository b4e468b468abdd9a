// The parts of Builder, and the operators, that only combine other parts.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <vector>

#include "codegen/kernel/builder.h"

namespace dynamo::codegen::kernel {
namespace {

// Lane i of the result is lane `source(i)` of `a` followed by `b`.
Value Permute(Value a, Value b, int lanes, absl::FunctionRef<int(int)> source) {
  std::vector<int> sources(lanes);
  for (int i = 0; i < lanes; ++i) sources[i] = source(i);
  return a.builder().Shuffle(a, b, sources);
}

Value Reverse(Value vector) {
  if (vector.lanes() == 1) return vector;
  return Permute(vector, vector, vector.lanes(), [&](int i) { return vector.lanes() - 1 - i; });
}

Value StridedOffsets(Builder& b, graph::Size stride, int lanes) {
  const bool narrow =
      stride.is_constant() && std::abs(stride.constant()) < std::numeric_limits<int32_t>::max() / kMaxLanes;
  return b.Iota(narrow ? DType::kI32 : DType::kI64, lanes) * stride;
}

// Every second element, as one wide load and a shuffle, which is several times faster than a gather.
Value LoadEvenElements(Builder& b, Value pointer, int lanes, Value mask) {
  const Value wanted = mask ? b.Broadcast(mask, lanes) : b.Constant(DType::kBool, true, lanes);
  const Value never = b.Constant(DType::kBool, false, lanes);
  const Value wide_mask = Permute(wanted, never, 2 * lanes, [&](int i) { return i / 2 + i % 2 * lanes; });
  const Value wide = b.Load(pointer, 2 * lanes, wide_mask);
  return Permute(wide, wide, lanes, [](int i) { return 2 * i; });
}

// Transposes each square of `group` rows and `group` lanes, by interleaving its two halves log2(group) times.
void TransposeWithinGroups(Values& rows, int group) {
  const int n = static_cast<int>(rows.size());
  for (int round = 1; round < group; round *= 2) {
    const Values before = rows;
    for (int row = 0; row < n; ++row) {
      const int source = row / group * group + row % group / 2;
      rows[row] = Permute(before[source], before[source + group / 2], n,
                          [&](int i) { return i % 2 * n + i / group * group + row % 2 * (group / 2) + i % group / 2; });
    }
  }
}

// Transposes the matrix whose elements are those squares, by separating even groups from odd ones.
void TransposeAcrossGroups(Values& rows, int group) {
  const int n = static_cast<int>(rows.size());
  for (int round = group; round < n; round *= 2) {
    const Values before = rows;
    for (int row = 0; row < n; ++row) {
      const int source = row % (n / 2) / group * 2 * group + row % group;
      const int parity = row / (n / 2);
      rows[row] = Permute(before[source], before[source + group], n,
                          [&](int i) { return (i / group * 2 + parity) * group + i % group; });
    }
  }
}

Value Binary(ScalarOp op, const Operand& a, const Operand& b) {
  const Value any = a.value() ? a.value() : b.value();
  return any ? any.builder().Apply(op, {a, b}) : Value();
}

bool IsAbsent(const Operand& operand) { return !operand.value() && !operand.number() && !operand.symbolic(); }

}  // namespace

Value Builder::Index(int64_t value) { return Constant(DType::kI64, value); }

Value Builder::FirstLanes(Operand count, int lanes) {
  const Value index = Constant(DType::kI64, count);
  if (const std::optional<int64_t> known = index.AsConstant(); known && *known >= lanes) return {};
  if (lanes == 1) return index > 0;
  return Iota(DType::kI32, lanes) < Cast(Max(Min(index, lanes), 0), DType::kI32);
}

Value Builder::Extract(Value vector, int lane) {
  return vector.lanes() == 1 && lane == 0 ? vector : Shuffle(vector, vector, {lane});
}

Values Builder::Transpose(absl::Span<const Value> rows) {
  Values columns(rows.begin(), rows.end());
  const auto fits = [&](Value row) { return row && row.lanes() == std::ssize(rows); };
  if (!std::has_single_bit(rows.size()) || !std::ranges::all_of(rows, fits)) {
    Fail("a transposed block is not a square whose side is a power of two");
    return columns;
  }
  // Shuffles are cheapest either within 16 bytes or on whole groups of 16 bytes.
  const int group = std::min(static_cast<int>(rows.size()), 16 / graph::ByteSize(rows.front().dtype()));
  TransposeWithinGroups(columns, group);
  TransposeAcrossGroups(columns, group);
  return columns;
}

Value Builder::Reduce(ScalarOp op, Value vector) {
  if (vector.lanes() == 1) return vector;
  const int half = vector.lanes() / 2;
  const Value folded = Reduce(op, Apply(op, {Permute(vector, vector, half, [](int i) { return i; }),
                                             Permute(vector, vector, half, [&](int i) { return half + i; })}));
  return vector.lanes() % 2 == 0 ? folded : Apply(op, {folded, Extract(vector, 2 * half)});
}

Value Builder::LoadStrided(Value pointer, graph::Size stride, int lanes, Value mask) {
  if (stride == 1 || lanes == 1) return Load(pointer, lanes, mask);
  if (stride == -1) return Reverse(Load(pointer - (lanes - 1), lanes, Reverse(mask)));
  if (stride == 0 && !mask) return Broadcast(Load(pointer), lanes);
  if (stride == 0) return Select(mask, Broadcast(Load(pointer, 1, Reduce(ScalarOp::kOr, mask)), lanes), 0);
  if (stride == 2 && 2 * lanes <= kMaxLanes) return LoadEvenElements(*this, pointer, lanes, mask);
  return Gather(pointer, StridedOffsets(*this, stride, lanes), mask);
}

void Builder::StoreStrided(Value pointer, graph::Size stride, Value value, Value mask) {
  if (value.lanes() == 1) value = Broadcast(value, mask.lanes());
  if (stride == 1 || value.lanes() == 1) {
    Store(pointer, value, mask);
  } else if (stride == -1) {
    Store(pointer - (value.lanes() - 1), Reverse(value), Reverse(mask));
  } else {
    Scatter(pointer, StridedOffsets(*this, stride, value.lanes()), value, mask);
  }
}

void Builder::For(Operand begin, Operand end, int64_t step, absl::FunctionRef<void(Value)> body) {
  For(begin, end, step, {}, [&](Value i, const Values&) {
    body(i);
    return Values{};
  });
}

void Builder::ForVectors(Operand count, int lanes, absl::FunctionRef<void(Value, Value)> body) {
  const Value end = Constant(DType::kI64, count);
  const std::optional<graph::Size> size = end.AsSize();
  const bool exact = lanes == 1 || (size && Mod(*size, lanes) == 0);
  For(0, end, lanes, [&](Value i) { body(i, exact ? Value() : FirstLanes(end - i, lanes)); });
}

void Builder::If(Value condition, absl::FunctionRef<void()> then) {
  auto first = [&] {
    then();
    return Values{};
  };
  If(condition, first, [] { return Values{}; });
}

Value operator+(Operand a, Operand b) { return Binary(ScalarOp::kAdd, a, b); }
Value operator-(Operand a, Operand b) { return Binary(ScalarOp::kSub, a, b); }
Value operator*(Operand a, Operand b) { return Binary(ScalarOp::kMul, a, b); }
Value operator/(Operand a, Operand b) {
  const bool real = graph::IsFloat(a.value().dtype()) || graph::IsFloat(b.value().dtype());
  return Binary(real ? ScalarOp::kDiv : ScalarOp::kTruncDiv, a, b);
}
Value operator%(Operand a, Operand b) { return Binary(ScalarOp::kTruncMod, a, b); }
Value operator&(Operand a, Operand b) {
  if (IsAbsent(a) || IsAbsent(b)) return IsAbsent(a) ? b.value() : a.value();
  return Binary(ScalarOp::kAnd, a, b);
}
Value operator|(Operand a, Operand b) { return Binary(ScalarOp::kOr, a, b); }
Value operator^(Operand a, Operand b) { return Binary(ScalarOp::kXor, a, b); }
Value operator<<(Operand a, Operand b) { return Binary(ScalarOp::kShiftLeft, a, b); }
Value operator>>(Operand a, Operand b) { return Binary(ScalarOp::kShiftRight, a, b); }
Value operator<(Operand a, Operand b) { return Binary(ScalarOp::kLt, a, b); }
Value operator<=(Operand a, Operand b) { return Binary(ScalarOp::kLe, a, b); }
Value operator>(Operand a, Operand b) { return Binary(ScalarOp::kGt, a, b); }
Value operator>=(Operand a, Operand b) { return Binary(ScalarOp::kGe, a, b); }
Value operator-(Value a) { return a ? a.builder().Apply(ScalarOp::kNeg, {a}) : a; }
Value operator~(Value a) { return a ? a.builder().Apply(ScalarOp::kNot, {a}) : a; }
Value Equal(Operand a, Operand b) { return Binary(ScalarOp::kEq, a, b); }
Value NotEqual(Operand a, Operand b) { return Binary(ScalarOp::kNe, a, b); }
Value Min(Operand a, Operand b) { return Binary(ScalarOp::kMin, a, b); }
Value Max(Operand a, Operand b) { return Binary(ScalarOp::kMax, a, b); }

}  // namespace dynamo::codegen::kernel
