// A thin layer over LLVM's C API, in the kernel IR's types.
#pragma once

#include <llvm-c/Core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cpu::llvm {

// Owns a context, and a module with one function of the type KernelFunction, and appends code to that function. Masks
// are vectors of i1, and 16-bit floats are held as i16. Writers share nothing, so each thread may have its own.
class IrWriter {
 public:
  explicit IrWriter(const std::string& function_name);
  IrWriter(const IrWriter&) = delete;
  IrWriter& operator=(const IrWriter&) = delete;
  ~IrWriter();

  LLVMContextRef context() const { return context_; }
  LLVMModuleRef module() const { return module_; }
  LLVMValueRef function() const { return function_; }
  LLVMBuilderRef builder() const { return builder_; }

  LLVMTypeRef TypeOf(kernel::Type type) const;
  // As TypeOf, but a bool is a byte.
  LLVMTypeRef StoredTypeOf(kernel::Type type) const;
  static LLVMTypeRef WithLanes(LLVMTypeRef element, int lanes);

  LLVMValueRef Int32(int64_t value) const;
  LLVMValueRef Int64(int64_t value) const;
  // `value`, converted to `type`, in every lane.
  LLVMValueRef Constant(kernel::Type type, graph::Scalar value) const;
  LLVMValueRef Constant(kernel::Type type, int64_t value) const {
    return Constant(type, graph::Scalar::FromInt(value));
  }
  std::vector<LLVMValueRef> Integers(graph::DType dtype, absl::Span<const int64_t> values) const;

  // Calls the intrinsic `name`, whose overloaded types are `overloads`.
  LLVMValueRef Intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                         std::vector<LLVMValueRef> arguments);
  LLVMValueRef Select(LLVMValueRef condition, LLVMValueRef if_true, LLVMValueRef if_false);
  // Reserves stack memory for the whole call.
  LLVMValueRef Allocate(LLVMTypeRef type, int alignment);
  void SetAttribute(std::string_view key, std::string_view value);

  LLVMBasicBlockRef NewBlock();
  LLVMBasicBlockRef current_block() const { return LLVMGetInsertBlock(builder_); }
  // Continues at the end of `block`, which is laid out after the current one.
  void Enter(LLVMBasicBlockRef block);
  // A phi node that has one of its inputs so far.
  LLVMValueRef Phi(LLVMValueRef value, LLVMBasicBlockRef from);
  static void AddIncoming(LLVMValueRef phi, LLVMValueRef value, LLVMBasicBlockRef from);

 private:
  LLVMContextRef context_;
  LLVMModuleRef module_;
  LLVMBuilderRef builder_;
  LLVMValueRef function_;
};

}  // namespace dynamo::codegen::cpu::llvm
