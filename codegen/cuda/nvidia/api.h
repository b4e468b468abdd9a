// The parts of NVIDIA's C interfaces that we call, under their own names, so that building needs no toolkit. They are
// the same in CUDA 12 and 13, and throughout cuDNN 9. api_test.cc compares them with the real headers.
//
// Enumerations are ints here, and handles and device addresses are untyped pointers. A status of 0 is success.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dynamo::codegen::cuda::api {

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
// clang-format off
#define DYNAMO_NVIDIA_CONSTANTS(X) \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
  X(CUDA_ERROR_ASSERT, 710) \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(CU_STREAM_NON_BLOCKING, 1) \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1) \
  X(CUDA_R_32F, 0) \
  X(CUDA_R_64F, 1) \
  X(CUDA_R_16F, 2) \
  X(CUDA_R_16BF, 14) \
  X(CUBLAS_OP_N, 0) \
  X(CUBLAS_OP_T, 1) \
  X(CUBLAS_COMPUTE_32F, 68) \
  X(CUBLAS_COMPUTE_64F, 70) \
  X(CUBLAS_COMPUTE_32F_FAST_TF32, 77) \
  X(CUBLASLT_MATMUL_DESC_TRANSA, 3) \
  X(CUBLASLT_MATMUL_DESC_TRANSB, 4) \
  X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7) \
  X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8) \
  X(CUBLASLT_EPILOGUE_BIAS, 4) \
  X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5) \
  X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
  X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6) \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7) \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8) \
  X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2) \
  X(CUDNN_DATA_FLOAT, 0) \
  X(CUDNN_DATA_DOUBLE, 1) \
  X(CUDNN_DATA_HALF, 2) \
  X(CUDNN_DATA_BFLOAT16, 9) \
  X(CUDNN_CROSS_CORRELATION, 1) \
  X(CUDNN_HEUR_MODE_A, 3) \
  X(CUDNN_HEUR_MODE_FALLBACK, 2) \
  X(CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0) \
  X(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1) \
  X(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 4) \
  X(CUDNN_NUMERICAL_NOTE_TYPE_COUNT, 10) \
  X(CUDNN_TYPE_HANDLE, 0) \
  X(CUDNN_TYPE_DATA_TYPE, 1) \
  X(CUDNN_TYPE_BOOLEAN, 2) \
  X(CUDNN_TYPE_INT64, 3) \
  X(CUDNN_TYPE_FLOAT, 4) \
  X(CUDNN_TYPE_DOUBLE, 5) \
  X(CUDNN_TYPE_VOID_PTR, 6) \
  X(CUDNN_TYPE_CONVOLUTION_MODE, 7) \
  X(CUDNN_TYPE_HEUR_MODE, 8) \
  X(CUDNN_TYPE_NUMERICAL_NOTE, 11) \
  X(CUDNN_TYPE_BACKEND_DESCRIPTOR, 15) \
  X(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, 1) \
  X(CUDNN_BACKEND_ENGINE_DESCRIPTOR, 2) \
  X(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 3) \
  X(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, 4) \
  X(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5) \
  X(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10) \
  X(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, 11) \
  X(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR, 41) \
  X(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15) \
  X(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, 16) \
  X(CUDNN_BACKEND_TENSOR_DESCRIPTOR, 17) \
  X(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, 100) \
  X(CUDNN_ATTR_CONVOLUTION_CONV_MODE, 101) \
  X(CUDNN_ATTR_CONVOLUTION_DILATIONS, 102) \
  X(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 103) \
  X(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 104) \
  X(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 105) \
  X(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 106) \
  X(CUDNN_ATTR_ENGINEHEUR_MODE, 200) \
  X(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, 201) \
  X(CUDNN_ATTR_ENGINEHEUR_RESULTS, 202) \
  X(CUDNN_ATTR_ENGINECFG_ENGINE, 300) \
  X(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, 1303) \
  X(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, 400) \
  X(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401) \
  X(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402) \
  X(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, 800) \
  X(CUDNN_ATTR_OPERATIONGRAPH_OPS, 801) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 700) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 701) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 702) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, 703) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, 704) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, 705) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 712) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 713) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, 714) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, 715) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, 716) \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, 717) \
  X(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, 2800) \
  X(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, 2801) \
  X(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, 2802) \
  X(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, 2803) \
  X(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, 2805) \
  X(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 900) \
  X(CUDNN_ATTR_TENSOR_DATA_TYPE, 901) \
  X(CUDNN_ATTR_TENSOR_DIMENSIONS, 902) \
  X(CUDNN_ATTR_TENSOR_STRIDES, 903) \
  X(CUDNN_ATTR_TENSOR_UNIQUE_ID, 906) \
  X(CUDNN_ATTR_TENSOR_IS_BY_VALUE, 908) \
  X(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, 1000) \
  X(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, 1001) \
  X(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, 1003)

