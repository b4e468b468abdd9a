// Writes kernels.
//
//   Builder b;
//   Value x = b.Buffer(DType::kF32, Access::kRead), y = b.Buffer(DType::kF32, Access::kWrite);
//   b.ForEachTask(rows, [&](Value row) {
//     b.ForVectors(columns, 16, [&](Value column, Value mask) {
//       Value at = row * columns + column;
//       b.Store(y + at, b.Load(x + at, 16, mask) * 2 + 1, mask);
//     });
//   });
//   absl::StatusOr<Kernel> kernel = b.Finish();
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::kernel {

class Builder;

// A handle on an SSA value: a scalar, a vector or a pointer. Cheap to copy, and valid while its builder lives. A
// default-constructed Value is absent, which as a mask means "every lane".
class Value {
 public:
  Value() = default;

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  ValueId id() const { return id_; }
  Type type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  int lanes() const { return type_.lanes; }
  // The value of an integer or boolean constant that is the same in every lane.
  std::optional<int64_t> AsConstant() const;
  // The same for a constant of any dtype.
  std::optional<graph::Scalar> AsScalar() const;
  // The size that an index is, if it is a constant or was made from one.
  std::optional<graph::Size> AsSize() const;

 private:
  friend class Builder;
  Value(Builder* builder, ValueId id, Type type) : builder_(builder), id_(id), type_(type) {}

  Builder* builder_ = nullptr;
  ValueId id_ = 0;
  Type type_;
};

using Values = std::vector<Value>;

// A Value, or a C++ number or fixed size that takes the dtype of the values beside it (an index, if it stands alone).
class Operand {
 public:
  Operand(Value value) : value_(value) {}
  Operand(graph::Scalar number) : number_(number) {}
  template <std::integral T>
  Operand(T number) : number_(graph::Scalar::FromInt(static_cast<int64_t>(number))) {}
  Operand(double number) : number_(graph::Scalar::FromDouble(number)) {}
  Operand(graph::Size size) {
    if (size.is_constant()) {
      number_ = graph::Scalar::FromInt(size.constant());
    } else {
      size_ = size;
    }
  }

  Value value() const { return value_; }
  const std::optional<graph::Scalar>& number() const { return number_; }
  const std::optional<graph::Size>& symbolic() const { return size_; }

 private:
  Value value_;
  std::optional<graph::Scalar> number_;
  std::optional<graph::Size> size_;
};

// Builds one kernel, optimising as it goes, so that emitters need no passes and callers need no care:
// - Equal pure values are built once, in the outermost block where their operands exist. So are maths functions and
//   loads from read-only buffers, except that they never leave a branch or a loop that may not run, or pass a Check.
// - Index arithmetic (scalar int64) is folded as a sum of terms, and `x / c * c + x % c` becomes `x`.
// - What is never used is dropped. Floating-point arithmetic is never rewritten.
//
// Operands of one operation must share a dtype; scalars among vectors are broadcast. Misuse never crashes: the first
// mistake is kept and Finish returns it. Not thread-safe.
class Builder {
 public:
  Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  // Memory. Each of these returns a pointer; `pointer + index` counts elements.

  // The next entry of the kernel's `buffers` argument. Nothing may write memory that a kRead buffer reads while the
  // kernel runs; the other buffers may alias each other.
  Value Buffer(DType dtype, Access access);
  // A part of the running thread's scratch memory, aligned to kScratchAlignment and not initialised.
  Value Scratch(DType dtype, graph::Size count);
  // Likewise, on the stack. For arrays of a few kilobytes at most.
  Value Stack(DType dtype, int64_t count);
  // A read-only array of integers of `dtype`, stored with the code.
  Value Table(DType dtype, absl::Span<const int64_t> entries);

  // Constants.

  Value Index(int64_t value);
  // `size` is fixed. The kernel computes it from the values of the symbols, which it is given when it runs.
  Value Index(graph::Size size);
  Value Constant(DType dtype, Operand number, int lanes = 1);
  // 0, 1, ..., lanes - 1, of an integer dtype.
  Value Iota(DType dtype, int lanes);
  // The mask whose lanes below `count` (any index) are set. Absent if `count` is a constant that covers every lane.
  Value FirstLanes(Operand count, int lanes);

  // Lane-wise arithmetic. See also the operators below.

  // `op` exactly as the graph defines it, on the dtypes it lists. For kCast, use Cast.
  Value Apply(ScalarOp op, absl::Span<const Operand> operands);
  // a * b + c; for floats, with one rounding where the target can.
  Value Fma(Operand a, Operand b, Operand c);
  // Also chooses between pointers.
  Value Select(Value condition, Operand if_true, Operand if_false);
  Value Cast(Value value, DType dtype);
  // Reinterprets each lane as another dtype of the same size.
  Value Bitcast(Value value, DType dtype);

  // Moving between lanes. Vectors have from 2 to 64 lanes, and may be wider or narrower than a register.

  Value Broadcast(Value scalar, int lanes);
  // Lane i of the result is lane `lanes[i]` of `a` followed by `b`. One index gives a scalar.
  Value Shuffle(Value a, Value b, absl::Span<const int> lanes);
  Value Extract(Value vector, int lane);
  // Transposes n vectors of n lanes, n being a power of two.
  Values Transpose(absl::Span<const Value> rows);
  // Folds the lanes into a scalar, as a tree, with a binary `op`.
  Value Reduce(ScalarOp op, Value vector);

  // Loads and stores. Lanes that `mask` clears touch no memory, and load as zero. With one lane, a mask makes the
  // access conditional.

  Value Load(Value pointer, int lanes = 1, Value mask = {});
  // Lane i is at pointer + i * stride. Any stride will do, zero and negative ones included.
  Value LoadStrided(Value pointer, graph::Size stride, int lanes, Value mask = {});
  // Lane i is at pointer + offsets[i]; offsets are int32 (faster) or int64.
  Value Gather(Value pointer, Value offsets, Value mask = {});
  void Store(Value pointer, Value value, Value mask = {});
  void StoreStrided(Value pointer, graph::Size stride, Value value, Value mask = {});
  // Where offsets collide, the highest lane wins.
  void Scatter(Value pointer, Value offsets, Value value, Value mask = {});
  // Asks for the cache line at `pointer`, which need not be valid, in cache level 1 or 2.
  void Prefetch(Value pointer, int level);

  // Control flow. A value made inside a body must not be used after it, except through the results.

  // The loop over the tasks that one call is given, out of `count` >= 1 that may run on different threads in any order.
  // At most once, at the top level; code outside it runs once per call. A kernel without it has one task.
  void ForEachTask(graph::Size count, absl::FunctionRef<void(Value task)> body);
  // for (i = begin; i < end; i += step), with step > 0. A body known to run once or never leaves no loop.
  void For(Operand begin, Operand end, int64_t step, absl::FunctionRef<void(Value i)> body);
  // The same, with values carried round the loop: `body` maps them to the next ones, and the last are returned.
  Values For(Operand begin, Operand end, int64_t step, absl::Span<const Value> initial,
             absl::FunctionRef<Values(Value i, const Values& carried)> body);
  // The same for a body whose loads and maths functions may leave the loop even if it never runs.
  Values ForHoisting(Operand begin, Operand end, int64_t step, absl::Span<const Value> initial,
                     absl::FunctionRef<Values(Value i, const Values& carried)> body);
  // Covers [0, count) in steps of `lanes`. `body` is built once: its mask is absent if `lanes` is known to divide
  // `count`, and is otherwise computed in each iteration.
  void ForVectors(Operand count, int lanes, absl::FunctionRef<void(Value i, Value mask)> body);
  // `condition` is a scalar. If it is a constant, only the branch taken is built.
  void If(Value condition, absl::FunctionRef<void()> then);
  Values If(Value condition, absl::FunctionRef<Values()> then, absl::FunctionRef<Values()> otherwise);
  // Returns `status`, which is not 0, from the kernel unless `ok` holds in every lane that `mask` sets.
  void Check(Value ok, int32_t status = 1, Value mask = {});

  // GPUs only. Every thread of a block must reach each Exchange and Barrier.

  struct Place {
    Value block;
    Value thread;  // Within the block.
  };
  // Takes the place of ForEachTask: the kernel runs in `blocks` blocks of `threads` threads, which are whole warps.
  Place Grid(graph::Size blocks, int threads);
  // The `scalar` of the thread whose number differs from this one's in `bits`, which is less than kWarpSize.
  Value Exchange(Value scalar, int bits);
  // Waits for the block's other threads, and makes what they have stored visible.
  void Barrier();
  // For i32, i64, f32 and f64.
  void AtomicAdd(Value pointer, Value scalar);

  // Records a mistake for Finish to return.
  void Fail(std::string_view message);
  // Ends the builder's use.
  absl::StatusOr<Kernel> Finish();

  // Copies `kernel`, replacing each kApply for which `expand` builds a value. This is how a target spells out the
  // operations that it lacks. What `expand` builds is not expanded again.
  static absl::StatusOr<Kernel> Expand(
      const Kernel& kernel, absl::FunctionRef<Value(ScalarOp op, DType result, const Values& operands)> expand);

 private:
  friend class Value;
  class State;
  std::unique_ptr<State> state_;
};

// The operation on integers that computes `atom`, which is no symbol, from its operands.
ScalarOp OperationOf(const graph::Atom& atom);

// Shorthands for Builder::Apply; at least one operand must be a Value. On integers, `/` and `%` truncate and `>>`
// follows the dtype's sign, as in C++. `&`, `|`, `^` and `~` are logical on masks, and `&` ignores an absent mask.
Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value operator%(Operand a, Operand b);
Value operator&(Operand a, Operand b);
Value operator|(Operand a, Operand b);
Value operator^(Operand a, Operand b);
Value operator<<(Operand a, Operand b);
Value operator>>(Operand a, Operand b);
Value operator<(Operand a, Operand b);
Value operator<=(Operand a, Operand b);
Value operator>(Operand a, Operand b);
Value operator>=(Operand a, Operand b);
Value operator-(Value a);
Value operator~(Value a);
Value Equal(Operand a, Operand b);
Value NotEqual(Operand a, Operand b);
// These propagate NaN.
Value Min(Operand a, Operand b);
Value Max(Operand a, Operand b);

}  // namespace dynamo::codegen::kernel
