// cuBLASLt, as its manual describes it: D = alpha op(A) op(B) + bias, on matrices that lie by columns.
#include <cstring>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "codegen/cuda/testing/double/machine.h"
#include "codegen/cuda/testing/double/strided.h"

namespace dynamo::codegen::cuda::testing {
namespace {

using graph::DType;

constexpr int kNotSupported = 15;
constexpr int64_t kWorkspaceBytes = 1000;

// Any of the three kinds.
struct Descriptor {
  int64_t Get(int attribute, int64_t otherwise) const {
    return attributes.contains(attribute) ? attributes.at(attribute) : otherwise;
  }

  std::map<int, int64_t> attributes;
  int type = 0;  // A layout's, or the scale type.
  int compute = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
};

Descriptor& Of(void* handle) { return *static_cast<Descriptor*>(handle); }

int Create(void** handle, const Descriptor& descriptor) {
  const auto lock = Lock();
  *handle = new Descriptor(descriptor);
  ++controls().live_descriptors;
  return 0;
}

int Destroy(void* handle) {
  const auto lock = Lock();
  delete &Of(handle);
  --controls().live_descriptors;
  return 0;
}

// `wide` is the attribute that has eight bytes. The others have four.
int Set(void* handle, int attribute, const void* value, size_t bytes, int wide) {
  if (bytes != (attribute == wide ? 8 : 4)) return Fault("an attribute of cuBLASLt has the wrong size");
  std::memcpy(&(Of(handle).attributes[attribute] = 0), value, bytes);
  return 0;
}

DType DTypeOf(int type) {
  return type == api::CUDA_R_16F    ? DType::kF16
         : type == api::CUDA_R_16BF ? DType::kBF16
         : type == api::CUDA_R_32F  ? DType::kF32
                                    : DType::kF64;
}

// As [batch, rows, columns], after the operation.
Strided MatrixOf(const void* data, void* layout, int64_t operation, int64_t alignment) {
  const Descriptor& own = Of(layout);
  Strided matrix = {const_cast<void*>(data),
                    DTypeOf(own.type),
                    {own.Get(api::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1), own.rows, own.columns},
                    {own.Get(api::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0), 1, own.leading},
                    alignment};
  if (matrix.strides[0] < 0 || matrix.strides[0] * ByteSize(matrix.dtype) % alignment != 0)
    Fault("a batch's matrices are less aligned than was promised");
  if (operation == api::CUBLAS_OP_T) {
    std::swap(matrix.sizes[1], matrix.sizes[2]);
    std::swap(matrix.strides[1], matrix.strides[2]);
  }
  return matrix;
}

// The rows of the manual's table of types that concern us: compute, scale, A and B, C and D.
bool IsSupported(const Descriptor& product, int factors, int result) {
  static const auto& rows = *new std::set<std::tuple<int, int, int, int>>{
      {api::CUBLAS_COMPUTE_32F, api::CUDA_R_32F, api::CUDA_R_16F, api::CUDA_R_16F},
      {api::CUBLAS_COMPUTE_32F, api::CUDA_R_32F, api::CUDA_R_16F, api::CUDA_R_32F},
      {api::CUBLAS_COMPUTE_32F, api::CUDA_R_32F, api::CUDA_R_16BF, api::CUDA_R_16BF},
      {api::CUBLAS_COMPUTE_32F, api::CUDA_R_32F, api::CUDA_R_16BF, api::CUDA_R_32F},
      {api::CUBLAS_COMPUTE_32F, api::CUDA_R_32F, api::CUDA_R_32F, api::CUDA_R_32F},
      {api::CUBLAS_COMPUTE_32F_FAST_TF32, api::CUDA_R_32F, api::CUDA_R_32F, api::CUDA_R_32F},
      {api::CUBLAS_COMPUTE_64F, api::CUDA_R_64F, api::CUDA_R_64F, api::CUDA_R_64F}};
  return rows.contains({product.compute, product.type, factors, result});
}

void Multiply(const Strided& a, const Strided& b, const Strided& bias, const Strided& d, double alpha, bool as_tf32) {
  const std::vector<double> left = a.Read(as_tf32);
  const std::vector<double> right = b.Read(as_tf32);
  const std::vector<double> added = bias.data != nullptr ? bias.Read() : std::vector<double>();
  const int64_t rows = d.sizes[1];
  const int64_t columns = d.sizes[2];
  const int64_t depth = a.sizes[2];
  std::vector<double> sums(d.sizes[0] * rows * columns);
  for (int64_t row = 0; row < d.sizes[0] * rows; ++row) {
    double* out = &sums[row * columns];
    for (int64_t k = 0; k < depth; ++k) {
      const double factor = left[row * depth + k];
      const double* in = &right[(row / rows * depth + k) * columns];
      for (int64_t column = 0; column < columns; ++column) out[column] += factor * in[column];
    }
    for (int64_t column = 0; column < columns; ++column)
      out[column] = alpha * out[column] + (added.empty() ? -0.0 : added[row % rows]);
  }
  d.Write(sums);
}

}  // namespace

const char* cublasLtGetStatusName(int status) {
  return status == kNotSupported ? "CUBLAS_STATUS_NOT_SUPPORTED" : controls().fault;
}

int cublasLtCreate(void** handle) {
  *handle = &controls();
  return CheckContext();
}

int cublasLtMatmulDescCreate(void** description, int compute_type, int scale_type) {
  return Create(description, {.type = scale_type, .compute = compute_type});
}
int cublasLtMatmulDescSetAttribute(void* description, int attribute, const void* value, size_t bytes) {
  return Set(description, attribute, value, bytes, api::CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}
int cublasLtMatmulDescDestroy(void* description) { return Destroy(description); }

int cublasLtMatrixLayoutCreate(void** layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
  const Descriptor descriptor = {
      .type = type, .rows = static_cast<int64_t>(rows), .columns = static_cast<int64_t>(columns), .leading = leading};
  return leading < descriptor.rows ? Fault("a matrix's columns overlap") : Create(layout, descriptor);
}
int cublasLtMatrixLayoutSetAttribute(void* layout, int attribute, const void* value, size_t bytes) {
  return Set(layout, attribute, value, bytes, api::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}
int cublasLtMatrixLayoutDestroy(void* layout) { return Destroy(layout); }

int cublasLtMatmulPreferenceCreate(void** preference) { return Create(preference, {}); }
int cublasLtMatmulPreferenceSetAttribute(void* preference, int attribute, const void* value, size_t bytes) {
  return Set(preference, attribute, value, bytes, api::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}
int cublasLtMatmulPreferenceDestroy(void* preference) { return Destroy(preference); }

// The algorithm is the alignments that it relies on: those of A, B, C, D and the bias.
int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* description, void* a, void* b, void* c, void* d,
                                   void* preference, int /*wanted*/, api::MatmulChoice* choices, int* found) {
  *found = 0;
  if (!controls().has_product_kernel || Of(a).type != Of(b).type || Of(c).type != Of(d).type ||
      !IsSupported(Of(description), Of(a).type, Of(d).type)) {
    return kNotSupported;
  }
  *found = 1;
  *choices = {.workspace_bytes = Of(preference).Get(api::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0) >= kWorkspaceBytes
                                     ? size_t{kWorkspaceBytes}
                                     : 0};
  for (int k = 0; k < 4; ++k)
    choices->algorithm[k] = Of(preference).Get(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + k, 256);
  const int64_t bias = Of(description).Get(api::CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0) | 256;
  choices->algorithm[4] = bias & -bias;
  choices->algorithm[5] = choices->workspace_bytes;
  return CheckContext();
}

int cublasLtMatmul(void* /*handle*/, void* description, const void* alpha, const void* a, void* a_layout, const void* b,
                   void* b_layout, const void* beta, const void* /*c*/, void* /*c_layout*/, void* d, void* d_layout,
                   const void* algorithm, void* workspace, size_t workspace_bytes, void* stream) {
  const auto lock = Lock();
  const Descriptor& product = Of(description);
  const auto* needs = static_cast<const int64_t*>(algorithm);
  const auto scale = [&](const void* at) {
    return product.type == api::CUDA_R_64F ? *static_cast<const double*>(at) : *static_cast<const float*>(at);
  };
  const Strided left = MatrixOf(a, a_layout, product.Get(api::CUBLASLT_MATMUL_DESC_TRANSA, api::CUBLAS_OP_N), needs[0]);
  const Strided right =
      MatrixOf(b, b_layout, product.Get(api::CUBLASLT_MATMUL_DESC_TRANSB, api::CUBLAS_OP_N), needs[1]);
  const Strided result = MatrixOf(d, d_layout, api::CUBLAS_OP_N, needs[3]);
  Strided bias;
  if (product.Get(api::CUBLASLT_MATMUL_DESC_EPILOGUE, 0) == api::CUBLASLT_EPILOGUE_BIAS) {
    bias = {reinterpret_cast<void*>(product.Get(api::CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0)),
            result.dtype,
            {result.sizes[1]},
            {1},
            needs[4]};
  }
  if (left.sizes != std::vector{result.sizes[0], result.sizes[1], right.sizes[1]} ||
      right.sizes != std::vector{result.sizes[0], left.sizes[2], result.sizes[2]} || scale(beta) != 0 ||
      static_cast<int64_t>(workspace_bytes) < needs[5]) {
    return Fault("the arguments of cublasLtMatmul do not agree");
  }
  ++controls().library_launches;
  return Enqueue(stream, [=, alpha = scale(alpha), bytes = needs[5],
                          as_tf32 = product.compute == api::CUBLAS_COMPUTE_32F_FAST_TF32] {
    UseWorkspace(workspace, bytes);
    Multiply(left, right, bias, result, alpha, as_tf32);
  });
}

}  // namespace dynamo::codegen::cuda::testing
