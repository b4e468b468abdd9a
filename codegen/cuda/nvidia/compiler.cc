#include "codegen/cuda/nvidia/compiler.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/cpu/parallel_for.h"

namespace dynamo::codegen::cuda {
namespace {

absl::StatusOr<Cubin> Compile(const api::Nvrtc& nvrtc, const std::string& source,
                              absl::Span<const char* const> options) {
  void* program = nullptr;
  if (nvrtc.nvrtcCreateProgram(&program, source.c_str(), "cdynamo.cu", 0, nullptr, nullptr) != 0) {
    return absl::InternalError("NVRTC cannot make a program");
  }
  const absl::Cleanup destroy = [&] { nvrtc.nvrtcDestroyProgram(&program); };
  const auto read = [&](auto get_size, auto get) {
    size_t size = 0;
    std::string bytes(get_size(program, &size) == 0 ? size : 0, '\0');
    return !bytes.empty() && get(program, bytes.data()) == 0 ? bytes : "";
  };
  const bool compiled = nvrtc.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) == 0;
  Cubin cubin = {compiled ? read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN) : "",
                 read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)};
  std::erase(cubin.log, '\0');
  if (cubin.image.empty()) return absl::InternalError(absl::StrCat("NVRTC failed with ", options[0], ": ", cubin.log));
  return cubin;
}

// ptxas spills registers to fit more blocks on a multiprocessor, unless it is told that one is enough.
absl::StatusOr<Cubin> CompileWithoutSpills(const api::Nvrtc& nvrtc, std::string source,
                                           absl::Span<const char* const> options) {
  absl::StatusOr<Cubin> cubin = Compile(nvrtc, source, options);
  const size_t bounds = source.find("__launch_bounds__(");
  if (!cubin.ok() || cubin->log.empty() || !cubin->MaySpill() || bounds == std::string::npos) return cubin;
  return Compile(nvrtc, source.insert(source.find(')', bounds), ", 1"), options);
}

}  // namespace

absl::StatusOr<std::vector<Cubin>> CompileSources(const api::Nvrtc& nvrtc, absl::Span<const std::string_view> sources,
                                                  int architecture, const DiskCache& cache) {
  const std::string kind = absl::StrCat("sm_", architecture);
  const std::string target = "--gpu-architecture=" + kind;
  // Eager rounds after each op, so a product must not be fused with the sum that follows it.
  const char* const options[] = {target.c_str(), "--std=c++17", "--fmad=false", "--disable-warnings",
                                 "--ptxas-options=-v"};
  int major = 0;
  int minor = 0;
  nvrtc.nvrtcVersion(&major, &minor);
  const std::string command = absl::StrCat("nvrtc ", major, ".", minor, " ", absl::StrJoin(options, " "), "\n");

  std::vector<absl::StatusOr<Cubin>> results(sources.size());
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t i = next++; i < sources.size(); i = next++) {
      const std::string key = absl::StrCat(command, sources[i]);
      if (const std::optional<std::string> known = cache.Find(kind, key)) {
        results[i] = Cubin{*known};
        continue;
      }
      results[i] = CompileWithoutSpills(nvrtc, std::string(sources[i]), options);
      if (results[i].ok()) cache.Store(kind, key, results[i]->image);
    }
  };
  if (sources.size() <= 1 || cpu::IsForkedChild()) {
    work();
  } else {
    const auto trampoline = [](int64_t, int64_t, void* context) { (*static_cast<decltype(work)*>(context))(); };
    cpu::OwnThreadPool().run(0, std::ssize(sources), 1, trampoline, &work);
  }
  std::vector<Cubin> cubins;
  for (absl::StatusOr<Cubin>& result : results) {
    if (!result.ok()) return result.status();
    cubins.push_back(*std::move(result));
  }
  return cubins;
}

}  // namespace dynamo::codegen::cuda
