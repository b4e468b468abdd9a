#include "codegen/cpu/llvm/function.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "codegen/cpu/llvm/arithmetic.h"

namespace dynamo::codegen::cpu::llvm {
namespace {

using graph::DType;
using kernel::Instruction;
using kernel::Opcode;
using kernel::Type;
using LlvmValues = std::vector<LLVMValueRef>;

enum Parameter : uint8_t { kBuffers, kTaskBegin, kTaskEnd, kScratch };

class FunctionWriter {
 public:
  FunctionWriter(const kernel::Kernel& kernel, Isa isa, IrWriter& ir)
      : kernel_(kernel), isa_(isa), ir_(ir), b_(ir.builder()) {}

  absl::Status Run() {
    if (kernel_.threads != 1) return absl::InvalidArgumentError("the kernel is for a GPU");
    for (const Instruction& instruction : kernel_.instructions) {
      LlvmValues operands;
      for (kernel::ValueId operand : instruction.operands) operands.push_back(values_[operand]);
      values_.push_back(Write(instruction, operands));
      if (instruction.opcode == Opcode::kApply && values_.back() == nullptr) {
        return absl::InternalError(absl::StrCat("no code for ", graph::Name(instruction.scalar_op())));
      }
    }
    LLVMBuildRet(b_, ir_.Int32(0));
    return absl::OkStatus();
  }

 private:
  // An open loop or branch.
  struct Region {
    LLVMBasicBlockRef target;  // The loop's header, or the second branch.
    LLVMBasicBlockRef exit;
    // The other way to the exit, if there is one: past a loop that never runs, or through the first branch.
    LLVMBasicBlockRef other_way = nullptr;
    LlvmValues other_results;
    // Loops only.
    LLVMValueRef index = nullptr;
    LLVMValueRef end = nullptr;
    int64_t step = 0;
    LlvmValues carried;
  };

  // Returns the value that `instruction` defines, if any.
  LLVMValueRef Write(const Instruction& instruction, LlvmValues& operands) {
    const Type type = instruction.type;
    switch (instruction.opcode) {
      case Opcode::kConstant:
        return ir_.Constant(type, instruction.constant());
      case Opcode::kIota:
        return Iota(type);
      case Opcode::kBuffer:
        return LLVMBuildLoad2(b_, ir_.TypeOf(type),
                              Offset(ir_.TypeOf(type), Argument(kBuffers), ir_.Int64(instruction.immediate)), "");
      case Opcode::kScratch:
        return Offset(ElementType(DType::kU8), Argument(kScratch), ir_.Int64(instruction.immediate));
      case Opcode::kStack:
        return ir_.Allocate(LLVMArrayType2(ElementType(type.dtype), instruction.immediate), kernel::kScratchAlignment);
      case Opcode::kTable:
        return Table(type.dtype, instruction.list);
      case Opcode::kTaskBegin:
        return Argument(kTaskBegin);
      case Opcode::kTaskEnd:
        return Argument(kTaskEnd);
      case Opcode::kApply:
        return WriteApply(ir_, instruction.scalar_op(), TypeOf(instruction.operands.back()), type, operands);
      case Opcode::kFma:
        return ir_.Intrinsic("llvm.fmuladd", {ir_.TypeOf(type)}, operands);
      case Opcode::kBitcast:
        return LLVMBuildBitCast(b_, operands[0], ir_.TypeOf(type), "");
      case Opcode::kOffset:
        return Offset(ElementType(type.dtype), operands[0], operands[1]);
      case Opcode::kSplat:
        return Splat(operands[0], type);
      case Opcode::kShuffle:
        return FenceShuffle(Shuffle(operands[0], operands[1], instruction.list), type, TypeOf(instruction.operands[0]));
      case Opcode::kLoad:
      case Opcode::kGather:
        return Load(instruction, operands);
      case Opcode::kStore:
      case Opcode::kScatter:
        return Store(instruction, operands);
      case Opcode::kPrefetch:
        // A read of data, with locality 3 for the first level and 2 for the second.
        return ir_.Intrinsic("llvm.prefetch", {LLVMTypeOf(operands[0])},
                             {operands[0], ir_.Int32(0), ir_.Int32(4 - instruction.immediate), ir_.Int32(1)});
      case Opcode::kCheck:
        Check(operands[0], instruction.immediate);
        break;
      case Opcode::kLoop:
        return OpenLoop(instruction, operands);
      case Opcode::kCarried:
        return regions_.back().carried[instruction.immediate];
      case Opcode::kEndLoop:
        CloseLoop(operands);
        break;
      case Opcode::kIf:
        OpenBranch(operands[0]);
        break;
      case Opcode::kElse:
        SwitchBranch(operands);
        break;
      case Opcode::kEndIf:
        LLVMBuildBr(b_, regions_.back().exit);
        Leave(operands);
        break;
      case Opcode::kResult:
        return results_[instruction.immediate];
      case Opcode::kThread:
      case Opcode::kExchange:
      case Opcode::kAtomicAdd:
      case Opcode::kBarrier:
        break;
    }
    return nullptr;
  }

