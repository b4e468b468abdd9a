// cuDNN's backend interface, for graphs of one operation. Its heuristics name the engines that take liberties first.
#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "codegen/cuda/testing/double/machine.h"
#include "codegen/cuda/testing/double/references.h"
#include "codegen/cuda/testing/double/strided.h"

namespace dynamo::codegen::cuda::testing {
namespace {

using graph::DType;
using namespace api;  // NOLINT(google-build-using-namespace): these are NVIDIA's global names.
using Numbers = std::vector<int64_t>;

constexpr int64_t kWorkspaceBytes = 700;
// The numerical notes of each engine, as bits.
constexpr int64_t kTensorCore = 1 << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
constexpr int64_t kEngines[] = {1 << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                kTensorCore | 1 << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, kTensorCore, 0};

struct Descriptor {
  int64_t Number(int attribute) const { return numbers.at(attribute).at(0); }
  const Descriptor& Linked(int attribute) const { return *links.at(attribute); }

  int kind = 0;
  bool is_final = false;
  std::map<int, Numbers> numbers;  // Floats are here as the bits of doubles.
  std::map<int, std::shared_ptr<const Descriptor>> links;
  int64_t notes = 0;  // Of an engine or its configuration.
};

Descriptor& Of(void* handle) { return *static_cast<Descriptor*>(handle); }

// The type that the manual gives each attribute, by the kind of descriptor. All are required but the last of a tensor.
const std::map<int, int>& AttributesOf(int kind) {
  constexpr int kLink = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  static const auto& kinds = *new std::map<int, std::map<int, int>>{
      {CUDNN_BACKEND_TENSOR_DESCRIPTOR,
       {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
        {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN}}},
      {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
       {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE},
        {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE},
        {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64}}},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, kLink},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, kLink},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, kLink},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, kLink}}},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
       {{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_TYPE_FLOAT},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, CUDNN_TYPE_FLOAT},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, kLink},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, kLink},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, kLink},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, kLink}}},
      {CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
       {{CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, kLink},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, kLink},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, kLink},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, kLink},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, kLink}}},
      {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
       {{CUDNN_ATTR_OPERATIONGRAPH_OPS, kLink}, {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE}}},
      {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
       {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, kLink}, {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE}}},
      {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
       {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, kLink}, {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE}}},
      {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
       {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR},
        {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR}}}};
  return kinds.at(kind);
}

int64_t ReadNumber(int type, const void* values, int64_t k) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
      return static_cast<const bool*>(values)[k] ? 1 : 0;
    case CUDNN_TYPE_FLOAT:
      return std::bit_cast<int64_t>(double{static_cast<const float*>(values)[k]});
    case CUDNN_TYPE_DATA_TYPE:
    case CUDNN_TYPE_CONVOLUTION_MODE:
    case CUDNN_TYPE_HEUR_MODE:
      return static_cast<const int*>(values)[k];
    default: {
      int64_t bits = 0;
      std::memcpy(&bits, static_cast<const int64_t*>(values) + k, sizeof(bits));
      return bits;
    }
  }
}

// `arguments` is a variant pack, or null if the address is not wanted.
Strided TensorOf(const Descriptor& operation, int attribute, const Descriptor* arguments) {
  const Descriptor& tensor = operation.Linked(attribute);
  const int64_t type = tensor.Number(CUDNN_ATTR_TENSOR_DATA_TYPE);
  Strided strided = {nullptr,
                     type == CUDNN_DATA_HALF       ? DType::kF16
                     : type == CUDNN_DATA_BFLOAT16 ? DType::kBF16
                     : type == CUDNN_DATA_FLOAT    ? DType::kF32
                                                   : DType::kF64,
                     tensor.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.numbers.at(CUDNN_ATTR_TENSOR_STRIDES),
                     tensor.Number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)};
  if (arguments == nullptr) return strided;
  const Numbers& ids = arguments->numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto position = std::ranges::find(ids, tensor.Number(CUDNN_ATTR_TENSOR_UNIQUE_ID)) - ids.begin();
  strided.data = reinterpret_cast<void*>(arguments->numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(position));
  return strided;
}

