// cuBLASLt's matrices lie by columns, and ours by rows. So it is asked for the transposed result, b' a', whose rows are
// then as many as the bias is long.
#include <algorithm>
#include <cstdint>
#include <memory>

#include "absl/strings/str_cat.h"
#include "codegen/cuda/nvidia/operation.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::DType;
using Owned = std::unique_ptr<void, int (*)(void*)>;

int32_t TypeOf(DType dtype) {
  return dtype == DType::kF16    ? api::CUDA_R_16F
         : dtype == DType::kBF16 ? api::CUDA_R_16BF
         : dtype == DType::kF32  ? api::CUDA_R_32F
                                 : api::CUDA_R_64F;
}

bool LiesByRows(const Problem::Tensor& matrix) {
  return (matrix.sizes[2] == 1 || matrix.strides[2] == 1) &&
         (matrix.sizes[1] == 1 || matrix.strides[1] >= matrix.sizes[2]);
}

class Matmul final : public Operation {
 public:
  Matmul(const api::Cublas& cublas, void* handle, const Problem& problem)
      : cublas_(cublas),
        handle_(handle),
        is_double_(problem.tensors[0].dtype == DType::kF64),
        description_(Describe(problem)),
        first_(LayOut(problem.tensors[1])),
        second_(LayOut(problem.tensors[0])),
        result_(LayOut(problem.tensors.back())) {}

