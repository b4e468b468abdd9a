#include "codegen/cpu/llvm/linker.h"

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#include <bit>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "codegen/cpu/llvm/backend.h"
#include "codegen/cpu/llvm/libm.h"

namespace dynamo::codegen::cpu::llvm {
namespace {

// Consumes `error`.
absl::Status ToStatus(LLVMErrorRef error) {
  char* message = LLVMGetErrorMessage(error);
  absl::Status status = absl::InternalError(absl::StrCat("cannot load generated code: ", message));
  LLVMDisposeErrorMessage(message);
  return status;
}

LLVMErrorRef DefineExternalSymbols(LLVMOrcLLJITRef jit) {
  constexpr LLVMJITSymbolFlags kFunction{LLVMJITSymbolGenericFlagsExported | LLVMJITSymbolGenericFlagsCallable, 0};
  std::vector<LLVMOrcCSymbolMapPair> symbols;
  for (const ExternalSymbol& symbol : ExternalSymbols()) {
    symbols.push_back({LLVMOrcLLJITMangleAndIntern(jit, symbol.name.c_str()),
                       {std::bit_cast<LLVMOrcExecutorAddress>(symbol.address), kFunction}});
  }
  LLVMOrcMaterializationUnitRef unit = LLVMOrcAbsoluteSymbols(symbols.data(), symbols.size());
  LLVMErrorRef error = LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(jit), unit);
  if (error != nullptr) LLVMOrcDisposeMaterializationUnit(unit);
  return error;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Linker>> Linker::Create() {
  Initialize();
  LLVMOrcLLJITRef jit = nullptr;
  if (LLVMErrorRef error = LLVMOrcCreateLLJIT(&jit, nullptr)) return ToStatus(error);
  std::unique_ptr<Linker> linker(new Linker(jit));
  if (LLVMErrorRef error = DefineExternalSymbols(jit)) return ToStatus(error);
  return linker;
}

Linker::~Linker() { LLVMConsumeError(LLVMOrcDisposeLLJIT(jit_)); }

absl::StatusOr<Linker::Loaded> Linker::Load(std::string_view object, const std::string& name) {
  // The names of unloaded functions stay interned until someone asks.
  LLVMOrcSymbolStringPoolClearDeadEntries(
      LLVMOrcExecutionSessionGetSymbolStringPool(LLVMOrcLLJITGetExecutionSession(jit_)));
  LLVMOrcResourceTrackerRef memory = LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(jit_));
  LLVMMemoryBufferRef file = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), name.c_str());
  LLVMOrcExecutorAddress address = 0;
  LLVMErrorRef error = LLVMOrcLLJITAddObjectFileWithRT(jit_, memory, file);
  if (error == nullptr) error = LLVMOrcLLJITLookup(jit_, &address, name.c_str());
  const Loaded loaded{std::bit_cast<void*>(address), memory};
  if (error == nullptr) return loaded;
  Unload(loaded);
  return ToStatus(error);
}

void Linker::Unload(const Loaded& loaded) {
  // If unmapping fails the memory leaks, and nobody could do better.
  LLVMConsumeError(LLVMOrcResourceTrackerRemove(loaded.memory));
  LLVMOrcReleaseResourceTracker(loaded.memory);
}

}  // namespace dynamo::codegen::cpu::llvm
