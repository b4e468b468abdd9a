// Keeps index and address arithmetic in a canonical form. Internal to Builder.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "codegen/kernel/kernel.h"
#include "codegen/kernel/schedule.h"

namespace dynamo::codegen::kernel {

// Sees each index as a constant plus a sum of scaled values, and emits the terms from the outermost loop inwards with
// the constant last. Partial sums then leave the loops they do not depend on, and neighbouring addresses differ only by
// a displacement. All arithmetic wraps, so none of this changes a value.
class IndexFolder {
 public:
  explicit IndexFolder(Schedule& schedule) : schedule_(schedule) {}

  // `op` on two indices, if there is something simpler than the plain instruction.
  std::optional<ValueId> Fold(ScalarOp op, ValueId a, ValueId b);
  // `pointer + index`.
  ValueId Offset(ValueId pointer, ValueId index);
  // The pointer from which `pointer` was reached by offsets.
  ValueId Base(ValueId pointer) const;

 private:
  struct Term {
    ValueId value;
    int64_t scale;
  };
  struct Sum {
    absl::InlinedVector<Term, 4> terms;  // Sorted by depth, then by id.
    int64_t constant = 0;
  };
  struct Address {
    ValueId base;
    Sum offset;
  };

  Sum SumOf(ValueId index) const;
  // sum += scale * other
  void Accumulate(Sum& sum, const Sum& other, int64_t scale) const;
  // Rewrites `x / c * c * s + x % c * s` as `x * s`, wherever it occurs.
  void RejoinDivisions(Sum& sum) const;
  std::optional<ValueId> FoldDivision(ScalarOp op, Sum dividend, int64_t divisor);
  std::optional<ValueId> FoldConstants(ScalarOp op, int64_t a, int64_t b);

  ValueId Emit(Sum sum);
  ValueId EmitTerms(absl::Span<const Term> terms);
  ValueId EmitOp(ScalarOp op, ValueId a, ValueId b);
  ValueId EmitConstant(int64_t value, DType dtype = DType::kI64);

  Schedule& schedule_;
  absl::flat_hash_map<ValueId, Sum> sums_;
  absl::flat_hash_map<ValueId, Address> addresses_;
};

}  // namespace dynamo::codegen::kernel