  Type TypeOf(kernel::ValueId id) const { return kernel_.instructions[id].type; }
  LLVMTypeRef ElementType(DType dtype) const { return ir_.StoredTypeOf({dtype}); }
  LLVMValueRef Argument(Parameter parameter) const { return LLVMGetParam(ir_.function(), parameter); }

  LLVMValueRef Offset(LLVMTypeRef element, LLVMValueRef pointer, LLVMValueRef count) {
    return LLVMBuildGEP2(b_, element, pointer, &count, 1, "");
  }

  LLVMValueRef ConstantVector(DType dtype, const std::vector<int64_t>& lanes) {
    LlvmValues constants = ir_.Integers(dtype, lanes);
    return LLVMConstVector(constants.data(), constants.size());
  }

  LLVMValueRef Iota(Type type) {
    std::vector<int64_t> lanes(type.lanes);
    std::iota(lanes.begin(), lanes.end(), 0);
    return ConstantVector(type.dtype, lanes);
  }

  LLVMValueRef Table(DType dtype, const std::vector<int64_t>& entries) {
    LlvmValues constants = ir_.Integers(dtype, entries);
    LLVMValueRef contents = LLVMConstArray2(ElementType(dtype), constants.data(), constants.size());
    LLVMValueRef table = LLVMAddGlobal(ir_.module(), LLVMTypeOf(contents), "");
    LLVMSetInitializer(table, contents);
    LLVMSetGlobalConstant(table, 1);
    LLVMSetLinkage(table, LLVMPrivateLinkage);
    return table;
  }

  // As long as the widest vector.
  LLVMValueRef Zeros() {
    if (zeros_ == nullptr) zeros_ = Table(DType::kI64, std::vector<int64_t>(kernel::kMaxLanes));
    return zeros_;
  }

  LLVMValueRef Splat(LLVMValueRef scalar, Type type) {
    LLVMValueRef first = LLVMBuildInsertElement(b_, LLVMGetPoison(ir_.TypeOf(type)), scalar, ir_.Int32(0), "");
    return Shuffle(first, first, std::vector<int64_t>(type.lanes, 0));
  }

  LLVMValueRef Shuffle(LLVMValueRef a, LLVMValueRef b, const std::vector<int64_t>& lanes) {
    if (lanes.size() > 1) return LLVMBuildShuffleVector(b_, a, b, ConstantVector(DType::kI32, lanes), "");
    const int64_t width = LLVMGetVectorSize(LLVMTypeOf(a));
    return LLVMBuildExtractElement(b_, lanes[0] < width ? a : b, ir_.Int32(lanes[0] % width), "");
  }

  // The same floats, at the cost of no instruction, but LLVM cannot see where they came from.
  LLVMValueRef Fence(LLVMValueRef floats) {
    return ir_.Intrinsic("llvm.arithmetic.fence", {LLVMTypeOf(floats)}, {floats});
  }

  // LLVM would search chains of shuffles for shorter ones, which takes milliseconds on a transposition and finds none.
  LLVMValueRef FenceShuffle(LLVMValueRef shuffle, Type type, Type source) {
    return type == source && graph::Contains(graph::kFloats, type.dtype) ? Fence(shuffle) : shuffle;
  }

