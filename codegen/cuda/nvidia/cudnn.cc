// Each operation is a graph of one node, in cuDNN's backend interface.
#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "codegen/cuda/nvidia/operation.h"

namespace dynamo::codegen::cuda {
namespace {

using graph::DType;

// The first release whose attention is one node.
constexpr size_t kVersionWithAttention = 91301;

int TypeOf(DType dtype) {
  return dtype == DType::kF16    ? api::CUDNN_DATA_HALF
         : dtype == DType::kBF16 ? api::CUDNN_DATA_BFLOAT16
         : dtype == DType::kF32  ? api::CUDNN_DATA_FLOAT
                                 : api::CUDNN_DATA_DOUBLE;
}

// After a failure it does nothing more, and fails whatever it is given to.
class Descriptor {
 public:
  Descriptor(const api::Cudnn& cudnn, int kind)
      : cudnn_(cudnn), status_(cudnn.cudnnBackendCreateDescriptor(kind, &raw_)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (raw_ != nullptr) cudnn_.cudnnBackendDestroyDescriptor(raw_);
  }

  void* raw() const { return raw_; }
  int status() const { return status_; }

  Descriptor& SetAll(int attribute, int type, size_t count, const void* values) {
    if (status_ == 0)
      status_ = cudnn_.cudnnBackendSetAttribute(raw_, attribute, type, static_cast<int64_t>(count), values);
    return *this;
  }
  template <typename T>
  Descriptor& Set(int attribute, int type, T value) {
    return SetAll(attribute, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& Set(int attribute, absl::Span<const int64_t> values) {
    return SetAll(attribute, api::CUDNN_TYPE_INT64, values.size(), values.data());
  }
  Descriptor& Link(int attribute, const Descriptor& other) {
    if (status_ == 0) status_ = other.status_;
    return Set(attribute, api::CUDNN_TYPE_BACKEND_DESCRIPTOR, other.raw_);
  }
  Descriptor& Finalize() {
    if (status_ == 0) status_ = cudnn_.cudnnBackendFinalize(raw_);
    return *this;
  }
  // Returns how many there are, or -1.
  int64_t Get(int attribute, int type, size_t most, void* values) const {
    int64_t count = 0;
    return status_ == 0 && cudnn_.cudnnBackendGetAttribute(raw_, attribute, type, static_cast<int64_t>(most), &count,
                                                           values) == 0
               ? count
               : -1;
  }

 private:
  const api::Cudnn& cudnn_;
  void* raw_ = nullptr;
  int status_;
};

class Node final : public Operation {
 public:
  Node(const api::Cudnn& cudnn, void* handle) : cudnn_(cudnn), handle_(handle) {}

  // It lives as long as the plan that may refer to it.
  Descriptor& New(int kind) { return descriptors_.emplace_back(cudnn_, kind); }

  // The next of the tensors that Enqueue is given.
  const Descriptor& Tensor(const Problem::Tensor& tensor) { return Declare(tensor).Finalize(); }
  // Comes after those.
  const Descriptor& Scalar(float value) {
    scalar_ = value;
    return Declare({DType::kF32, {1, 1, 1, 1}, {1, 1, 1, 1}, sizeof(value)})
        .Set(api::CUDNN_ATTR_TENSOR_IS_BY_VALUE, api::CUDNN_TYPE_BOOLEAN, true)
        .Finalize();
  }

  // Takes the first engine that cuDNN's heuristics name, that has none of the `unwanted` numerical notes, and that
  // builds.
  absl::Status Choose(const Descriptor& operation, absl::Span<const int> unwanted) {
    const Descriptor& graph = New(api::CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                                  .Link(api::CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
                                  .Set(api::CUDNN_ATTR_OPERATIONGRAPH_HANDLE, api::CUDNN_TYPE_HANDLE, handle_)
                                  .Finalize();
    for (const int mode : {api::CUDNN_HEUR_MODE_A, api::CUDNN_HEUR_MODE_FALLBACK}) {
      for (const Descriptor* config : Suggest(graph, mode)) {
        if (IsAllowed(*config, unwanted) && Build(*config)) return absl::OkStatus();
      }
    }
    return absl::UnimplementedError(
        absl::StrCat("cuDNN has no kernel for an operation: ", cudnn_.cudnnGetErrorString(graph.status())));
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  absl::Status Enqueue(std::span<void* const> pointers, void* workspace, void* stream) override {
    std::vector<void*> all(pointers.begin(), pointers.end());
    all.resize(ids_.size(), &scalar_);
    Descriptor arguments(cudnn_, api::CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    int status = arguments
                     .SetAll(api::CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, api::CUDNN_TYPE_VOID_PTR, all.size(),
                             static_cast<const void*>(all.data()))
                     .Set(api::CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids_)
                     .Set(api::CUDNN_ATTR_VARIANT_PACK_WORKSPACE, api::CUDNN_TYPE_VOID_PTR, workspace)
                     .Finalize()
                     .status();
    if (status == 0) status = cudnn_.cudnnSetStream(handle_, stream);
    if (status == 0) status = cudnn_.cudnnBackendExecute(handle_, plan_->raw(), arguments.raw());
    return status == 0 ? absl::OkStatus()
                       : absl::InternalError(absl::StrCat("cudnnBackendExecute: ", cudnn_.cudnnGetErrorString(status)));
  }

 private:
  Descriptor& Declare(const Problem::Tensor& tensor) {
    ids_.push_back(std::ssize(ids_) + 1);
    return New(api::CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .Set(api::CUDNN_ATTR_TENSOR_DATA_TYPE, api::CUDNN_TYPE_DATA_TYPE, TypeOf(tensor.dtype))
        .Set(api::CUDNN_ATTR_TENSOR_DIMENSIONS, tensor.sizes)
        .Set(api::CUDNN_ATTR_TENSOR_STRIDES, tensor.strides)
        .Set(api::CUDNN_ATTR_TENSOR_UNIQUE_ID, {ids_.back()})
        .Set(api::CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {int64_t{tensor.alignment}});
  }

  std::vector<const Descriptor*> Suggest(const Descriptor& graph, int mode) {
    const Descriptor& heuristic = New(api::CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                      .Link(api::CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                      .Set(api::CUDNN_ATTR_ENGINEHEUR_MODE, api::CUDNN_TYPE_HEUR_MODE, mode)
                                      .Finalize();
    const auto results = [&](size_t most, void* into) {
      return std::max<int64_t>(
          heuristic.Get(api::CUDNN_ATTR_ENGINEHEUR_RESULTS, api::CUDNN_TYPE_BACKEND_DESCRIPTOR, most, into), 0);
    };
    std::vector<const Descriptor*> configs(results(0, nullptr));
    std::vector<void*> raw;
    for (const Descriptor*& config : configs) {
      config = &New(api::CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
      raw.push_back(config->raw());
    }
    if (!raw.empty()) configs.resize(std::min<size_t>(results(raw.size(), static_cast<void*>(raw.data())), raw.size()));
    return configs;
  }

  bool IsAllowed(const Descriptor& config, absl::Span<const int> unwanted) const {
    const Descriptor engine(cudnn_, api::CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    void* raw = engine.raw();
    if (config.Get(api::CUDNN_ATTR_ENGINECFG_ENGINE, api::CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&raw)) <
        0)
      return false;
    const int64_t count = engine.Get(api::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, api::CUDNN_TYPE_NUMERICAL_NOTE, 0, nullptr);
    if (count <= 0) return count == 0;
    std::vector<int> notes(count);
    return engine.Get(api::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, api::CUDNN_TYPE_NUMERICAL_NOTE, notes.size(),
                      notes.data()) >= 0 &&
           std::ranges::find_first_of(notes, unwanted) == notes.end();
  }

  bool Build(const Descriptor& config) {
    plan_ = &New(api::CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                 .Link(api::CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
                 .Set(api::CUDNN_ATTR_EXECUTION_PLAN_HANDLE, api::CUDNN_TYPE_HANDLE, handle_)
                 .Finalize();
    return plan_->Get(api::CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, api::CUDNN_TYPE_INT64, 1, &workspace_bytes_) >= 0;
  }

  const api::Cudnn& cudnn_;
  void* const handle_;
  std::deque<Descriptor> descriptors_;
  std::vector<int64_t> ids_;
  float scalar_ = 0;
  const Descriptor* plan_ = nullptr;
  int64_t workspace_bytes_ = 0;
};

}  // namespace

OperationOr PrepareConvolution(const api::Cudnn& cudnn, void* handle, bool is_filter_gradient, const Problem& problem) {
  const DType dtype = problem.tensors[0].dtype;
  auto node = std::make_unique<Node>(cudnn, handle);
  // The number of groups follows from the tensors' channels.
  const Descriptor& window =
      node->New(api::CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .Set(api::CUDNN_ATTR_CONVOLUTION_COMP_TYPE, api::CUDNN_TYPE_DATA_TYPE,
               TypeOf(dtype == DType::kF64 ? dtype : DType::kF32))
          .Set(api::CUDNN_ATTR_CONVOLUTION_CONV_MODE, api::CUDNN_TYPE_CONVOLUTION_MODE, api::CUDNN_CROSS_CORRELATION)
          .Set(api::CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {std::ssize(problem.stride)})
          .Set(api::CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, problem.padding)
          .Set(api::CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, problem.padding)
          .Set(api::CUDNN_ATTR_CONVOLUTION_DILATIONS, problem.dilation)
          .Set(api::CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, problem.stride)
          .Finalize();

  struct Attributes {
    int kind, alpha, beta, window;
    int tensors[3];
  };
  constexpr Attributes kForward = {
      api::CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
      api::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
      api::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
      api::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
      {api::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, api::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
       api::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}};
  constexpr Attributes kFilterGradient = {
      api::CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
      api::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
      api::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
      api::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
      {api::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, api::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
       api::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW}};
  const Attributes& names = is_filter_gradient ? kFilterGradient : kForward;
  Descriptor& operation = node->New(names.kind).Link(names.window, window);
  for (int k = 0; k < 3; ++k) operation.Link(names.tensors[k], node->Tensor(problem.tensors[k]));
  if (dtype == DType::kF64) {
    operation.Set(names.alpha, api::CUDNN_TYPE_DOUBLE, 1.0).Set(names.beta, api::CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.Set(names.alpha, api::CUDNN_TYPE_FLOAT, 1.0F).Set(names.beta, api::CUDNN_TYPE_FLOAT, 0.0F);
  }

  std::vector<int> unwanted = {api::CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS};
  if (dtype == DType::kF32 && !problem.precision.tf32_convolutions)
    unwanted.push_back(api::CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  if (problem.precision.deterministic_convolutions) unwanted.push_back(api::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  if (absl::Status status = node->Choose(operation.Finalize(), unwanted); !status.ok()) return status;
  return node;
}

OperationOr PrepareAttention(const api::Cudnn& cudnn, void* handle, double scale, const Problem& problem) {
  if (cudnn.cudnnGetVersion() < kVersionWithAttention) return absl::UnimplementedError("attention needs cuDNN 9.13.1");
  auto node = std::make_unique<Node>(cudnn, handle);
  Descriptor& operation = node->New(api::CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  constexpr int kTensors[] = {api::CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, api::CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
                              api::CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, api::CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC};
  for (size_t k = 0; k < std::size(kTensors); ++k) operation.Link(kTensors[k], node->Tensor(problem.tensors[k]));
  operation.Link(api::CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, node->Scalar(static_cast<float>(scale)));
  if (absl::Status status = node->Choose(operation.Finalize(), {api::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC});
      !status.ok())
    return status;
  return node;
}

}  // namespace dynamo::codegen::cuda
