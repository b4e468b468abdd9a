#pragma once

#include <llvm-c/LLJIT.h>
#include <llvm-c/Orc.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace dynamo::codegen::cpu::llvm {

// Maps object files into this process, with ORC. Starts no threads. Not thread-safe.
class Linker {
 public:
  struct Loaded {
    void* function;
    LLVMOrcResourceTrackerRef memory;
  };

  static absl::StatusOr<std::unique_ptr<Linker>> Create();
  Linker(const Linker&) = delete;
  Linker& operator=(const Linker&) = delete;
  // Everything must have been unloaded.
  ~Linker();

  // Links `object` and finds the function `name` in it, which no other loaded object may define.
  absl::StatusOr<Loaded> Load(std::string_view object, const std::string& name);
  static void Unload(const Loaded& loaded);

 private:
  explicit Linker(LLVMOrcLLJITRef jit) : jit_(jit) {}

  LLVMOrcLLJITRef jit_;
};

}  // namespace dynamo::codegen::cpu::llvm
