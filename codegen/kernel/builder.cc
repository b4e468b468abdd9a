// The parts of Builder that make instructions. Those that only combine them are in idioms.cc.
#include "codegen/kernel/builder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "codegen/kernel/index_folder.h"
#include "codegen/kernel/schedule.h"

namespace dynamo::codegen::kernel {
namespace {

using enum Schedule::Placement;

constexpr Type kIndex{DType::kI64};
constexpr Type kCondition{DType::kBool};

Type VectorOf(DType dtype, int lanes) { return {dtype, false, static_cast<int16_t>(lanes)}; }
Type PointerTo(DType dtype) { return {dtype, true}; }

// Too slow to compute on the chance that the result is wanted.
bool IsCostly(ScalarOp op) { return op >= ScalarOp::kSqrt || op == ScalarOp::kPow; }

bool SameTypes(absl::Span<const Value> a, absl::Span<const Value> b) {
  return std::ranges::equal(a, b, {}, &Value::type, &Value::type);
}

}  // namespace

class Builder::State {
 public:
  explicit State(Builder* owner) : owner_(owner) {}

  // Records a mistake unless `holds`. After one, values are placeholders and Finish fails.
  bool Require(bool holds, std::string_view mistake) {
    if (!holds && status.ok()) status = absl::InternalError(absl::StrCat("malformed kernel: ", mistake));
    return status.ok();
  }

  bool Usable(absl::Span<const Value> values) {
    for (Value value : values) {
      if (!Require(value.builder_ == owner_, "a value is absent or belongs to another builder")) return false;
      Require(schedule.IsVisible(value.id()), "a value is used outside the block that defines it");
    }
    return status.ok();
  }

  Value Wrap(ValueId id) const { return {owner_, id, schedule[id].type}; }

  Value Add(Schedule::Placement placement, Opcode opcode, Type type, absl::Span<const Value> operands = {},
            int64_t immediate = 0, std::vector<int64_t> list = {}) {
    Require(graph::IsComputable(type.dtype), "a dtype is not computable");
    Require(type.lanes >= 1 && type.lanes <= kMaxLanes, "a lane count is out of range");
    if (!Usable(operands)) return Placeholder();
    Instruction instruction{opcode, type, {}, immediate, std::move(list)};
    for (Value operand : operands) instruction.operands.push_back(operand.id());
    return Wrap(schedule.Add(std::move(instruction), placement));
  }

  Value Placeholder() { return Wrap(schedule.Add({Opcode::kConstant, kIndex}, kAnywhere)); }

  // Gives `operands` one type, with at least `lanes` lanes.
  Values Unify(absl::Span<const Operand> operands, int lanes = 1) {
    std::optional<DType> dtype;
    for (const Operand& operand : operands) {
      if (operand.number() || operand.symbolic()) continue;
      dtype = dtype.value_or(operand.value().dtype());
      lanes = std::max(lanes, operand.value().lanes());
    }
    Values values;
    for (const Operand& operand : operands) {
      const bool is_literal = operand.number() || operand.symbolic();
      const Value value = is_literal ? owner_->Constant(dtype.value_or(DType::kI64), operand) : operand.value();
      values.push_back(owner_->Broadcast(value, lanes));
      if (values.back().type() != values.front().type()) {
        Require(false, absl::StrCat("operands are ", ToString(values.front().type()), " and ", ToString(value.type())));
      }
    }
    return values;
  }

  Value AsIndex(const Operand& operand) {
    const Value index = Unify({operand}).front();
    Require(index.type() == kIndex, "an index is not a scalar i64");
    return index;
  }

  Value Symbolic(const graph::Atom& atom) {
    if (atom.kind != graph::Atom::Kind::kSymbol) {
      return owner_->Apply(OperationOf(atom), {owner_->Index(atom.lhs), owner_->Index(atom.rhs)});
    }
    Require(atom.family == graph::kSizeFamily, "a size is not fixed");
    const Value values = Add(kAnywhere, Opcode::kBuffer, PointerTo(DType::kI64), {}, kSizesBuffer,
                             {static_cast<int64_t>(Access::kRead)});
    return Add(kAnywhere, Opcode::kLoad, kIndex, {values + atom.index});
  }