// These return the work of an operation, or nothing if it is not valid.
std::function<void()> ConvolutionOf(const Descriptor& operation, const Descriptor* arguments, int64_t notes) {
  const bool is_gradient = operation.kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
  // The attributes of both have one order.
  const int shift =
      is_gradient ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA - CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA
                  : 0;
  const Descriptor& own = operation.Linked(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC + shift);
  const Strided x = TensorOf(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X + shift, arguments);
  const Strided w = TensorOf(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W + shift, arguments);
  const Strided y = TensorOf(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y + shift, arguments);
  const Window window = {own.numbers.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                         own.numbers.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                         own.numbers.at(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
  if (!ConvolutionFits(x, w, y, window) || own.Number(CUDNN_ATTR_CONVOLUTION_CONV_MODE) != CUDNN_CROSS_CORRELATION ||
      own.Number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) != std::ssize(window.stride) ||
      own.numbers.at(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) != window.padding ||
      own.Number(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) != (x.dtype == DType::kF64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT) ||
      operation.Number(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA + shift) != std::bit_cast<int64_t>(1.0) ||
      operation.Number(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA + shift) != 0) {
    return nullptr;
  }
  return [=] {
    controls().convolution_notes = notes;
    Convolve(x, w, y, window, is_gradient, /*as_tf32=*/notes != 0);
  };
}

std::function<void()> AttentionOf(const Descriptor& operation, const Descriptor* arguments) {
  std::vector<Strided> tensors;
  for (int attribute = CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC; attribute <= CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC;
       ++attribute) {
    const Strided& tensor = tensors.emplace_back(TensorOf(operation, attribute, arguments));
    if (tensor.sizes.size() != 4 || !IsStorageOnly(tensor.dtype) || tensor.strides[3] != 1 || tensor.sizes[3] % 8 != 0)
      return nullptr;
  }
  if (tensors[0].sizes != tensors[3].sizes || tensors[1].sizes != tensors[2].sizes ||
      tensors[0].sizes[1] % tensors[1].sizes[1] != 0 ||
      !operation.Linked(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC).numbers.contains(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    return nullptr;
  }
  const auto* scale =
      static_cast<const float*>(TensorOf(operation, CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, arguments).data);
  return [tensors, scale = scale != nullptr ? *scale : 0] {
    Attend(tensors[0], tensors[1], tensors[2], tensors[3], scale);
  };
}

std::function<void()> WorkOf(const Descriptor& graph, const Descriptor* arguments = nullptr, int64_t notes = 0) {
  const Descriptor& operation = graph.Linked(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  return operation.kind == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR ? AttentionOf(operation, arguments)
                                                                       : ConvolutionOf(operation, arguments, notes);
}

int64_t EngineCount(const Descriptor& graph) {
  const Descriptor& operation = graph.Linked(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  if (operation.kind != CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR) return std::size(kEngines);
  const bool is_aligned = std::ranges::all_of(operation.links, [](const auto& link) {
    return link.first == CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC ||
           link.second->Number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) >= 16;
  });
  return controls().has_attention_engine && is_aligned ? std::size(kEngines) : 0;
}

}  // namespace

const char* cudnnGetErrorString(int status) { return status == 0 ? "CUDNN_STATUS_SUCCESS" : controls().fault; }
size_t cudnnGetVersion() { return controls().cudnn_version; }

// A handle holds its stream.
int cudnnCreate(void** handle) {
  *handle = static_cast<void*>(new void*());
  return CheckContext();
}

int cudnnSetStream(void* handle, void* stream) {
  *static_cast<void**>(handle) = stream;
  return 0;
}

int cudnnBackendCreateDescriptor(int kind, void** descriptor) {
  const auto lock = Lock();
  *descriptor = new Descriptor{kind};
  ++controls().live_descriptors;
  return 0;
}

int cudnnBackendDestroyDescriptor(void* descriptor) {
  const auto lock = Lock();
  delete &Of(descriptor);
  --controls().live_descriptors;
  return 0;
}

int cudnnBackendSetAttribute(void* descriptor, int attribute, int type, int64_t count, const void* values) {
  Descriptor& self = Of(descriptor);
  const std::map<int, int>& known = AttributesOf(self.kind);
  if (self.is_final || !known.contains(attribute) ||
      known.at(attribute) != (type == CUDNN_TYPE_DOUBLE ? CUDNN_TYPE_FLOAT : type)) {
    return Fault("an attribute of cuDNN is set too late, on the wrong descriptor, or with the wrong type");
  }
  Numbers& numbers = self.numbers[attribute] = {};
  for (int64_t k = 0; k < count; ++k) numbers.push_back(ReadNumber(type, values, k));
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) return 0;
  self.links[attribute] = std::make_shared<Descriptor>(Of(*static_cast<void* const*>(values)));
  return self.links[attribute]->is_final ? 0 : Fault("a descriptor of cuDNN is used before it is finalized");
}

int cudnnBackendFinalize(void* descriptor) {
  Descriptor& self = Of(descriptor);
  for (const auto& [attribute, type] : AttributesOf(self.kind)) {
    if (!self.numbers.contains(attribute) && attribute != CUDNN_ATTR_TENSOR_IS_BY_VALUE)
      return Fault("a descriptor of cuDNN lacks an attribute");
  }
  if (self.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR && std::ranges::min(self.numbers[CUDNN_ATTR_TENSOR_STRIDES]) < 1)
    return Fault("a tensor of cuDNN has a stride below 1");
  self.is_final = true;
  return self.kind != CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR || WorkOf(self)
             ? 0
             : Fault("an operation of cuDNN is not valid");
}

int cudnnBackendGetAttribute(void* descriptor, int attribute, int /*type*/, int64_t wanted, int64_t* found,
                             void* values) {
  const Descriptor& self = Of(descriptor);
  if (!self.is_final) return Fault("a descriptor of cuDNN is read before it is finalized");
  *found = 1;
  if (attribute == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    *found = EngineCount(self.Linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    for (int64_t k = 0; k < std::min(wanted, *found); ++k)
      Of(static_cast<void**>(values)[k]) = {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true, {}, self.links, kEngines[k]};
  } else if (attribute == CUDNN_ATTR_ENGINECFG_ENGINE) {
    Of(*static_cast<void**>(values)) = {CUDNN_BACKEND_ENGINE_DESCRIPTOR, true, {}, {}, self.notes};
  } else if (attribute == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    *found = 0;
    for (int note = 0; note < CUDNN_NUMERICAL_NOTE_TYPE_COUNT; ++note) {
      if ((self.notes >> note & 1) != 0 && (*found)++ < wanted) static_cast<int*>(values)[*found - 1] = note;
    }
  } else if (attribute == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<int64_t*>(values) = kWorkspaceBytes;
  } else {
    return Fault("an unknown attribute of cuDNN is read");
  }
  return 0;
}

int cudnnBackendExecute(void* handle, void* plan, void* arguments) {
  const auto lock = Lock();
  if (!Of(plan).is_final || !Of(arguments).is_final) return Fault("cuDNN is run on a descriptor that is not finalized");
  const Descriptor& config = Of(plan).Linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  ++controls().library_launches;
  return Enqueue(*static_cast<void**>(handle),
                 [work = WorkOf(config.Linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH), &Of(arguments), config.notes),
                  workspace = Of(arguments).Number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
                   UseWorkspace(reinterpret_cast<void*>(workspace), kWorkspaceBytes);
                   work();
                 });
}

}  // namespace dynamo::codegen::cuda::testing
