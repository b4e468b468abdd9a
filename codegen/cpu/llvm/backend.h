#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "codegen/cpu/target.h"
#include "codegen/kernel/kernel.h"

namespace dynamo::codegen::cpu::llvm {

enum class Output : uint8_t { kObject, kAssembly };

// Readies LLVM for this machine's architecture. Later calls do nothing.
void Initialize();

// Compiles a legalised kernel to a function called `name`, and returns the file's contents. No optimisation passes run
// before code generation: the builder has done their work. Thread-safe.
absl::StatusOr<std::string> Generate(const kernel::Kernel& kernel, const Target& target, const std::string& name,
                                     Output output);

}  // namespace dynamo::codegen::cpu::llvm
