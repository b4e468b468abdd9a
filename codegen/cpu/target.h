// The processor that kernels are generated for.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/dtype.h"

namespace dynamo::codegen::cpu {

inline constexpr int kCacheLineBytes = 64;

enum class Isa : uint8_t {
  kPortable,  // 128-bit vectors of the host's architecture, with no extension assumed: SSE2 or NEON.
  kAvx2,      // With FMA, F16C and BMI2.
  kAvx512,    // F, VL, DQ and BW.
};

// "portable", "avx2" or "avx512".
std::string_view Name(Isa isa);
absl::StatusOr<Isa> ParseIsa(std::string_view name);

// Whether this machine can run code for `isa`.
bool HostSupports(Isa isa);
// All that it can run, widest first.
std::vector<Isa> HostIsas();

struct Target {
  Isa isa = Isa::kPortable;
  int64_t l1_bytes = 32 << 10;   // Data cache of one core.
  int64_t l2_bytes = 512 << 10;  // Likewise.

  int vector_bytes() const { return isa == Isa::kAvx512 ? 64 : isa == Isa::kAvx2 ? 32 : 16; }
  int vector_registers() const { return isa == Isa::kAvx512 ? 32 : 16; }
  // How many elements of `dtype` fill one register.
  int lanes(graph::DType dtype) const;
};

// Describes this machine. The instruction set is `isa` if given, else the one that the environment variable
// CDYNAMO_CPU_ISA names, else the widest available. Fails on a name that is unknown or that the machine cannot run.
absl::StatusOr<Target> HostTarget(std::optional<Isa> isa = std::nullopt);

}  // namespace dynamo::codegen::cpu