  absl::Status Choose(const Problem& problem, int architecture) {
    void* raw = nullptr;
    Note(cublas_.cublasLtMatmulPreferenceCreate(&raw));
    const Owned preference(raw, cublas_.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](int attribute, auto value) {
      Set(cublas_.cublasLtMatmulPreferenceSetAttribute, raw, attribute, value);
    };
    // The sizes that NVIDIA recommends.
    prefer(api::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{architecture >= 90 ? 32U : 4U} << 20);
    prefer(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, AlignmentOf(problem.tensors[1]));
    prefer(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, AlignmentOf(problem.tensors[0]));
    prefer(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, AlignmentOf(problem.tensors.back()));
    prefer(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, AlignmentOf(problem.tensors.back()));
    if (IsStorageOnly(problem.tensors.back().dtype)) {
      // Partial sums stay in f32.
      prefer(api::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{api::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    }
    int found = 0;
    if (status_ == 0) {
      Note(cublas_.cublasLtMatmulAlgoGetHeuristic(handle_, description_.get(), first_.get(), second_.get(),
                                                  result_.get(), result_.get(), raw, 1, &choice_, &found));
    }
    if (status_ == 0 && found > 0 && choice_.status == 0) return absl::OkStatus();
    return absl::UnimplementedError(
        absl::StrCat("cuBLASLt has no kernel for a product: ", cublas_.cublasLtGetStatusName(status_)));
  }

  int64_t workspace_bytes() const override { return static_cast<int64_t>(choice_.workspace_bytes); }

  absl::Status Enqueue(std::span<void* const> pointers, void* workspace, void* stream) override {
    static constexpr float kSingles[] = {1, 0};
    static constexpr double kDoubles[] = {1, 0};
    const auto scale = [&](int k) { return is_double_ ? static_cast<const void*>(kDoubles + k) : kSingles + k; };
    status_ = 0;
    if (pointers.size() > 3)
      Set(cublas_.cublasLtMatmulDescSetAttribute, description_.get(), api::CUBLASLT_MATMUL_DESC_BIAS_POINTER,
          pointers[2]);
    Note(cublas_.cublasLtMatmul(handle_, description_.get(), scale(0), pointers[1], first_.get(), pointers[0],
                                second_.get(), scale(1), pointers.back(), result_.get(), pointers.back(), result_.get(),
                                choice_.algorithm, workspace, choice_.workspace_bytes, stream));
    return status_ == 0 ? absl::OkStatus()
                        : absl::InternalError(absl::StrCat("cublasLtMatmul: ", cublas_.cublasLtGetStatusName(status_)));
  }

 private:
  void Note(int status) { status_ = status_ != 0 ? status_ : status; }

  template <typename T>
  void Set(int (*setter)(void*, int, const void*, size_t), void* object, int attribute, T value) {
    if (status_ == 0) Note(setter(object, attribute, static_cast<const void*>(&value), sizeof(value)));
  }

  // Of every matrix of the batch.
  static uint32_t AlignmentOf(const Problem::Tensor& matrices) {
    const int64_t bits =
        matrices.alignment | (matrices.sizes[0] > 1 ? matrices.strides[0] * ByteSize(matrices.dtype) : 0);
    return static_cast<uint32_t>(bits & -bits);
  }

  Owned Describe(const Problem& problem) {
    const bool is_tf32 = problem.tensors[0].dtype == DType::kF32 && problem.precision.tf32_products;
    const int compute = is_double_ ? api::CUBLAS_COMPUTE_64F
                        : is_tf32  ? api::CUBLAS_COMPUTE_32F_FAST_TF32
                                   : api::CUBLAS_COMPUTE_32F;
    void* raw = nullptr;
    Note(cublas_.cublasLtMatmulDescCreate(&raw, compute, is_double_ ? api::CUDA_R_64F : api::CUDA_R_32F));
    const auto set = [&](int attribute, auto value) {
      Set(cublas_.cublasLtMatmulDescSetAttribute, raw, attribute, value);
    };
    set(api::CUBLASLT_MATMUL_DESC_TRANSA,
        int32_t{LiesByRows(problem.tensors[1]) ? api::CUBLAS_OP_N : api::CUBLAS_OP_T});
    set(api::CUBLASLT_MATMUL_DESC_TRANSB,
        int32_t{LiesByRows(problem.tensors[0]) ? api::CUBLAS_OP_N : api::CUBLAS_OP_T});
    if (problem.tensors.size() > 3) {
      set(api::CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{api::CUBLASLT_EPILOGUE_BIAS});
      // The heuristic reads nothing but the alignment from this pointer.
      set(api::CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<uintptr_t>(problem.tensors[2].alignment));
    }
    return {raw, cublas_.cublasLtMatmulDescDestroy};
  }

  Owned LayOut(const Problem::Tensor& matrices) {
    const int inner = LiesByRows(matrices) ? 2 : 1;
    const int outer = 3 - inner;
    const int64_t leading = matrices.sizes[outer] > 1 ? matrices.strides[outer] : matrices.sizes[inner];
    void* raw = nullptr;
    Note(cublas_.cublasLtMatrixLayoutCreate(&raw, TypeOf(matrices.dtype), matrices.sizes[inner], matrices.sizes[outer],
                                            leading));
    if (matrices.sizes[0] > 1) {
      Set(cublas_.cublasLtMatrixLayoutSetAttribute, raw, api::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<int32_t>(matrices.sizes[0]));
      Set(cublas_.cublasLtMatrixLayoutSetAttribute, raw, api::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          matrices.strides[0]);
    }
    return {raw, cublas_.cublasLtMatrixLayoutDestroy};
  }

  const api::Cublas& cublas_;
  void* const handle_;
  const bool is_double_;
  int status_ = 0;  // The first failure.
  const Owned description_;
  const Owned first_;
  const Owned second_;
  const Owned result_;
  api::MatmulChoice choice_ = {};
};

}  // namespace

OperationOr PrepareProduct(const api::Cublas& cublas, void* handle, int architecture, const Problem& problem) {
  for (const Problem::Tensor& tensor : problem.tensors) {
    if (std::ranges::max(tensor.sizes) > INT32_MAX)
      return absl::UnimplementedError("a matrix is too large for cuBLASLt");
  }
  auto matmul = std::make_unique<Matmul>(cublas, handle, problem);
  if (absl::Status status = matmul->Choose(problem, architecture); !status.ok()) return status;
  return matmul;
}

}  // namespace dynamo::codegen::cuda
