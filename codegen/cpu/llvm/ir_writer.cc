#include "codegen/cpu/llvm/ir_writer.h"

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dynamo::codegen::cpu::llvm {
namespace {

using graph::DType;

constexpr auto kFunctionAttribute = static_cast<LLVMAttributeIndex>(LLVMAttributeFunctionIndex);

}  // namespace

IrWriter::IrWriter(const std::string& function_name)
    : context_(LLVMContextCreate()),
      module_(LLVMModuleCreateWithNameInContext("", context_)),
      builder_(LLVMCreateBuilderInContext(context_)) {
  LLVMContextSetDiscardValueNames(context_, 1);
  LLVMTypeRef pointer = LLVMPointerTypeInContext(context_, 0);
  LLVMTypeRef index = LLVMInt64TypeInContext(context_);
  std::array parameters = {pointer, index, index, pointer};
  LLVMTypeRef type = LLVMFunctionType(LLVMInt32TypeInContext(context_), parameters.data(), parameters.size(), 0);
  function_ = LLVMAddFunction(module_, function_name.c_str(), type);
  // Without unwind tables, loading and freeing code involves no lock of the C++ runtime.
  constexpr std::string_view kNoUnwind = "nounwind";
  const unsigned kind = LLVMGetEnumAttributeKindForName(kNoUnwind.data(), kNoUnwind.size());
  LLVMAddAttributeAtIndex(function_, kFunctionAttribute, LLVMCreateEnumAttribute(context_, kind, 0));
  LLVMPositionBuilderAtEnd(builder_, NewBlock());
}

IrWriter::~IrWriter() {
  LLVMDisposeBuilder(builder_);
  LLVMDisposeModule(module_);
  LLVMContextDispose(context_);
}

LLVMTypeRef IrWriter::TypeOf(kernel::Type type) const {
  if (type.is_pointer) return LLVMPointerTypeInContext(context_, 0);
  if (type.dtype == DType::kF32) return WithLanes(LLVMFloatTypeInContext(context_), type.lanes);
  if (type.dtype == DType::kF64) return WithLanes(LLVMDoubleTypeInContext(context_), type.lanes);
  const int bits = type.dtype == DType::kBool ? 1 : 8 * graph::ByteSize(type.dtype);
  return WithLanes(LLVMIntTypeInContext(context_, bits), type.lanes);
}

LLVMTypeRef IrWriter::StoredTypeOf(kernel::Type type) const {
  if (type.dtype == DType::kBool) type.dtype = DType::kU8;
  return TypeOf(type);
}

LLVMTypeRef IrWriter::WithLanes(LLVMTypeRef element, int lanes) {
  return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

LLVMValueRef IrWriter::Int32(int64_t value) const { return Constant({DType::kI32}, value); }
LLVMValueRef IrWriter::Int64(int64_t value) const { return Constant({DType::kI64}, value); }

LLVMValueRef IrWriter::Constant(kernel::Type type, graph::Scalar value) const {
  value = value.CastTo(type.dtype);
  LLVMTypeRef element = TypeOf({type.dtype});
  LLVMValueRef lane = graph::Contains(graph::kFloats, type.dtype) ? LLVMConstReal(element, value.AsDouble())
                                                                  : LLVMConstInt(element, value.Bits(), 0);
  if (type.lanes == 1) return lane;
  std::vector<LLVMValueRef> lanes(type.lanes, lane);
  return LLVMConstVector(lanes.data(), lanes.size());
}

std::vector<LLVMValueRef> IrWriter::Integers(DType dtype, absl::Span<const int64_t> values) const {
  std::vector<LLVMValueRef> constants;
  constants.reserve(values.size());
  for (int64_t value : values) constants.push_back(Constant({dtype}, value));
  return constants;
}

LLVMValueRef IrWriter::Intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                                 std::vector<LLVMValueRef> arguments) {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(module_, id, overloads.data(), overloads.size());
  return LLVMBuildCall2(builder_, LLVMGlobalGetValueType(callee), callee, arguments.data(), arguments.size(), "");
}

LLVMValueRef IrWriter::Select(LLVMValueRef condition, LLVMValueRef if_true, LLVMValueRef if_false) {
  return LLVMBuildSelect(builder_, condition, if_true, if_false, "");
}

LLVMValueRef IrWriter::Allocate(LLVMTypeRef type, int alignment) {
  LLVMBasicBlockRef current = current_block();
  LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(function_);
  LLVMPositionBuilder(builder_, entry, LLVMGetFirstInstruction(entry));
  LLVMValueRef memory = LLVMBuildAlloca(builder_, type, "");
  LLVMSetAlignment(memory, alignment);
  LLVMPositionBuilderAtEnd(builder_, current);
  return memory;
}

void IrWriter::SetAttribute(std::string_view key, std::string_view value) {
  LLVMAddAttributeAtIndex(function_, kFunctionAttribute,
                          LLVMCreateStringAttribute(context_, key.data(), key.size(), value.data(), value.size()));
}

LLVMBasicBlockRef IrWriter::NewBlock() { return LLVMAppendBasicBlockInContext(context_, function_, ""); }

void IrWriter::Enter(LLVMBasicBlockRef block) {
  LLVMMoveBasicBlockAfter(block, current_block());
  LLVMPositionBuilderAtEnd(builder_, block);
}

LLVMValueRef IrWriter::Phi(LLVMValueRef value, LLVMBasicBlockRef from) {
  LLVMValueRef phi = LLVMBuildPhi(builder_, LLVMTypeOf(value), "");
  AddIncoming(phi, value, from);
  return phi;
}

void IrWriter::AddIncoming(LLVMValueRef phi, LLVMValueRef value, LLVMBasicBlockRef from) {
  LLVMAddIncoming(phi, &value, &from, 1);
}

}  // namespace dynamo::codegen::cpu::llvm
