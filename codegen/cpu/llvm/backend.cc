#include "codegen/cpu/llvm/backend.h"

#include <llvm-c/Core.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "codegen/cpu/llvm/function.h"
#include "codegen/cpu/llvm/ir_writer.h"

namespace dynamo::codegen::cpu::llvm {
namespace {

// Takes ownership of a string that LLVM made.
std::string TakeMessage(char* message) {
  std::string text = message == nullptr ? "" : message;
  LLVMDisposeMessage(message);
  return text;
}

struct MachineDeleter {
  void operator()(LLVMTargetMachineRef machine) const { LLVMDisposeTargetMachine(machine); }
};

// A target machine takes milliseconds to warm up and cannot be shared between threads, so each thread keeps its own.
absl::StatusOr<LLVMTargetMachineRef> ThreadMachine(Isa isa) {
  thread_local std::map<Isa, std::unique_ptr<LLVMOpaqueTargetMachine, MachineDeleter>> machines;
  auto& machine = machines[isa];
  if (machine != nullptr) return machine.get();

  const std::string triple = TakeMessage(LLVMGetDefaultTargetTriple());
  LLVMTargetRef architecture = nullptr;
  if (char* error = nullptr; LLVMGetTargetFromTriple(triple.c_str(), &architecture, &error) != 0) {
    return absl::UnimplementedError(absl::StrCat("LLVM cannot generate code for this machine: ", TakeMessage(error)));
  }
  const char* cpu = isa == Isa::kAvx512 ? "x86-64-v4" : isa == Isa::kAvx2 ? "x86-64-v3" : "";
  // Without this, LLVM turns each masked AVX2 gather into a branch per lane.
  const char* features = isa == Isa::kAvx2 ? "+fast-gather" : "";
  machine.reset(LLVMCreateTargetMachine(architecture, triple.c_str(), cpu, features, LLVMCodeGenLevelDefault,
                                        LLVMRelocPIC, LLVMCodeModelSmall));
  return machine.get();
}

}  // namespace

void Initialize() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    // Strength reduction takes a third of the compile time, and the builder's addresses gain nothing from it. The
    // switch is global, but to our own static copy of LLVM.
    const std::array arguments = {"cdynamo", "-disable-lsr"};
    LLVMParseCommandLineOptions(arguments.size(), arguments.data(), "");
  });
}

absl::StatusOr<std::string> Generate(const kernel::Kernel& kernel, const Target& target, const std::string& name,
                                     Output output) {
  Initialize();
  const absl::StatusOr<LLVMTargetMachineRef> machine = ThreadMachine(target.isa);
  if (!machine.ok()) return machine.status();

  IrWriter ir(name);
  LLVMSetTarget(ir.module(), TakeMessage(LLVMGetTargetMachineTriple(*machine)).c_str());
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(*machine);
  LLVMSetModuleDataLayout(ir.module(), layout);
  LLVMDisposeTargetData(layout);
  // LLVM would otherwise split 512-bit vectors in two.
  ir.SetAttribute("prefer-vector-width", absl::StrCat(8 * target.vector_bytes()));
  if (absl::Status status = WriteFunction(kernel, target.isa, ir); !status.ok()) return status;

  char* error = nullptr;
  LLVMMemoryBufferRef buffer = nullptr;
  const LLVMCodeGenFileType type = output == Output::kObject ? LLVMObjectFile : LLVMAssemblyFile;
  if (LLVMTargetMachineEmitToMemoryBuffer(*machine, ir.module(), type, &error, &buffer) != 0) {
    return absl::InternalError(absl::StrCat("LLVM failed to generate code: ", TakeMessage(error)));
  }
  std::string contents(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
  LLVMDisposeMemoryBuffer(buffer);
  return contents;
}

}  // namespace dynamo::codegen::cpu::llvm
