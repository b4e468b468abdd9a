// NVRTC, and the driver's modules and launches. A "cubin" is the source itself. The first launch has the host's
// compiler build every module that is waiting, with ThreadSanitizer's instrumentation calling the emulator.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "codegen/cuda/testing/double/emulator.h"
#include "codegen/cuda/testing/double/machine.h"

// The build gives its own.
#ifndef DYNAMO_HOST_COMPILER
#define DYNAMO_HOST_COMPILER "gcc"
#endif

namespace dynamo::codegen::cuda::testing {
namespace {

// CUDA's builtins. It includes nothing, which keeps compiling quick.
constexpr std::string_view kHeader = R"(
typedef unsigned long Word;
struct Hooks {
  unsigned (*block)();
  unsigned (*thread)();
  unsigned char* (*shared)(Word bytes);
  void (*touch)(const void* address, Word bytes, int kind);
  void (*barrier)();
  Word (*exchange)(Word bits, int mask);
  void (*fail_assertion)();
  void (*fault)(const char* what);
};
extern "C" { Hooks hooks; }
#define PLAIN __attribute__((no_sanitize("thread", "undefined"), visibility("hidden")))
#define ACCESS(n) \
  PLAIN void __tsan_read##n(void* at) { hooks.touch(at, n, 0); } \
  PLAIN void __tsan_write##n(void* at) { hooks.touch(at, n, 1); }
extern "C" {
PLAIN void __tsan_init() {}
ACCESS(1) ACCESS(2) ACCESS(4) ACCESS(8) ACCESS(16)
PLAIN void __tsan_read_range(void* at, Word bytes) { hooks.touch(at, bytes, 0); }
PLAIN void __tsan_write_range(void* at, Word bytes) { hooks.touch(at, bytes, 1); }
#define UNDEFINED(name, what, ...) PLAIN void __ubsan_handle_##name(void*, __VA_ARGS__) { hooks.fault(what); }
UNDEFINED(type_mismatch_v1, "an access is misaligned", void*) UNDEFINED(negate_overflow, "an integer overflows", void*)
UNDEFINED(add_overflow, "an integer overflows", void*, void*) UNDEFINED(sub_overflow, "an integer overflows", void*, void*)
UNDEFINED(mul_overflow, "an integer overflows", void*, void*) UNDEFINED(divrem_overflow, "a division traps", void*, void*)
UNDEFINED(shift_out_of_bounds, "a shift is out of range", void*, void*)
#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc)
BINARY(fmod) BINARY(pow) BINARY(copysign) BINARY(atan2)
float fmaf(float, float, float);
double fma(double, double, double);
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float floor(float x) { return floorf(x); }
inline float fmod(float a, float b) { return fmodf(a, b); }
inline float copysign(float a, float b) { return copysignf(a, b); }

struct Index { unsigned x; };
PLAIN inline Index Block() { return {hooks.block()}; }
PLAIN inline Index Thread() { return {hooks.thread()}; }
PLAIN inline unsigned char* Shared(Word bytes) { return hooks.shared(bytes); }
PLAIN inline void __syncthreads() { hooks.barrier(); }
PLAIN inline void assert(bool holds) { if (!holds) hooks.fail_assertion(); }
template <typename T> PLAIN T __shfl_xor_sync(unsigned, T value, int mask) {
  Word bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = hooks.exchange(bits, mask);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}
template <typename T> PLAIN void atomicAdd(T* at, T value) {
  hooks.touch(at, sizeof(T), 2);
  *at += value;
}
template <typename... Ts> PLAIN void Call(void (*kernel)(Ts...), const Word* parameters) {
  struct In { PLAIN In(void (*kernel)(Ts...), Ts... values) { kernel(values...); } };
  In{kernel, (Ts)*parameters++...};
}
template <typename... Ts> constexpr int Count(void (*)(Ts...)) { return sizeof...(Ts); }
#define blockIdx Block()
#define threadIdx Thread()
#define memcpy __builtin_memcpy
#define __device__ inline
#define __global__
#define __launch_bounds__(threads)
)";

constexpr std::string_view kFlags =
    "-x c++ -std=c++17 -O0 -w -pipe -fPIC -shared -ffp-contract=off -fno-exceptions -fno-asynchronous-unwind-tables "
    "-fsanitize=thread,signed-integer-overflow,shift,integer-divide-by-zero,alignment "
    "--param=tsan-instrument-func-entry-exit=0 -nostdlib";

struct Module {
  std::string source;
  Entry entry = nullptr;
  int parameter_count = 0;
};

std::vector<Module*>& Waiting() {
  static auto& waiting = *new std::vector<Module*>;
  return waiting;
}

// The number after `prefix`, or -1.
int NumberAfter(std::string_view text, std::string_view prefix) {
  const size_t at = text.find(prefix);
  return at == std::string_view::npos ? -1 : static_cast<int>(std::strtol(&text[at + prefix.size()], nullptr, 10));
}

std::string HostSource(const std::vector<Module*>& modules) {
  std::string text(kHeader);
  for (size_t k = 0; k < modules.size(); ++k) {
    // No macro can turn this declaration into a request.
    const int bytes = NumberAfter(modules[k]->source, "char shared[");
    const std::string source = absl::StrReplaceAll(
        modules[k]->source, {{absl::StrCat("__shared__ __align__(16) unsigned char shared[", bytes, "]"),
                              absl::StrCat("unsigned char* shared = Shared(", bytes, ")")},
                             {"extern \"C\" ", ""}});
    absl::SubstituteAndAppend(&text, R"(namespace m$0 {
$1}
extern "C" void entry$0(const Word* in) { Call(m$0::cdynamo_kernel, in); }
extern "C" const int count$0 = Count(m$0::cdynamo_kernel);
)",
                              k, source);
  }
  return text;
}

