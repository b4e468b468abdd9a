#include "codegen/cuda/device.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/cuda/nvidia/compiler.h"
#include "codegen/cuda/source/printer.h"

namespace dynamo::codegen::cuda {
namespace {

// Each new size makes new problems.
constexpr size_t kMaxOperations = 10'000;
// Older ones have no atomic addition of f64.
constexpr int kOldestArchitecture = 60;

std::string KeyOf(const LibraryCall& call, const Problem& problem) {
  const auto* convolution = std::get_if<Convolution>(&call);
  const auto* attention = std::get_if<Attention>(&call);
  std::vector<int64_t> numbers = {static_cast<int64_t>(call.index()),
                                  convolution != nullptr && convolution->is_filter_gradient,
                                  std::bit_cast<int64_t>(attention != nullptr ? attention->scale : 0),
                                  problem.precision.tf32_products,
                                  problem.precision.tf32_convolutions,
                                  problem.precision.deterministic_convolutions};
  const auto append = [&](const std::vector<int64_t>& more) {
    numbers.push_back(std::ssize(more));
    numbers.insert(numbers.end(), more.begin(), more.end());
  };
  for (const auto* list : {&problem.stride, &problem.padding, &problem.dilation}) append(*list);
  for (const Problem::Tensor& tensor : problem.tensors) {
    append({static_cast<int64_t>(tensor.dtype), tensor.alignment});
    append(tensor.sizes);
    append(tensor.strides);
  }
  return absl::StrJoin(numbers, " ");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> Device::Open(int ordinal, Libraries& libraries, DiskCache cache) {
  const absl::StatusOr<const api::Driver*> driver = libraries.driver();
  if (!driver.ok()) return driver.status();
  const absl::StatusOr<const api::Nvrtc*> nvrtc = libraries.nvrtc();
  if (!nvrtc.ok()) return nvrtc.status();
  std::unique_ptr<Device> device(new Device(libraries, **driver, **nvrtc, std::move(cache)));
  if (const absl::Status status = device->Connect(ordinal); !status.ok())
    return absl::UnavailableError(status.message());
  return device;
}

Device::Device(Libraries& libraries, const api::Driver& driver, const api::Nvrtc& nvrtc, DiskCache cache)
    : libraries_(libraries), driver_(driver), nvrtc_(nvrtc), cache_(std::move(cache)) {}

absl::Status Device::Connect(int ordinal) {
  int supported = 0;
  int major = 0;
  int minor = 0;
  driver_.cuDriverGetVersion(&supported);
  nvrtc_.nvrtcVersion(&major, &minor);
  // A cubin loads under any driver of its major version, or of a later one.
  if (supported / 1000 < major) {
    return absl::UnavailableError(absl::StrCat("The NVIDIA driver supports CUDA ", supported / 1000, ".",
                                               supported % 1000 / 10, ", but NVRTC is of CUDA ", major, ".", minor,
                                               ". Update the driver"));
  }
  int device = 0;
  if (absl::Status status = Judge(driver_.cuInit(0), "cuInit"); !status.ok()) return status;
  if (absl::Status status = Judge(driver_.cuDeviceGet(&device, ordinal), "cuDeviceGet"); !status.ok()) return status;
  const auto read = [&](int attribute) {
    int value = 0;
    driver_.cuDeviceGetAttribute(&value, attribute, device);
    return value;
  };
  target_ = {10 * read(api::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                 read(api::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
             int64_t{1024} * std::max(read(api::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), 1)};
  if (target_.architecture < kOldestArchitecture) {
    return absl::UnavailableError(
        absl::StrCat("The GPU is sm_", target_.architecture, ", and kernels need sm_", kOldestArchitecture));
  }
  return Judge(driver_.cuDevicePrimaryCtxRetain(&context_, device), "cuDevicePrimaryCtxRetain");
}

Device::Scope::~Scope() {
  void* popped = nullptr;
  if (status_ == 0) device_.driver_.cuCtxPopCurrent_v2(&popped);
}

absl::Status Device::Judge(int status, std::string_view function) const {
  if (status == 0) return absl::OkStatus();
  const char* name = nullptr;
  driver_.cuGetErrorName(status, &name);
  return {status == api::CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(function, ": ", name != nullptr ? name : "an unknown error")};
}

absl::StatusOr<std::vector<void*>> Device::LoadKernels(absl::Span<const std::string_view> sources) {
  const std::lock_guard lock(kernel_mutex_);
  std::vector<std::string_view> missing;
  for (const std::string_view source : sources) {
    if (kernels_[source] == nullptr) missing.push_back(source);
  }
  const absl::StatusOr<std::vector<Cubin>> cubins = CompileSources(nvrtc_, missing, target_.architecture, cache_);
  if (!cubins.ok()) return cubins.status();
  for (size_t k = 0; k < missing.size(); ++k) {
    void* module = nullptr;
    absl::Status status = Judge(driver_.cuModuleLoadData(&module, (*cubins)[k].image.data()), "cuModuleLoadData");
    if (status.ok())
      status = Judge(driver_.cuModuleGetFunction(&kernels_[missing[k]], module, kKernelName), "cuModuleGetFunction");
    if (!status.ok()) return status;
  }
  std::vector<void*> functions;
  for (const std::string_view source : sources) functions.push_back(kernels_[source]);
  return functions;
}

OperationOr Device::NewOperation(const LibraryCall& call, const Problem& problem) {
  if (std::holds_alternative<Product>(call)) {
    const absl::StatusOr<const api::Cublas*> cublas = libraries_.cublas();
    if (!cublas.ok()) return cublas.status();
    const int status = cublas_handle_ != nullptr ? 0 : (*cublas)->cublasLtCreate(&cublas_handle_);
    if (status != 0)
      return absl::UnavailableError(absl::StrCat("cublasLtCreate: ", (*cublas)->cublasLtGetStatusName(status)));
    return PrepareProduct(**cublas, cublas_handle_, target_.architecture, problem);
  }
  const absl::StatusOr<const api::Cudnn*> cudnn = libraries_.cudnn();
  if (!cudnn.ok()) return cudnn.status();
  const int status = cudnn_handle_ != nullptr ? 0 : (*cudnn)->cudnnCreate(&cudnn_handle_);
  if (status != 0) return absl::UnavailableError(absl::StrCat("cudnnCreate: ", (*cudnn)->cudnnGetErrorString(status)));
  if (const auto* attention = std::get_if<Attention>(&call))
    return PrepareAttention(**cudnn, cudnn_handle_, attention->scale, problem);
  return PrepareConvolution(**cudnn, cudnn_handle_, std::get<Convolution>(call).is_filter_gradient, problem);
}

absl::StatusOr<std::shared_ptr<Operation>> Device::Prepare(const LibraryCall& call, const Problem& problem) {
  const std::lock_guard lock(library_mutex_);
  const std::string key = KeyOf(call, problem);
  if (const auto known = operations_.find(key); known != operations_.end()) return known->second;
  OperationOr operation = NewOperation(call, problem);
  if (!operation.ok()) return operation.status();
  if (operations_.size() >= kMaxOperations) operations_.clear();
  return operations_[key] = *std::move(operation);
}

absl::Status Device::Enqueue(Operation& operation, std::span<void* const> pointers, void* workspace, void* stream) {
  const std::lock_guard lock(library_mutex_);
  return operation.Enqueue(pointers, workspace, stream);
}

// The caller's stream may be the default one, which cannot capture. One that does not block, in the relaxed mode,
// forbids other threads nothing meanwhile.
std::shared_ptr<void> Device::Capture(absl::FunctionRef<absl::Status(void* stream)> enqueue) {
  const std::lock_guard lock(capture_mutex_);
  if (capture_stream_ == nullptr && driver_.cuStreamCreate(&capture_stream_, api::CU_STREAM_NON_BLOCKING) != 0)
    return nullptr;
  if (driver_.cuStreamBeginCapture_v2(capture_stream_, api::CU_STREAM_CAPTURE_MODE_RELAXED) != 0) return nullptr;
  const bool is_enqueued = enqueue(capture_stream_).ok();
  void* graph = nullptr;
  if (driver_.cuStreamEndCapture(capture_stream_, &graph) != 0) return nullptr;
  void* executable = nullptr;
  const bool is_built = is_enqueued && driver_.cuGraphInstantiateWithFlags(&executable, graph, 0) == 0;
  driver_.cuGraphDestroy(graph);
  // The driver keeps one that is destroyed until its launches have ended.
  return is_built ? std::shared_ptr<void>(executable, driver_.cuGraphExecDestroy) : nullptr;
}

}  // namespace dynamo::codegen::cuda
