// Packs the constant operand of a product once, by a kernel of its own.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "codegen/cpu/templates/gemm_plan.h"
#include "codegen/cpu/templates/panel.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu {

// A template that is given one may use it for its second operand. The template's kernel then takes one more buffer,
// which the packing kernel must have filled from that operand.
class Packing {
 public:
  // The operand starts `offset` elements into the packing kernel's first buffer. Its second buffer is the result.
  Packing(graph::DType dtype, int64_t offset);

  // `right` describes one product's right operand, given the pointer to the operand's first element.
  using Source = absl::FunctionRef<Matrix(kernel::Value data, kernel::Value batch)>;
  // Writes the packing kernel for a plan whose `right_is_packed`, and declares its result in `product`. Call it once.
  void Emit(const GemmPlan& plan, Source right, kernel::Builder& product);
  // What the plan takes as the right operand of one product.
  Matrix Packed(kernel::Value batch) const { return {packed_ + batch * elements_per_product_}; }

  // 0 unless it has been used.
  int64_t bytes() const { return bytes_; }
  absl::StatusOr<kernel::Kernel> Finish() { return builder_.Finish(); }

 private:
  kernel::Builder builder_;
  kernel::Value source_;
  kernel::Value packed_;
  int64_t elements_per_product_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace dynamo::codegen::cpu