// X(result, name, parameters...)
#define DYNAMO_DRIVER_FUNCTIONS(X) \
  X(int, cuInit, unsigned flags) \
  X(int, cuDriverGetVersion, int* version) \
  X(int, cuGetErrorName, int status, const char** name) \
  X(int, cuDeviceGet, int* device, int ordinal) \
  X(int, cuDeviceGetAttribute, int* value, int attribute, int device) \
  X(int, cuDevicePrimaryCtxRetain, void** context, int device) \
  X(int, cuCtxPushCurrent_v2, void* context) \
  X(int, cuCtxPopCurrent_v2, void** context) \
  X(int, cuModuleLoadData, void** module, const void* image) \
  X(int, cuModuleGetFunction, void** function, void* module, const char* name) \
  X(int, cuLaunchKernel, void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
    unsigned block_z, unsigned shared_bytes, void* stream, void** parameters, void** extra) \
  X(int, cuMemAlloc_v2, void** address, size_t bytes) \
  X(int, cuMemFree_v2, void* address) \
  X(int, cuMemcpyHtoDAsync_v2, void* to, const void* from, size_t bytes, void* stream) \
  X(int, cuMemcpyDtoHAsync_v2, void* to, const void* from, size_t bytes, void* stream) \
  X(int, cuMemcpyDtoDAsync_v2, void* to, const void* from, size_t bytes, void* stream) \
  X(int, cuStreamCreate, void** stream, unsigned flags) \
  X(int, cuStreamSynchronize, void* stream) \
  X(int, cuStreamIsCapturing, void* stream, int* status) \
  X(int, cuStreamBeginCapture_v2, void* stream, int mode) \
  X(int, cuStreamEndCapture, void* stream, void** graph) \
  X(int, cuGraphInstantiateWithFlags, void** executable, void* graph, unsigned long long flags) \
  X(int, cuGraphLaunch, void* executable, void* stream) \
  X(int, cuGraphDestroy, void* graph) \
  X(int, cuGraphExecDestroy, void* executable)

#define DYNAMO_NVRTC_FUNCTIONS(X) \
  X(int, nvrtcVersion, int* major, int* minor) \
  X(int, nvrtcCreateProgram, void** program, const char* source, const char* name, int header_count, \
    const char* const* headers, const char* const* header_names) \
  X(int, nvrtcCompileProgram, void* program, int option_count, const char* const* options) \
  X(int, nvrtcGetProgramLogSize, void* program, size_t* bytes) \
  X(int, nvrtcGetProgramLog, void* program, char* log) \
  X(int, nvrtcGetCUBINSize, void* program, size_t* bytes) \
  X(int, nvrtcGetCUBIN, void* program, char* cubin) \
  X(int, nvrtcDestroyProgram, void** program)

#define DYNAMO_CUBLAS_FUNCTIONS(X) \
  X(const char*, cublasLtGetStatusName, int status) \
  X(int, cublasLtCreate, void** handle) \
  X(int, cublasLtMatmulDescCreate, void** description, int compute_type, int scale_type) \
  X(int, cublasLtMatmulDescSetAttribute, void* description, int attribute, const void* value, size_t bytes) \
  X(int, cublasLtMatmulDescDestroy, void* description) \
  X(int, cublasLtMatrixLayoutCreate, void** layout, int type, uint64_t rows, uint64_t columns, int64_t leading) \
  X(int, cublasLtMatrixLayoutSetAttribute, void* layout, int attribute, const void* value, size_t bytes) \
  X(int, cublasLtMatrixLayoutDestroy, void* layout) \
  X(int, cublasLtMatmulPreferenceCreate, void** preference) \
  X(int, cublasLtMatmulPreferenceSetAttribute, void* preference, int attribute, const void* value, size_t bytes) \
  X(int, cublasLtMatmulPreferenceDestroy, void* preference) \
  X(int, cublasLtMatmulAlgoGetHeuristic, void* handle, void* description, void* a, void* b, void* c, void* d, \
    void* preference, int wanted, ::dynamo::codegen::cuda::api::MatmulChoice* choices, int* found) \
  X(int, cublasLtMatmul, void* handle, void* description, const void* alpha, const void* a, void* a_layout, \
    const void* b, void* b_layout, const void* beta, const void* c, void* c_layout, void* d, void* d_layout, \
    const void* algorithm, void* workspace, size_t workspace_bytes, void* stream)

#define DYNAMO_CUDNN_FUNCTIONS(X) \
  X(const char*, cudnnGetErrorString, int status) \
  X(size_t, cudnnGetVersion, void) \
  X(int, cudnnCreate, void** handle) \
  X(int, cudnnSetStream, void* handle, void* stream) \
  X(int, cudnnBackendCreateDescriptor, int kind, void** descriptor) \
  X(int, cudnnBackendSetAttribute, void* descriptor, int attribute, int type, int64_t count, const void* values) \
  X(int, cudnnBackendGetAttribute, void* descriptor, int attribute, int type, int64_t wanted, int64_t* found, void* values) \
  X(int, cudnnBackendFinalize, void* descriptor) \
  X(int, cudnnBackendDestroyDescriptor, void* descriptor) \
  X(int, cudnnBackendExecute, void* handle, void* plan, void* arguments)

// clang-format on

#define DYNAMO_CONSTANT(name, value) inline constexpr int name = value;
DYNAMO_NVIDIA_CONSTANTS(DYNAMO_CONSTANT)
#undef DYNAMO_CONSTANT

// cublasLtMatmulHeuristicResult_t.
struct MatmulChoice {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

#define DYNAMO_POINTER(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
struct Driver {
  DYNAMO_DRIVER_FUNCTIONS(DYNAMO_POINTER)
};
struct Nvrtc {
  DYNAMO_NVRTC_FUNCTIONS(DYNAMO_POINTER)
};
struct Cublas {
  DYNAMO_CUBLAS_FUNCTIONS(DYNAMO_POINTER)
};
struct Cudnn {
  DYNAMO_CUDNN_FUNCTIONS(DYNAMO_POINTER)
};
#undef DYNAMO_POINTER
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

}  // namespace dynamo::codegen::cuda::api