  // On AVX2 only the sign bit of a mask's lane counts, so LLVM 21 may simplify a register's worth of a mask to
  // constants that are false but not zero. It then takes them for true, and drops the mask. A fence keeps it from
  // simplifying.
  LLVMValueRef AccessMask(LLVMValueRef mask, Type accessed) {
    const int bytes = graph::ByteSize(accessed.dtype);
    if (isa_ != Isa::kAvx2 || bytes < 4 || LLVMIsConstant(mask) != 0) return mask;
    LLVMTypeRef integers = ir_.TypeOf({bytes == 4 ? DType::kI32 : DType::kI64, false, accessed.lanes});
    LLVMTypeRef floats = ir_.TypeOf({bytes == 4 ? DType::kF32 : DType::kF64, false, accessed.lanes});
    LLVMValueRef signs = Fence(LLVMBuildBitCast(b_, LLVMBuildSExt(b_, mask, integers, ""), floats, ""));
    return LLVMBuildICmp(b_, LLVMIntSLT, LLVMBuildBitCast(b_, signs, integers, ""), LLVMConstNull(integers), "");
  }

  // What a load or a store touches. `mask` is null for a plain access.
  struct Access {
    LLVMTypeRef type;
    LLVMValueRef address;  // A vector of them, if scattered.
    LLVMValueRef mask;
    int alignment;
    bool scattered;
  };

  Access AccessOf(const Instruction& instruction, const LlvmValues& operands, size_t values) {
    const Type type = instruction.type;
    const bool scattered = instruction.opcode == Opcode::kGather || instruction.opcode == Opcode::kScatter;
    Access access{ir_.StoredTypeOf(type), operands[0], nullptr, graph::ByteSize(type.dtype), scattered};
    if (scattered) {
      access.address = Offset(ElementType(type.dtype), operands[0], operands[1]);
      access.mask = ir_.Constant({DType::kBool, false, type.lanes}, 1);
    }
    if (operands.size() > (scattered ? 2 : 1) + values) access.mask = AccessMask(operands.back(), type);
    return access;
  }

  LLVMValueRef Load(const Instruction& instruction, const LlvmValues& operands) {
    auto [type, address, mask, alignment, scattered] = AccessOf(instruction, operands, 0);
    // A mask that is the same in every lane, as at the edge of a padded image, is cheaper as a choice of address.
    if (const Instruction& last = kernel_.instructions[instruction.operands.back()];
        mask != nullptr && !scattered && last.opcode == Opcode::kSplat) {
      address = ir_.Select(values_[last.operands[0]], address, Zeros());
      mask = nullptr;
    }
    LLVMValueRef value = nullptr;
    if (mask != nullptr) {
      value = ir_.Intrinsic(scattered ? "llvm.masked.gather" : "llvm.masked.load", {type, LLVMTypeOf(address)},
                            {address, ir_.Int32(alignment), mask, LLVMConstNull(type)});
    } else {
      value = LLVMBuildLoad2(b_, type, address, "");
      LLVMSetAlignment(value, alignment);
    }
    return instruction.type.dtype == DType::kBool ? LLVMBuildIsNotNull(b_, value, "") : value;
  }

  LLVMValueRef Store(const Instruction& instruction, const LlvmValues& operands) {
    auto [type, address, mask, alignment, scattered] = AccessOf(instruction, operands, 1);
    LLVMValueRef value = LLVMBuildZExtOrBitCast(b_, operands[scattered ? 2 : 1], type, "");
    if (mask != nullptr) {
      return ir_.Intrinsic(scattered ? "llvm.masked.scatter" : "llvm.masked.store", {type, LLVMTypeOf(address)},
                           {value, address, ir_.Int32(alignment), mask});
    }
    LLVMValueRef store = LLVMBuildStore(b_, value, address);
    LLVMSetAlignment(store, alignment);
    return store;
  }

