#include "codegen/cuda/source/helpers.h"

#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace dynamo::codegen::cuda {
namespace {

struct Helper {
  std::string_view name;
  std::string_view definition;
};

// Each comes after those that it uses. f16 and bf16 values are held as their bits.
constexpr Helper kHelpers[] = {
    {"Pack", R"(
template <typename T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };
)"},
    {"Bits", R"(
template <typename To, typename From> __device__ To Bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}
)"},
    {"FromF16", R"(
__device__ float FromF16(unsigned short bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  return Bits<_Float16>(bits);
#endif
}
)"},
    {"ToF16", R"(
__device__ unsigned short ToF16(float value) {
#ifdef __CUDA_ARCH__
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return Bits<unsigned short>((_Float16)value);
#endif
}
)"},
    {"FromBF16", R"(
__device__ float FromBF16(unsigned short bits) { return Bits<float>((unsigned)bits << 16); }
)"},
    {"ToBF16", R"(
__device__ unsigned short ToBF16(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const unsigned bits = Bits<unsigned>(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
)"},
    {"Least", R"(
template <typename T> __device__ T Least(T a, T b) { return a != a || a < b ? a : b; }
)"},
    {"Greatest", R"(
template <typename T> __device__ T Greatest(T a, T b) { return a != a || a > b ? a : b; }
)"},
    {"Quotient", R"(
template <typename T> __device__ T Quotient(T a, T b) {
  return b == 0 ? 0 : b < 0 && b == (T)-1 ? (T)(0 - (unsigned long long)a) : (T)(a / b);
}
)"},
    {"Remainder", R"(
template <typename T> __device__ T Remainder(T a, T b) { return b == 0 || (b < 0 && b == (T)-1) ? 0 : (T)(a % b); }
)"},
    {"FloorDiv", R"(
template <typename T> __device__ T FloorDiv(T a, T b) {
  return Quotient(a, b) - (Remainder(a, b) != 0 && (a < 0) != (b < 0));
}
)"},
    {"FloorMod", R"(
template <typename T> __device__ T FloorMod(T a, T b) {
  const T rest = Remainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
)"},
    {"Power", R"(
template <typename T> __device__ T Power(T base, T exponent) {
  if (exponent < 0) return base == 1 ? 1 : base != (T)-1 ? 0 : exponent % 2 == 0 ? 1 : base;
  unsigned long long result = 1;
  for (unsigned long long factor = base; exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) result *= factor;
  }
  return (T)result;
}
)"},
    {"ShiftLeft", R"(
template <typename T> __device__ T ShiftLeft(T a, T count) {
  return (unsigned long long)count < 8 * sizeof(T) ? (T)((unsigned long long)a << count) : 0;
}
)"},
    {"ShiftRight", R"(
template <typename T> __device__ T ShiftRight(T a, T count) {
  return (unsigned long long)count < 8 * sizeof(T) ? a >> count : a < 0 ? -1 : 0;
}
)"},
    {"RealDiv", R"(
template <typename T> __device__ T RealDiv(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  if (quotient == 0) return copysign((T)0, a / b);
  return floor(quotient) + (quotient - floor(quotient) > (T)0.5);
}
)"},
    {"RealMod", R"(
template <typename T> __device__ T RealMod(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
)"},
};

}  // namespace

std::string HelpersFor(std::string_view code) {
  std::string definitions;
  for (const Helper& helper : std::views::reverse(kHelpers)) {
    if (absl::StrContains(code, helper.name) || absl::StrContains(definitions, helper.name)) {
      definitions = absl::StrCat(helper.definition.substr(1), definitions);
    }
  }
  return definitions;
}

}  // namespace dynamo::codegen::cuda