bool BuildWaiting() {
  std::string directory = std::filesystem::temp_directory_path() / "cdynamo-emulator-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) return false;
  std::ofstream(directory + "/kernels.cc") << HostSource(Waiting());
  const std::string command = absl::StrCat("env -u LD_PRELOAD '", DYNAMO_HOST_COMPILER, "' ", kFlags, " '", directory,
                                           "/kernels.cc' -o '", directory, "/kernels.so' -lm -lgcc");
  // NOLINTNEXTLINE(bugprone-command-processor): the command is our own.
  void* library = std::system(command.c_str()) == 0 ? dlopen((directory + "/kernels.so").c_str(), RTLD_NOW) : nullptr;
  std::filesystem::remove_all(directory);
  if (library == nullptr) return false;
  *static_cast<Hooks*>(dlsym(library, "hooks")) = EmulatorHooks();
  for (size_t k = 0; Module* module : Waiting()) {
    module->entry = reinterpret_cast<Entry>(dlsym(library, absl::StrCat("entry", k).c_str()));
    module->parameter_count = *static_cast<const int*>(dlsym(library, absl::StrCat("count", k++).c_str()));
  }
  Waiting().clear();
  return true;
}

std::string& SourceOf(void* program) { return *static_cast<std::string*>(program); }

}  // namespace

// No real release has this minor version, so a cache never confuses the two.
int nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 99;
  return 0;
}

int nvrtcCreateProgram(void** program, const char* source, const char* /*name*/, int /*header_count*/,
                       const char* const* /*headers*/, const char* const* /*header_names*/) {
  *program = new std::string(source);
  return 0;
}

int nvrtcCompileProgram(void* /*program*/, int /*option_count*/, const char* const* options) {
  const auto lock = Lock();
  ++controls().compilations;
  return NumberAfter(options[0], "sm_") == controls().architecture
             ? 0
             : Fault("a kernel is compiled for another architecture");
}

int nvrtcGetProgramLogSize(void* /*program*/, size_t* bytes) {
  *bytes = 0;
  return 0;
}

int nvrtcGetProgramLog(void* /*program*/, char* /*log*/) { return 0; }

int nvrtcGetCUBINSize(void* program, size_t* bytes) {
  *bytes = SourceOf(program).size() + 1;
  return 0;
}

int nvrtcGetCUBIN(void* program, char* cubin) {
  std::memcpy(cubin, SourceOf(program).c_str(), SourceOf(program).size() + 1);
  return 0;
}

int nvrtcDestroyProgram(void** program) {
  delete &SourceOf(*program);
  return 0;
}

int cuModuleLoadData(void** module, const void* image) {
  const auto lock = Lock();
  *module = Waiting().emplace_back(new Module{static_cast<const char*>(image)});
  return CheckContext();
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = module;
  const bool is_defined = static_cast<Module*>(module)->source.find(absl::StrCat(" ", name, "(")) != std::string::npos;
  return is_defined ? 0 : Fault("a module has no such function");
}

int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** parameters,
                   void** extra) {
  constexpr int kMaxParameters = 4096 / sizeof(uint64_t);
  const auto lock = Lock();
  const Module& module = *static_cast<Module*>(function);
  if (module.entry == nullptr && !BuildWaiting()) return Fault("the host's compiler rejects a kernel");
  if (grid_x < 1 || grid_x > INT32_MAX || grid_y * grid_z * block_y * block_z != 1 || block_x < 1 ||
      block_x > kMaxThreads || block_x % 32 != 0 ||
      static_cast<int>(block_x) > NumberAfter(module.source, "__launch_bounds__(") || shared_bytes != 0 ||
      extra != nullptr || module.parameter_count > kMaxParameters) {
    return Fault("a launch is beyond the limits of its kernel or the device");
  }
  std::vector<uint64_t> values(module.parameter_count);
  for (size_t k = 0; k < values.size(); ++k) std::memcpy(&values[k], parameters[k], sizeof(uint64_t));
  ++controls().kernel_launches;
  return Enqueue(stream, [=, entry = module.entry] { RunGrid(entry, values.data(), grid_x, block_x); });
}

}  // namespace dynamo::codegen::cuda::testing
