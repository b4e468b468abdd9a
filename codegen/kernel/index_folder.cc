#include "codegen/kernel/index_folder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

namespace dynamo::codegen::kernel {
namespace {

constexpr Schedule::Placement kAnywhere = Schedule::Placement::kAnywhere;

// a * b + c, wrapping.
int64_t MultiplyAdd(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) + static_cast<uint64_t>(c));
}

bool Applies(const Instruction& instruction, ScalarOp op) {
  return instruction.opcode == Opcode::kApply && instruction.scalar_op() == op;
}

}  // namespace

std::optional<ValueId> IndexFolder::Fold(ScalarOp op, ValueId a, ValueId b) {
  Sum left = SumOf(a);
  Sum right = SumOf(b);
  if (op == ScalarOp::kAdd || op == ScalarOp::kSub) {
    Accumulate(left, right, op == ScalarOp::kAdd ? 1 : -1);
    return Emit(std::move(left));
  }
  if (op == ScalarOp::kMul && left.terms.empty()) std::swap(left, right);
  if (!right.terms.empty()) return std::nullopt;
  if (op == ScalarOp::kMul) {
    Sum product;
    Accumulate(product, left, right.constant);
    return Emit(std::move(product));
  }
  if (op == ScalarOp::kTruncDiv || op == ScalarOp::kTruncMod || op == ScalarOp::kFloorDiv ||
      op == ScalarOp::kFloorMod) {
    return FoldDivision(op, std::move(left), right.constant);
  }
  return left.terms.empty() ? FoldConstants(op, left.constant, right.constant) : std::nullopt;
}

std::optional<ValueId> IndexFolder::FoldDivision(ScalarOp op, Sum dividend, int64_t divisor) {
  const bool wants_quotient = op == ScalarOp::kTruncDiv || op == ScalarOp::kFloorDiv;
  if (divisor == 1) return wants_quotient ? Emit(std::move(dividend)) : EmitConstant(0);
  if (divisor <= 0 || !dividend.terms.empty() || dividend.constant < 0) return std::nullopt;
  return EmitConstant(wants_quotient ? dividend.constant / divisor : dividend.constant % divisor);
}

std::optional<ValueId> IndexFolder::FoldConstants(ScalarOp op, int64_t a, int64_t b) {
  auto truth = [this](bool holds) { return EmitConstant(holds ? 1 : 0, DType::kBool); };
  switch (op) {
      // clang-format off
    case ScalarOp::kMin: return EmitConstant(std::min(a, b));
    case ScalarOp::kMax: return EmitConstant(std::max(a, b));
    case ScalarOp::kEq:  return truth(a == b);
    case ScalarOp::kNe:  return truth(a != b);
    case ScalarOp::kLt:  return truth(a < b);
    case ScalarOp::kLe:  return truth(a <= b);
    case ScalarOp::kGt:  return truth(a > b);
    case ScalarOp::kGe:  return truth(a >= b);
    default:             return std::nullopt;
      // clang-format on
  }
}

ValueId IndexFolder::Offset(ValueId pointer, ValueId index) {
  const auto known = addresses_.find(pointer);
  Address address = known == addresses_.end() ? Address{pointer, {}} : known->second;
  Accumulate(address.offset, SumOf(index), 1);
  RejoinDivisions(address.offset);

  ValueId result = address.base;
  auto advance = [&](ValueId by) {
    result = schedule_.Add({Opcode::kOffset, schedule_[pointer].type, {result, by}}, kAnywhere);
  };
  // One step per loop level, so that an inner loop adds its own part to a pointer that is already in a register.
  const absl::Span<const Term> terms = address.offset.terms;
  auto level = [&](size_t i) { return std::max(schedule_.depth(terms[i].value), schedule_.depth(address.base)); };
  for (size_t first = 0, last = 0; first < terms.size(); first = last) {
    while (last < terms.size() && level(last) == level(first)) ++last;
    advance(EmitTerms(terms.subspan(first, last - first)));
  }
  if (address.offset.constant != 0) advance(EmitConstant(address.offset.constant));
  if (result != address.base) addresses_.try_emplace(result, std::move(address));
  return result;
}

ValueId IndexFolder::Base(ValueId pointer) const {
  const auto known = addresses_.find(pointer);
  return known == addresses_.end() ? pointer : known->second.base;
}

IndexFolder::Sum IndexFolder::SumOf(ValueId index) const {
  if (schedule_[index].opcode == Opcode::kConstant) return {{}, schedule_[index].immediate};
  const auto known = sums_.find(index);
  return known == sums_.end() ? Sum{{{index, 1}}, 0} : known->second;
}

void IndexFolder::Accumulate(Sum& sum, const Sum& other, int64_t scale) const {
  sum.constant = MultiplyAdd(other.constant, scale, sum.constant);
  auto rank = [this](const Term& term) { return std::pair(schedule_.depth(term.value), term.value); };
  for (const Term& term : other.terms) {
    auto* slot = std::ranges::lower_bound(sum.terms, rank(term), {}, rank);
    if (slot == sum.terms.end() || slot->value != term.value) slot = sum.terms.insert(slot, {term.value, 0});
    slot->scale = MultiplyAdd(term.scale, scale, slot->scale);
    if (slot->scale == 0) sum.terms.erase(slot);
  }
}

void IndexFolder::RejoinDivisions(Sum& sum) const {
  for (const Term remainder : sum.terms) {
    const Instruction& modulo = schedule_[remainder.value];
    const bool truncates = Applies(modulo, ScalarOp::kTruncMod);
    if (!truncates && !Applies(modulo, ScalarOp::kFloorMod)) continue;
    const Instruction& divisor = schedule_[modulo.operands[1]];
    if (divisor.opcode != Opcode::kConstant || divisor.immediate <= 0) continue;
    for (const Term quotient : sum.terms) {
      const Instruction& division = schedule_[quotient.value];
      if (Applies(division, truncates ? ScalarOp::kTruncDiv : ScalarOp::kFloorDiv) &&
          division.operands == modulo.operands &&
          quotient.scale == MultiplyAdd(remainder.scale, divisor.immediate, 0)) {
        Accumulate(sum, Sum{{remainder, quotient}, 0}, -1);
        Accumulate(sum, SumOf(modulo.operands[0]), remainder.scale);
        RejoinDivisions(sum);
        return;
      }
    }
  }
}

ValueId IndexFolder::Emit(Sum sum) {
  RejoinDivisions(sum);
  if (sum.terms.empty()) return EmitConstant(sum.constant);
  ValueId result = EmitTerms(sum.terms);
  if (sum.constant != 0) result = EmitOp(ScalarOp::kAdd, result, EmitConstant(sum.constant));
  sums_.try_emplace(result, std::move(sum));
  return result;
}

ValueId IndexFolder::EmitTerms(absl::Span<const Term> terms) {
  auto scaled = [this](const Term& term) {
    return term.scale == 1 ? term.value : EmitOp(ScalarOp::kMul, term.value, EmitConstant(term.scale));
  };
  ValueId total = scaled(terms.front());
  for (const Term& term : terms.subspan(1)) total = EmitOp(ScalarOp::kAdd, total, scaled(term));
  return total;
}

ValueId IndexFolder::EmitOp(ScalarOp op, ValueId a, ValueId b) {
  return schedule_.Add({Opcode::kApply, Type{}, {a, b}, static_cast<int64_t>(op)}, kAnywhere);
}

ValueId IndexFolder::EmitConstant(int64_t value, DType dtype) {
  return schedule_.Add({Opcode::kConstant, Type{dtype}, {}, value}, kAnywhere);
}

}  // namespace dynamo::codegen::kernel