  // Makes a load, gather, store or scatter of `type` through the pointer that `operands` starts with.
  Value Touch(Opcode opcode, Type type, Values operands, Value mask) {
    const Value pointer = operands.front();
    Require(pointer.type() == PointerTo(type.dtype) && !type.is_pointer, "an access does not match its pointer");
    if (!Usable(operands)) return Placeholder();
    const bool reads = opcode == Opcode::kLoad || opcode == Opcode::kGather;
    const bool read_only = IsReadOnly(pointer.id());
    Require(reads || !read_only, "a store to read-only memory");
    auto access = [&] { return Add(reads && read_only ? kIfNeeded : kHere, opcode, type, operands); };

    if (!mask || mask.AsConstant() == 1) return access();
    Require(mask.dtype() == DType::kBool, "a mask is not boolean");
    if (type.lanes > 1) {
      operands.push_back(owner_->Broadcast(mask, type.lanes));
      return access();
    }
    if (!reads) {
      owner_->If(mask, [&] { access(); });
      return {};
    }
    auto zero = [&] { return Values{owner_->Constant(type.dtype, 0)}; };
    return owner_->If(mask, [&] { return Values{access()}; }, zero).front();
  }

  Values Loop(Value begin, Value end, int64_t step, bool always_runs, absl::Span<const Value> initial,
              absl::FunctionRef<Values(Value, const Values&)> body) {
    Values operands = {begin, end};
    operands.insert(operands.end(), initial.begin(), initial.end());
    schedule.Open(always_runs);
    const Value index = Add(kHere, Opcode::kLoop, kIndex, operands, step);
    Values next = body(index, Numbered(Opcode::kCarried, initial));
    Require(SameTypes(initial, next), "a loop changes the types of its carried values");
    Add(kHere, Opcode::kEndLoop, {}, next);
    schedule.Attach(schedule.Close());
    return Numbered(Opcode::kResult, initial);
  }

  // One kCarried or kResult for each of `like`.
  Values Numbered(Opcode opcode, absl::Span<const Value> like) {
    Values values;
    for (Value value : like) values.push_back(Add(kHere, opcode, value.type(), {}, std::ssize(values)));
    return values;
  }

  Schedule schedule;
  IndexFolder indices{schedule};
  Kernel kernel;  // All but the instructions.
  bool has_task_loop = false;
  absl::flat_hash_map<ValueId, graph::Size> symbolic_indices;
  absl::Status status;

 private:
  bool IsReadOnly(ValueId pointer) const {
    const Instruction& base = schedule[indices.Base(pointer)];
    if (base.opcode == Opcode::kBuffer) return base.list.front() == static_cast<int64_t>(Access::kRead);
    return base.opcode == Opcode::kTable;
  }

