#include "codegen/cpu/target.h"

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace dynamo::codegen::cpu {
namespace {

// The size that sysconf reports for a cache, or `otherwise` where it knows none.
int64_t CacheBytes(int name, int64_t otherwise) {
  const int64_t bytes = sysconf(name);
  return bytes > 0 ? bytes : otherwise;
}

absl::StatusOr<Isa> DefaultIsa() {
  const char* name = std::getenv("CDYNAMO_CPU_ISA");
  if (name != nullptr && *name != '\0') return ParseIsa(name);
  return HostIsas().front();
}

}  // namespace

std::string_view Name(Isa isa) {
  if (isa == Isa::kPortable) return "portable";
  return isa == Isa::kAvx2 ? "avx2" : "avx512";
}

absl::StatusOr<Isa> ParseIsa(std::string_view name) {
  for (Isa isa : {Isa::kAvx512, Isa::kAvx2, Isa::kPortable}) {
    if (name == Name(isa)) return isa;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown instruction set \"", name, "\"; choose avx512, avx2 or portable"));
}

bool HostSupports(Isa isa) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (isa == Isa::kAvx2) return avx2;
  if (isa == Isa::kAvx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  }
#endif
  return isa == Isa::kPortable;
}

std::vector<Isa> HostIsas() {
  std::vector<Isa> isas = {Isa::kAvx512, Isa::kAvx2, Isa::kPortable};
  std::erase_if(isas, [](Isa isa) { return !HostSupports(isa); });
  return isas;
}

int Target::lanes(graph::DType dtype) const { return vector_bytes() / graph::ByteSize(dtype); }

absl::StatusOr<Target> HostTarget(std::optional<Isa> isa) {
  const absl::StatusOr<Isa> chosen = isa ? *isa : DefaultIsa();
  if (!chosen.ok()) return chosen.status();
  if (!HostSupports(*chosen)) {
    return absl::FailedPreconditionError(absl::StrCat("this processor cannot run ", Name(*chosen), " code"));
  }
  Target target{.isa = *chosen};
  target.l1_bytes = CacheBytes(_SC_LEVEL1_DCACHE_SIZE, target.l1_bytes);
  target.l2_bytes = CacheBytes(_SC_LEVEL2_CACHE_SIZE, target.l2_bytes);
  return target;
}

}  // namespace dynamo::codegen::cpu
