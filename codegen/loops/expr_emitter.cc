#include "codegen/loops/expr_emitter.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <vector>

namespace dynamo::codegen {
namespace {

using graph::Atom;
using graph::DType;
using graph::ScalarOp;
using graph::Size;
using kernel::Value;

// Whether every step of computing `index` fits in 32 bits. Lanes that a mask clears may still wrap, harmlessly.
bool FitsInt32(Size index) {
  constexpr double kLimit = 0x1p31;
  double reach = std::abs(static_cast<double>(index.offset()));
  for (const auto& [coefficient, atom] : index.terms()) {
    if (atom->kind != Atom::Kind::kSymbol && !(FitsInt32(atom->lhs) && FitsInt32(atom->rhs))) return false;
    const double largest = std::max(-static_cast<double>(atom->range.min), static_cast<double>(atom->range.max));
    reach += std::abs(static_cast<double>(coefficient)) * largest;
  }
  return reach < kLimit;
}

bool Varies(Size index, const Scope& scope) { return scope.in_vector() && index.DependsOn(scope.vector.variable); }

}  // namespace

Value Scope::Find(Size variable) const {
  const auto bound = std::ranges::find(variables, variable, &std::pair<Size, Value>::first);
  return bound == variables.end() ? Value() : bound->second;
}

Value Scope::Widen(Value value) const {
  return value && value.lanes() < vector.lanes ? value.builder().Broadcast(value, vector.lanes) : value;
}

ExprEmitter::ExprEmitter(const LoopNest& nest, kernel::Builder& builder) : nest_(nest), b_(builder) {
  for (const LoopNest::Argument& argument : nest.arguments) {
    pointers_.push_back(
        b_.Buffer(argument.dtype, argument.may_change ? kernel::Access::kWrite : kernel::Access::kRead));
  }
}

Value ExprEmitter::Evaluate(ExprId id, Scope& scope) {
  if (!scope.values[id]) scope.values[id] = Compute(nest_.exprs[id], scope);
  return scope.values[id];
}

Value ExprEmitter::Compute(const Expr& expr, Scope& scope) {
  switch (expr.kind) {
    case Expr::Kind::kConstant:
      return b_.Constant(expr.dtype, expr.constant);
    case Expr::Kind::kIndex:
      return b_.Cast(IndexInLanes(expr.index, scope), DType::kI64);
    case Expr::Kind::kNonNegative:
      return NonNegative(expr.index, scope);
    case Expr::Kind::kApply:
      return Apply(expr, scope);
    case Expr::Kind::kLoad: {
      const Value guard = expr.operands.empty() ? Value() : Evaluate(expr.operands[0], scope);
      const std::optional<int64_t> known = guard ? guard.AsConstant() : 1;
      if (known == 0) return b_.Constant(expr.dtype, 0);
      return Load(Locate(expr.access, scope), known ? Value() : guard, scope);
    }
    default:
      b_.Fail("a reduction or a template's result is used outside the loops that compute it");
      return b_.Constant(expr.dtype, 0);
  }
}

Value ExprEmitter::Apply(const Expr& expr, Scope& scope) {
  const auto operand = [&](int k) { return Evaluate(expr.operands[k], scope); };
  if (expr.op == ScalarOp::kCast) return b_.Cast(operand(0), expr.dtype);
  // The tests of pads and concats are often decided by the piece of the loop, and then only one side is emitted.
  if (expr.op == ScalarOp::kSelect) {
    if (const std::optional<int64_t> known = operand(0).AsConstant()) return operand(*known != 0 ? 1 : 2);
    return b_.Select(operand(0), operand(1), operand(2));
  }
  if (expr.op == ScalarOp::kAnd && expr.dtype == DType::kBool) {
    for (int k : {0, 1}) {
      if (const std::optional<int64_t> known = operand(k).AsConstant()) return operand(*known != 0 ? 1 - k : k);
    }
  }
  std::vector<kernel::Operand> operands;
  for (ExprId id : expr.operands) operands.emplace_back(Evaluate(id, scope));
  return b_.Apply(expr.op, operands);
}

Value ExprEmitter::NonNegative(Size index, const Scope& scope) {
  if (Varies(index, scope)) {
    const graph::Range range =
        index.Substitute(scope.vector.variable, Size::Symbol('p', 0, scope.vector.range)).range();
    if (range.min >= 0 || range.max < 0) return b_.Constant(DType::kBool, range.min >= 0 ? 1 : 0);
  }
  return IndexInLanes(index, scope) >= 0;
}

Value ExprEmitter::Pointer(const Access& access, const Scope& scope) {
  return pointers_[access.argument] + Index(access.index, scope, DType::kI64);
}

ExprEmitter::Elements ExprEmitter::Locate(const Access& access, Scope& scope) {
  // Only the terms that vary across lanes, and not linearly, need a vector of offsets.
  std::optional<Size> along = scope.in_vector() ? StrideAlong(access.index, scope.vector.variable) : 0;
  Size linear = access.index;
  for (const auto& [coefficient, atom] : access.index.terms()) {
    if (!along && atom->kind != Atom::Kind::kSymbol && Varies(atom->self, scope)) linear -= atom->self * coefficient;
  }
  const Size stride = along ? *along : StrideAlong(linear, scope.vector.variable).value_or(0);
  const Value offset = access.offset == kNoExpr ? b_.Index(0) : Evaluate(access.offset, scope);
  if (linear == access.index && offset.lanes() == 1) return {Pointer(access, scope) + offset, stride};

  const Size uniform = linear - scope.vector.variable * stride;
  const Value pointer = Pointer({access.argument, uniform}, scope);
  const Value offsets = IndexInLanes(access.index - uniform, scope);
  if (offset.lanes() == 1) return {.pointer = pointer + offset, .offsets = offsets};
  return {.pointer = pointer, .offsets = b_.Cast(offsets, DType::kI64) + offset};
}

Value ExprEmitter::Load(const Elements& elements, Value guard, const Scope& scope) {
  if (!elements.offsets && elements.stride == 0 && (!guard || guard.lanes() == 1)) {
    return b_.Load(elements.pointer, 1, guard);
  }
  const Value mask = !guard ? scope.vector.mask : scope.Widen(guard) & scope.vector.mask;
  if (elements.offsets) return b_.Gather(elements.pointer, elements.offsets, mask);
  return b_.LoadStrided(elements.pointer, elements.stride, scope.vector.lanes, mask);
}

void ExprEmitter::Consume(const Sink& sink, Value value, Scope& scope) {
  const Value mask = scope.vector.mask;
  if (sink.kind == Sink::Kind::kCheck) return b_.Check(scope.Widen(value), /*status=*/1, mask);
  const Elements elements = Locate(sink.access, scope);
  if (sink.kind == Sink::Kind::kAdd) value = Load(elements, {}, scope) + value;
  if (elements.offsets) {
    b_.Scatter(elements.pointer, elements.offsets, scope.Widen(value), mask);
  } else if (scope.in_vector()) {
    b_.StoreStrided(elements.pointer, elements.stride, scope.Widen(value), mask);
  } else {
    b_.Store(elements.pointer, value);
  }
}

void ExprEmitter::EmitSinks(size_t depth, Scope& scope) {
  const auto is_due = [&](const Sink& sink) { return sink.loops.size() == depth && !sink.is_running(); };
  // A sink may overwrite what another one reads, so every load comes first.
  for (const Sink& sink : nest_.sinks) {
    if (is_due(sink)) Evaluate(sink.value, scope);
  }
  for (const Sink& sink : nest_.sinks) {
    if (is_due(sink)) Consume(sink, scope.values[sink.value], scope);
  }
}

Value ExprEmitter::IndexInLanes(Size index, const Scope& scope) {
  if (!Varies(index, scope)) return Index(index, scope, DType::kI64);
  const DType dtype = FitsInt32(index) ? DType::kI32 : DType::kI64;
  return Index(index, scope, dtype, b_.Iota(dtype, scope.vector.lanes));
}

Value ExprEmitter::Index(Size index, const Scope& scope, DType dtype, Value lanes) {
  // The terms that are the same in every lane are summed as scalars.
  Value uniform = b_.Index(index.offset());
  Value varying;
  for (const auto& [coefficient, atom] : index.terms()) {
    if (atom->self.is_fixed()) {
      uniform = uniform + b_.Index(atom->self) * coefficient;
      continue;
    }
    const bool varies = lanes && Varies(atom->self, scope);
    if (atom->kind == Atom::Kind::kSymbol) uniform = uniform + scope.Find(atom->self) * coefficient;
    Value term = varies ? lanes : Value();
    if (atom->kind != Atom::Kind::kSymbol) {
      const DType type = varies ? dtype : DType::kI64;
      term = b_.Apply(kernel::OperationOf(*atom),
                      {Index(atom->lhs, scope, type, term), Index(atom->rhs, scope, type, term)});
    }
    if (!term) continue;
    Value& sum = varies ? varying : uniform;
    if (coefficient != 1) term = term * coefficient;
    sum = sum ? sum + term : term;
  }
  uniform = b_.Cast(uniform, dtype);
  return varying ? varying + uniform : uniform;
}

}  // namespace dynamo::codegen
