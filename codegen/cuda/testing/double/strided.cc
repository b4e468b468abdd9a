#include "codegen/cuda/testing/double/strided.h"

#include <bit>
#include <cstring>

#include "absl/functional/function_ref.h"
#include "codegen/cuda/testing/double/machine.h"
#include "graph/scalar.h"

namespace dynamo::codegen::cuda::testing {
namespace {

using graph::DType;

int64_t CountOf(const Strided& tensor) {
  int64_t count = 1;
  for (const int64_t size : tensor.sizes) count *= size;
  return count;
}

void ForEachElement(const Strided& tensor, absl::FunctionRef<void(int64_t number, std::byte* element)> visit) {
  const int width = ByteSize(tensor.dtype);
  int64_t span = 1;
  for (size_t d = 0; d < tensor.sizes.size(); ++d) span += (tensor.sizes[d] - 1) * tensor.strides[d];
  if (FindAllocation(tensor.data, span * width) == nullptr ||
      reinterpret_cast<uintptr_t>(tensor.data) % tensor.alignment != 0) {
    Fault("a library's tensor is out of bounds, or less aligned than was promised");
    return;
  }
  std::vector<int64_t> at(tensor.sizes.size());
  int64_t offset = 0;
  for (int64_t number = 0, count = CountOf(tensor); number < count; ++number) {
    visit(number, static_cast<std::byte*>(tensor.data) + offset * width);
    for (size_t d = at.size(); d-- > 0;) {
      offset += tensor.strides[d];
      if (++at[d] < tensor.sizes[d]) break;
      offset -= at[d] * tensor.strides[d];
      at[d] = 0;
    }
  }
}

}  // namespace

std::vector<double> Strided::Read(bool as_tf32) const {
  constexpr uint32_t kDroppedBits = 0x1fff;
  std::vector<double> elements(CountOf(*this));
  ForEachElement(*this, [&](int64_t number, const std::byte* element) {
    uint64_t bits = 0;
    std::memcpy(&bits, element, ByteSize(dtype));
    elements[number] = dtype == DType::kF32
                           ? std::bit_cast<float>(static_cast<uint32_t>(as_tf32 ? bits & ~kDroppedBits : bits))
                           : graph::Scalar::FromBits(bits, dtype).AsDouble();
  });
  return elements;
}

void Strided::Write(const std::vector<double>& elements) const {
  ForEachElement(*this, [&](int64_t number, std::byte* element) {
    const uint64_t bits = graph::Scalar::FromDouble(elements[number], dtype).Bits();
    std::memcpy(element, &bits, ByteSize(dtype));
  });
}

void UseWorkspace(void* workspace, int64_t bytes) {
  if (bytes > 0) Strided{workspace, DType::kU8, {bytes}, {1}, 256}.Write(std::vector<double>(bytes, 0xff));
}

}  // namespace dynamo::codegen::cuda::testing