  void Check(LLVMValueRef holds, int64_t status) {
    LLVMBasicBlockRef failed = ir_.NewBlock();
    LLVMBasicBlockRef passed = ir_.NewBlock();
    LLVMBuildCondBr(b_, holds, passed, failed);
    ir_.Enter(failed);
    LLVMBuildRet(b_, ir_.Int32(status));
    ir_.Enter(passed);
  }

  // Loops test at the bottom, and also before they start unless they are known to run.
  LLVMValueRef OpenLoop(const Instruction& instruction, const LlvmValues& operands) {
    LLVMBasicBlockRef before = ir_.current_block();
    Region loop{.target = ir_.NewBlock(), .exit = ir_.NewBlock(), .end = operands[1], .step = instruction.immediate};
    const LlvmValues initial(operands.begin() + 2, operands.end());
    LLVMValueRef runs = LLVMBuildICmp(b_, LLVMIntSLT, operands[0], loop.end, "");
    if (runs == ir_.Constant({DType::kBool}, 1) || operands[0] == Argument(kTaskBegin)) {
      LLVMBuildBr(b_, loop.target);
    } else {
      LLVMBuildCondBr(b_, runs, loop.target, loop.exit);
      loop.other_way = before;
      loop.other_results = initial;
    }
    ir_.Enter(loop.target);
    loop.index = ir_.Phi(operands[0], before);
    for (LLVMValueRef value : initial) loop.carried.push_back(ir_.Phi(value, before));
    return regions_.emplace_back(std::move(loop)).index;
  }

  void CloseLoop(const LlvmValues& next) {
    const Region& loop = regions_.back();
    LLVMValueRef next_index = LLVMBuildNSWAdd(b_, loop.index, ir_.Int64(loop.step), "");
    IrWriter::AddIncoming(loop.index, next_index, ir_.current_block());
    for (size_t i = 0; i < next.size(); ++i) IrWriter::AddIncoming(loop.carried[i], next[i], ir_.current_block());
    LLVMBuildCondBr(b_, LLVMBuildICmp(b_, LLVMIntSLT, next_index, loop.end, ""), loop.target, loop.exit);
    Leave(next);
  }

  void OpenBranch(LLVMValueRef condition) {
    LLVMBasicBlockRef first = ir_.NewBlock();
    regions_.push_back({.target = ir_.NewBlock(), .exit = ir_.NewBlock()});
    LLVMBuildCondBr(b_, condition, first, regions_.back().target);
    ir_.Enter(first);
  }

  void SwitchBranch(const LlvmValues& results) {
    Region& branch = regions_.back();
    branch.other_way = ir_.current_block();
    branch.other_results = results;
    LLVMBuildBr(b_, branch.exit);
    ir_.Enter(branch.target);
  }

  // Continues after the innermost region, whose last block gave `results`.
  void Leave(const LlvmValues& results) {
    const Region& region = regions_.back();
    LLVMBasicBlockRef last = ir_.current_block();
    ir_.Enter(region.exit);
    results_ = results;
    for (size_t i = 0; i < region.other_results.size(); ++i) {
      results_[i] = ir_.Phi(results[i], last);
      IrWriter::AddIncoming(results_[i], region.other_results[i], region.other_way);
    }
    regions_.pop_back();
  }

  const kernel::Kernel& kernel_;
  Isa isa_;
  IrWriter& ir_;
  LLVMBuilderRef b_;
  LlvmValues values_;
  LLVMValueRef zeros_ = nullptr;
  std::vector<Region> regions_;
  LlvmValues results_;  // Of the region that was closed last.
};

}  // namespace

absl::Status WriteFunction(const kernel::Kernel& kernel, Isa isa, IrWriter& ir) {
  if (absl::Status status = FunctionWriter(kernel, isa, ir).Run(); !status.ok()) return status;
  // LLVM ends the process on malformed code, so never hand it any.
  char* message = nullptr;
  const bool broken = LLVMVerifyModule(ir.module(), LLVMReturnStatusAction, &message) != 0;
  absl::Status status = broken ? absl::InternalError(absl::StrCat("invalid LLVM IR: ", message)) : absl::OkStatus();
  LLVMDisposeMessage(message);
  return status;
}

}  // namespace dynamo::codegen::cpu::llvm