  Builder* owner_;
};

std::optional<graph::Scalar> Value::AsScalar() const {
  if (builder_ == nullptr) return std::nullopt;
  const Instruction& definition = builder_->state_->schedule[id_];
  if (definition.opcode != Opcode::kConstant) return std::nullopt;
  return definition.constant();
}

std::optional<int64_t> Value::AsConstant() const {
  const std::optional<graph::Scalar> scalar = AsScalar();
  if (!scalar || graph::IsFloat(dtype())) return std::nullopt;
  return scalar->AsInt();
}

std::optional<graph::Size> Value::AsSize() const {
  if (const std::optional<int64_t> constant = AsConstant(); constant || builder_ == nullptr) return constant;
  const auto found = builder_->state_->symbolic_indices.find(id_);
  return found == builder_->state_->symbolic_indices.end() ? std::nullopt : std::optional(found->second);
}

ScalarOp OperationOf(const graph::Atom& atom) {
  using Kind = graph::Atom::Kind;
  if (atom.kind == Kind::kMin || atom.kind == Kind::kMax)
    return atom.kind == Kind::kMin ? ScalarOp::kMin : ScalarOp::kMax;
  if (atom.kind == Kind::kProduct) return ScalarOp::kMul;
  const bool truncates = graph::ProvablyNonNegative(atom.lhs) && atom.rhs.range().min > 0;  // Which is cheaper.
  if (atom.kind == Kind::kMod) return truncates ? ScalarOp::kTruncMod : ScalarOp::kFloorMod;
  return truncates ? ScalarOp::kTruncDiv : ScalarOp::kFloorDiv;
}

namespace {

// The coefficients of a Size saturate. No expression for memory that exists has one anywhere near the limit.
bool MayHaveSaturated(graph::Size size) {
  const auto huge = [](int64_t number) { return number > (int64_t{1} << 60) || number < -(int64_t{1} << 60); };
  return !size.is_constant() &&
         (huge(size.offset()) || std::ranges::any_of(size.terms(), huge, &graph::Term::coefficient));
}

}  // namespace

Builder::Builder() : state_(std::make_unique<State>(this)) {}
Builder::~Builder() = default;

Value Builder::Buffer(DType dtype, Access access) {
  return state_->Add(kAnywhere, Opcode::kBuffer, PointerTo(dtype), {}, state_->kernel.buffer_count++,
                     {static_cast<int64_t>(access)});
}

Value Builder::Scratch(DType dtype, graph::Size count) {
  state_->Require(count.range().max >= 0, "an array has a negative size");
  graph::Size& used = state_->kernel.scratch_bytes;
  const graph::Size start = used;
  used += CeilDiv(count * graph::ByteSize(dtype), kScratchAlignment) * kScratchAlignment;
  state_->Require(!MayHaveSaturated(used), "a symbolic size has overflowed");
  const Value pointer = state_->Add(kAnywhere, Opcode::kScratch, PointerTo(dtype), {}, start.offset());
  return pointer + FloorDiv(start - start.offset(), graph::ByteSize(dtype));
}

Value Builder::Stack(DType dtype, int64_t count) {
  state_->Require(count >= 0, "an array has a negative size");
  return state_->Add(kHere, Opcode::kStack, PointerTo(dtype), {}, count);
}

Value Builder::Table(DType dtype, absl::Span<const int64_t> entries) {
  state_->Require(graph::IsInteger(dtype), "a table does not hold integers");
  return state_->Add(kAnywhere, Opcode::kTable, PointerTo(dtype), {}, 0, {entries.begin(), entries.end()});
}

Value Builder::Index(graph::Size size) {
  state_->Require(!MayHaveSaturated(size), "a symbolic size has overflowed");
  Value sum = Index(size.offset());
  for (const auto& [coefficient, atom] : size.terms()) sum = sum + state_->Symbolic(*atom) * coefficient;
  if (!size.is_constant()) state_->symbolic_indices.try_emplace(sum.id(), size);
  return sum;
}

Value Builder::Constant(DType dtype, Operand number, int lanes) {
  const std::optional<graph::Scalar>& scalar = number.number();
  if (!scalar) return Broadcast(Cast(number.symbolic() ? Index(*number.symbolic()) : number.value(), dtype), lanes);
  if (!state_->Require(graph::IsComputable(dtype), "a dtype is not computable")) return state_->Placeholder();
  const auto bits = static_cast<int64_t>(scalar->CastTo(dtype).Bits());
  return state_->Add(kAnywhere, Opcode::kConstant, VectorOf(dtype, lanes), {}, bits);
}

Value Builder::Iota(DType dtype, int lanes) {
  state_->Require(graph::IsInteger(dtype), "an iota does not hold integers");
  return lanes == 1 ? Constant(dtype, 0) : state_->Add(kAnywhere, Opcode::kIota, VectorOf(dtype, lanes));
}

Value Builder::Apply(ScalarOp op, absl::Span<const Operand> operands) {
  const graph::ScalarOpInfo& info = graph::Info(op);
  if (!state_->Require(op != ScalarOp::kCast && std::ssize(operands) == info.arity, "wrong operands for Apply")) {
    return state_->Placeholder();
  }
  if (op == ScalarOp::kSelect) return Select(operands[0].value(), operands[1], operands[2]);
  if (const Value pointer = operands[0].value(); pointer.type().is_pointer) {
    state_->Require(op == ScalarOp::kAdd || op == ScalarOp::kSub, "arithmetic on a pointer");
    const Value distance = state_->AsIndex(operands[1]);
    if (!state_->Usable({pointer, distance})) return state_->Placeholder();
    return state_->Wrap(state_->indices.Offset(pointer.id(), (op == ScalarOp::kAdd ? distance : -distance).id()));
  }

  const Values values = state_->Unify(operands);
  Type type = values.front().type();
  if (!graph::Contains(info.operands, type.dtype)) Fail(absl::StrCat(info.name, " is applied to ", ToString(type)));
  if (!state_->Usable(values)) return state_->Placeholder();
  if (type == kIndex && op == ScalarOp::kNeg) return values[0] * -1;
  if (type == kIndex && values.size() == 2) {
    if (const auto folded = state_->indices.Fold(op, values[0].id(), values[1].id())) return state_->Wrap(*folded);
  }
  if (type.dtype == DType::kBool && (op == ScalarOp::kAnd || op == ScalarOp::kOr)) {
    for (int side : {0, 1}) {
      const std::optional<int64_t> known = values[side].AsConstant();
      if (known) return (*known != 0) == (op == ScalarOp::kOr) ? values[side] : values[1 - side];
    }
  }
  if (info.result == graph::ScalarOpInfo::Result::kBool) type.dtype = DType::kBool;
  return state_->Add(IsCostly(op) ? kIfNeeded : kAnywhere, Opcode::kApply, type, values, static_cast<int64_t>(op));
}

Value Builder::Fma(Operand a, Operand b, Operand c) {
  const Values values = state_->Unify({a, b, c});
  const Type type = values.front().type();
  if (!graph::Contains(graph::kFloats, type.dtype) || type.is_pointer) return values[0] * values[1] + values[2];
  return state_->Add(kAnywhere, Opcode::kFma, type, values);
}

Value Builder::Select(Value condition, Operand if_true, Operand if_false) {
  const Values values = state_->Unify({if_true, if_false}, condition.lanes());
  const Type type = values.front().type();
  state_->Require(condition.type() == kCondition || condition.type() == VectorOf(DType::kBool, type.lanes),
                  "a condition is not a mask of the right width");
  if (const std::optional<int64_t> known = condition.AsConstant()) return values[*known != 0 ? 0 : 1];
  return state_->Add(kAnywhere, Opcode::kApply, type, {condition, values[0], values[1]},
                     static_cast<int64_t>(ScalarOp::kSelect));
}

Value Builder::Cast(Value value, DType dtype) {
  state_->Require(!value.type().is_pointer, "a cast of a pointer");
  if (value.dtype() == dtype) return value;
  if (const std::optional<graph::Scalar> known = value.AsScalar()) return Constant(dtype, *known, value.lanes());
  // Storage types convert to and from f32 only, which is all that a target has to provide.
  if ((graph::IsStorageOnly(dtype) || graph::IsStorageOnly(value.dtype())) && dtype != DType::kF32) {
    value = Cast(value, DType::kF32);
  }
  return state_->Add(kAnywhere, Opcode::kApply, VectorOf(dtype, value.lanes()), {value},
                     static_cast<int64_t>(ScalarOp::kCast));
}

Value Builder::Bitcast(Value value, DType dtype) {
  if (value.dtype() == dtype) return value;
  state_->Require(!value.type().is_pointer && value.dtype() != DType::kBool && dtype != DType::kBool &&
                      graph::ByteSize(value.dtype()) == graph::ByteSize(dtype),
                  "a bitcast between types of different sizes");
  return state_->Add(kAnywhere, Opcode::kBitcast, VectorOf(dtype, value.lanes()), {value});
}

Value Builder::Broadcast(Value scalar, int lanes) {
  if (scalar.lanes() == lanes) return scalar;
  state_->Require(scalar.type() == Type{scalar.dtype()}, "vectors differ in width, or a pointer is broadcast");
  if (const std::optional<graph::Scalar> known = scalar.AsScalar()) return Constant(scalar.dtype(), *known, lanes);
  return state_->Add(kAnywhere, Opcode::kSplat, VectorOf(scalar.dtype(), lanes), {scalar});
}

Value Builder::Shuffle(Value a, Value b, absl::Span<const int> lanes) {
  state_->Require(a.type() == b.type() && a.lanes() > 1, "a shuffle needs two vectors of one type");
  for (int lane : lanes) state_->Require(lane >= 0 && lane < 2 * a.lanes(), "a shuffle takes a lane that is missing");
  return state_->Add(kAnywhere, Opcode::kShuffle, VectorOf(a.dtype(), static_cast<int>(lanes.size())), {a, b}, 0,
                     {lanes.begin(), lanes.end()});
}

Value Builder::Load(Value pointer, int lanes, Value mask) {
  return state_->Touch(Opcode::kLoad, VectorOf(pointer.dtype(), lanes), {pointer}, mask);
}

Value Builder::Gather(Value pointer, Value offsets, Value mask) {
  state_->Require(offsets.dtype() == DType::kI32 || offsets.dtype() == DType::kI64, "offsets are not i32 or i64");
  if (offsets.lanes() == 1) return Load(pointer + Cast(offsets, DType::kI64), 1, mask);
  return state_->Touch(Opcode::kGather, VectorOf(pointer.dtype(), offsets.lanes()), {pointer, offsets}, mask);
}

void Builder::Store(Value pointer, Value value, Value mask) {
  if (value.lanes() == 1) value = Broadcast(value, mask.lanes());
  state_->Touch(Opcode::kStore, value.type(), {pointer, value}, mask);
}

void Builder::Scatter(Value pointer, Value offsets, Value value, Value mask) {
  state_->Require(offsets.dtype() == DType::kI32 || offsets.dtype() == DType::kI64, "offsets are not i32 or i64");
  value = Broadcast(value, offsets.lanes());
  if (offsets.lanes() == 1) {
    Store(pointer + Cast(offsets, DType::kI64), value, mask);
  } else {
    state_->Touch(Opcode::kScatter, value.type(), {pointer, offsets, value}, mask);
  }
}

void Builder::Prefetch(Value pointer, int level) {
  state_->Require(pointer.type().is_pointer && (level == 1 || level == 2), "a prefetch needs a pointer and a level");
  state_->Add(kHere, Opcode::kPrefetch, {}, {pointer}, level);
}

void Builder::ForEachTask(graph::Size count, absl::FunctionRef<void(Value)> body) {
  state_->Require(count.range().max >= 1 && !state_->has_task_loop && state_->schedule.current_depth() == 0,
                  "the task loop is empty, repeated or nested");
  state_->has_task_loop = true;
  state_->kernel.task_count = count;
  if (count == 1) {
    body(Index(0));
    return;
  }
  const Value begin = state_->Add(kAnywhere, Opcode::kTaskBegin, kIndex);
  const Value end = state_->Add(kAnywhere, Opcode::kTaskEnd, kIndex);
  state_->Loop(begin, end, 1, true, {}, [&](Value task, const Values&) {
    body(task);
    return Values{};
  });
}

Values Builder::For(Operand begin, Operand end, int64_t step, absl::Span<const Value> initial,
                    absl::FunctionRef<Values(Value, const Values&)> body) {
  state_->Require(step > 0, "a loop's step is not positive");
  const Value first = state_->AsIndex(begin);
  const Value limit = state_->AsIndex(end);
  const std::optional<int64_t> length = (limit - first).AsConstant();
  if (length && *length <= 0) return {initial.begin(), initial.end()};
  if (length && *length <= step) return body(first, {initial.begin(), initial.end()});
  const std::optional<graph::Size> from = first.AsSize();
  const std::optional<graph::Size> to = limit.AsSize();
  return state_->Loop(first, limit, step, length || (from && to && ProvablyLess(*from, *to)), initial, body);
}

Values Builder::ForHoisting(Operand begin, Operand end, int64_t step, absl::Span<const Value> initial,
                            absl::FunctionRef<Values(Value, const Values&)> body) {
  const Value first = state_->AsIndex(begin);
  const Value limit = state_->AsIndex(end);
  if (step <= 0 || (limit - first).AsConstant()) return For(first, limit, step, initial, body);
  return state_->Loop(first, limit, step, /*always_runs=*/true, initial, body);
}

Values Builder::If(Value condition, absl::FunctionRef<Values()> then, absl::FunctionRef<Values()> otherwise) {
  state_->Require(condition.type() == kCondition, "a branch's condition is not a scalar bool");
  if (const std::optional<int64_t> known = condition.AsConstant()) return *known != 0 ? then() : otherwise();
  // Both branches are attached together, so that what the second hoists comes before the first.
  Schedule& schedule = state_->schedule;
  schedule.Open(false);
  state_->Add(kHere, Opcode::kIf, {}, {condition});
  const Values first_results = then();
  state_->Add(kHere, Opcode::kElse, {}, first_results);
  const std::vector<ValueId> first = schedule.Close();
  schedule.Open(false);
  const Values second_results = otherwise();
  state_->Require(SameTypes(first_results, second_results), "the results of two branches differ in type");
  state_->Add(kHere, Opcode::kEndIf, {}, second_results);
  const std::vector<ValueId> second = schedule.Close();
  schedule.Attach(first);
  schedule.Attach(second);
  return state_->Numbered(Opcode::kResult, first_results);
}

void Builder::Check(Value ok, int32_t status, Value mask) {
  const Value holds = Reduce(ScalarOp::kAnd, mask ? ok | ~mask : ok);
  state_->Require(holds.type() == kCondition && status != 0, "a check needs a mask and a status");
  if (holds.AsConstant() != 1) state_->Add(kHere, Opcode::kCheck, {}, {holds}, status);
}

Builder::Place Builder::Grid(graph::Size blocks, int threads) {
  state_->Require(!state_->has_task_loop && threads > 0 && threads % kWarpSize == 0,
                  "the grid is repeated, or its blocks are not whole warps");
  state_->has_task_loop = true;
  state_->kernel.task_count = blocks;
  state_->kernel.threads = threads;
  return {blocks == 1 ? Index(0) : state_->Add(kAnywhere, Opcode::kTaskBegin, kIndex),
          state_->Add(kAnywhere, Opcode::kThread, kIndex)};
}

Value Builder::Exchange(Value scalar, int bits) {
  state_->Require(scalar.type() == Type{scalar.dtype()} && bits > 0 && bits < kWarpSize,
                  "an exchange is not of a scalar within a warp");
  return state_->Add(kHere, Opcode::kExchange, scalar.type(), {scalar}, bits);
}

void Builder::Barrier() { state_->Add(kHere, Opcode::kBarrier, {}); }

void Builder::AtomicAdd(Value pointer, Value scalar) {
  state_->Require(scalar.lanes() == 1 && graph::ByteSize(scalar.dtype()) >= 4, "no atomic addition has this type");
  state_->Touch(Opcode::kAtomicAdd, scalar.type(), {pointer, scalar}, {});
}

void Builder::Fail(std::string_view message) { state_->Require(false, message); }

absl::StatusOr<Kernel> Builder::Finish() {
  if (!state_->Require(state_->schedule.current_depth() == 0, "finished inside a block")) return state_->status;
  Kernel kernel = state_->kernel;
  kernel.instructions = state_->schedule.Flatten();
  return kernel;
}

absl::StatusOr<Kernel> Builder::Expand(const Kernel& kernel,
                                       absl::FunctionRef<Value(ScalarOp, DType, const Values&)> expand) {
  // Everything is copied into the outermost block, control flow included, so nothing moves.
  Builder builder;
  State& state = *builder.state_;
  state.kernel = {{}, kernel.buffer_count, kernel.task_count, kernel.scratch_bytes, kernel.threads};
  Values copies;
  for (const Instruction& original : kernel.instructions) {
    Values operands;
    for (ValueId operand : original.operands) operands.push_back(copies[operand]);
    Value copy;
    if (original.opcode == Opcode::kApply) copy = expand(original.scalar_op(), original.type.dtype, operands);
    if (!copy) copy = state.Add(kHere, original.opcode, original.type, operands, original.immediate, original.list);
    copies.push_back(copy);
    if (original.opcode >= Opcode::kLoop) state.schedule.ForgetEqualValues();
  }
  return builder.Finish();
}

}  // namespace dynamo::codegen::kernel
