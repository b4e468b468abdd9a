#include "bridge/torch/cuda.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"

namespace dynamo::bridge {
namespace {

PyObject* CudaName() {
  static PyObject* const name = Intern("cuda");
  return name;
}

bool AllowsTf32(PyObject* operation) {
  static PyObject* const get = TorchAttr("_C._get_fp32_precision_getter");
  const Ref precision = Call(get, {CudaName(), operation});
  return precision && PyUnicode_CompareWithASCIIString(precision.get(), "tf32") == 0;
}

bool IsCudnnEnabled() {
  static PyObject* const get = TorchAttr("_C._get_cudnn_enabled");
  return IsTrue(Call(get));
}

}  // namespace

PyObject* DeviceObject(int device) {
  static auto& known = *new std::vector<PyObject*>;
  const ExceptionStash stash;
  while (std::ssize(known) <= device + 1) {
    known.push_back(
        Call(TorchAttr("device"), {NewString(DeviceName(static_cast<int>(known.size()) - 1)).get()}).release());
  }
  return known[device + 1];
}

std::string DeviceName(int device) { return device == kCpu ? "cpu" : absl::StrCat("cuda:", device); }

bool HasCuda() {
  static const bool has_cuda = TorchAttr("version.cuda") != Py_None;
  return has_cuda;
}

int CurrentCudaDevice() {
  static PyObject* const state = TorchAttr("cuda.__dict__");
  static PyObject* const is_initialized = Intern("_initialized");
  static PyObject* const get = TorchAttr("_C._cuda_getDevice");
  const ExceptionStash stash;
  return PyDict_GetItem(state, is_initialized) == Py_True ? static_cast<int>(ToInteger(Call(get))) : kCpu;
}

void* CurrentStream(int device) {
  static PyObject* const get = TorchAttr("_C._cuda_getCurrentRawStream");
  const ExceptionStash stash;
  return reinterpret_cast<void*>(ToInteger(Call(get, {NewInt(device).get()})));
}

bool IsStreamCapturing(int device) {
  static PyObject* const get = TorchAttr("_C._cuda_isCurrentStreamCapturing");
  const ExceptionStash stash;
  const ScopedGuard on_device(TorchAttr("cuda.device"), {NewInt(device).get()});
  return IsTrue(Call(get));
}

CudaPrecision CudaPrecision::Current() {
  static PyObject* const matmul = Intern("matmul");
  static PyObject* const conv = Intern("conv");
  static PyObject* const for_cudnn = TorchAttr("_C._get_cudnn_deterministic");
  static PyObject* const for_all = TorchAttr("_C._get_deterministic_algorithms");
  const ExceptionStash stash;
  // Without cuDNN, eager convolves by products.
  const bool has_cudnn = IsCudnnEnabled();
  return {AllowsTf32(matmul), AllowsTf32(has_cudnn ? conv : matmul),
          !has_cudnn || IsTrue(Call(for_cudnn)) || IsTrue(Call(for_all))};
}

CudaModes CudaModes::Current() {
  CudaModes modes;
  if (!HasCuda()) return modes;
  static PyObject* const autocast_dtype = TorchAttr("_C.get_autocast_dtype");
  static PyObject* const efficient_attention = TorchAttr("_C._get_mem_efficient_sdp_enabled");
  static PyObject* const cudnn_attention = TorchAttr("_C._get_cudnn_sdp_enabled");
  static PyObject* const attention_order = TorchAttr("_C._get_sdp_priority_order");
  const ExceptionStash stash;
  int64_t order = 0;
  const Ref kernels = Call(attention_order);
  for (Py_ssize_t k = 0; kernels && k < PyList_Size(kernels.get()); ++k)
    order = order * 16 + PyLong_AsLong(PyList_GET_ITEM(kernels.get(), k));
  modes.switches_ = {CurrentCudaDevice(),
                     ScalarTypeOf(Call(autocast_dtype, {CudaName()}).get()),
                     IsCudnnEnabled(),
                     IsTrue(Call(efficient_attention)),
                     IsTrue(Call(cudnn_attention)),
                     order};
  return modes;
}

std::string CudaModes::Describe(const CudaModes& now) const {
  constexpr const char* kNames[] = {"the current CUDA device", "the dtype of CUDA's autocast",
                                    "the use of cuDNN",        "memory-efficient attention",
                                    "cuDNN's attention",       "the order of attention kernels"};
  for (size_t k = 0; k < switches_.size(); ++k) {
    if (switches_[k] != now.switches_[k]) return absl::StrCat(kNames[k], " changed");
  }
  return "";
}

}  // namespace dynamo::bridge
