#include "bridge/torch/torch.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "bridge/python/ref.h"
#include "bridge/torch/cuda.h"
#include "bridge/torch/internals.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensors.h"

namespace dynamo::bridge {
namespace internal {

FastPaths fast;
uint64_t plain_keys = 0;
uint64_t inference_keys = 0;
uint64_t cuda_keys = 0;
uint64_t cuda_inference_keys = 0;

}  // namespace internal

namespace {

using internal::fast;

constexpr int kInt16 = 2;
constexpr int kFloat32 = 6;

PyTypeObject* tensor_type = nullptr;
PyTypeObject* parameter_type = nullptr;
void* torch_library = nullptr;  // The extension module, through which dlsym reaches the libraries that it links.

template <typename Function>
bool Bind(Function*& function, const char* symbol) {
  function = reinterpret_cast<Function*>(internal::FindSymbol(symbol));
  return function != nullptr;
}

uintptr_t AddressOf(const Ref& object) { return ToInteger(GetAttr(object.get(), "_cdata")); }

// An int16 tensor with distinctive metadata.
Ref Sample(absl::Span<const int64_t> sizes, absl::Span<const int64_t> strides) {
  const Ref base = NewTensor(kInt16, {4096}, {1});
  return CallMethod(base.get(), "as_strided",
                    {NewIntegerTuple(sizes).get(), NewIntegerTuple(strides).get(), NewInt(13).get()});
}

bool LayoutDescribes(const Ref& tensor, int scalar_type) {
  const internal::TensorHead* head = internal::HandleOf(tensor.get()).impl;
  const internal::TensorTail& tail = internal::TailOf(head);
  const Integers sizes = ToIntegers(GetAttr(tensor.get(), "shape"));
  const Ref storage = CallMethod(tensor.get(), "untyped_storage");
  return tail.rank == sizes.size() && tail.scalar_type == scalar_type &&
         tail.dispatch_keys == internal::DispatchKeysOf(tensor.get()) &&
         tail.storage_offset == ToInteger(CallMethod(tensor.get(), "storage_offset")) &&
         std::ranges::equal(std::span(tail.sizes(), tail.rank), sizes) &&
         std::ranges::equal(std::span(tail.strides(), tail.rank), ToIntegers(CallMethod(tensor.get(), "stride"))) &&
         reinterpret_cast<uintptr_t>(head->storage) == AddressOf(storage) &&
         reinterpret_cast<intptr_t>(head->storage->data) == ToInteger(CallMethod(storage.get(), "data_ptr")) &&
         head->storage->size_bytes == ToInteger(CallMethod(storage.get(), "nbytes")) &&
         internal::RequiresGrad(head) == IsTrue(GetAttr(tensor.get(), "requires_grad"));
}

bool AdoptLayout() {
  const Ref small = Sample({3, 5, 7}, {211, 37, 2});
  const Ref large = Sample({2, 3, 2, 3, 2, 3}, {601, 101, 41, 11, 5, 1});
  const Ref trainable = CallMethod(NewTensor(kFloat32, {2}, {1}).get(), "requires_grad_");
  if (!small || !large || !trainable) return false;
  const internal::TensorHead* head = internal::HandleOf(small.get()).impl;
  if (reinterpret_cast<uintptr_t>(head) != AddressOf(small)) return false;

  constexpr int64_t kRankAndSizes[] = {3, 3, 5, 7};
  constexpr size_t kWordsToSearch = 16;
  const std::span words(reinterpret_cast<const int64_t*>(head), kWordsToSearch);
  const auto found = std::ranges::search(words, kRankAndSizes);
  if (found.empty()) return false;
  fast.layout.tail_offset = (found.begin() - words.begin()) * sizeof(int64_t);
  return Bind(fast.layout.requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv") && LayoutDescribes(small, kInt16) &&
         LayoutDescribes(large, kInt16) && LayoutDescribes(trainable, kFloat32);
}

bool AdoptMemory() {
  auto& memory = fast.memory;
  if (fast.layout.tail_offset == 0 ||
      !Bind(memory.empty_strided, "_ZN2at6detail17empty_strided_cpuEN3c108ArrayRefIlEES3_NS1_10ScalarTypeEb") ||
      !Bind(memory.wrap, "_Z16THPVariable_WrapON2at10TensorBaseE") ||
      !Bind(memory.bump_version, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE") ||
      !Bind(memory.mutable_data, "aoti_torch_get_data_ptr") ||
      !Bind(memory.from_blob, "aoti_torch_create_tensor_from_blob") ||
      !Bind(memory.delete_handle, "aoti_torch_delete_tensor_object")) {
    return false;
  }
  const Ref tensor = NewTensor(kInt16, {2, 3}, {1, 2});
  if (!tensor || Py_TYPE(tensor.get()) != tensor_type || !LayoutDescribes(tensor, kInt16)) return false;
  BumpVersion(tensor.get());
  void* data = WritableData(tensor.get(), 12).value_or(nullptr);
  const Ref alias = BorrowMemory(data, kInt16, {2, 3}, {1, 2});
  return alias && internal::DispatchKeysOf(tensor.get()) == internal::plain_keys &&
         ToInteger(CallMethod(tensor.get(), "_use_count")) == 1 && ToInteger(GetAttr(tensor.get(), "_version")) == 1 &&
         ToInteger(CallMethod(tensor.get(), "data_ptr")) == reinterpret_cast<intptr_t>(data) &&
         ToInteger(CallMethod(alias.get(), "data_ptr")) == reinterpret_cast<intptr_t>(data);
}

bool AdoptSwitches() {
  const Modes through_python = Modes::Current();
  auto& switches = fast.switches;
  const void* (*global_context)() = nullptr;
  if (internal::ThreadDispatchKeys() == nullptr || !Bind(global_context, "_ZN2at13globalContextEv") ||
      !Bind(switches.grad_enabled, "_ZN3c108GradMode10is_enabledEv") ||
      !Bind(switches.set_grad_enabled, "_ZN3c108GradMode11set_enabledEb") ||
      !Bind(switches.inference, "_ZN3c1013InferenceMode10is_enabledEv") ||
      !Bind(switches.autocast, "_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE") ||
      !Bind(switches.set_autocast, "_ZN2at8autocast20set_autocast_enabledEN3c1010DeviceTypeEb") ||
      !Bind(switches.autocast_dtype, "_ZN2at8autocast18get_autocast_dtypeEN3c1010DeviceTypeE") ||
      !Bind(switches.default_dtype, "_ZN3c1031get_default_dtype_as_scalartypeEv") ||
      !Bind(switches.function_mode, "_ZN2at4impl27torch_function_mode_enabledEv") ||
      !Bind(switches.dispatch_mode_count, "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv") ||
      !Bind(switches.flash_attention, "_ZNK2at7Context19userEnabledFlashSDPEv") ||
      !Bind(switches.math_attention, "_ZNK2at7Context18userEnabledMathSDPEv") ||
      !Bind(switches.reduced_precision_attention, "_ZNK2at7Context29allowFP16BF16ReductionMathSDPEv") ||
      !Bind(switches.mkldnn, "_ZNK2at7Context17userEnabledMkldnnEv") ||
      !Bind(switches.deterministic, "_ZNK2at7Context23deterministicAlgorithmsEv")) {
    return false;
  }
  switches.context = global_context();
  const Modes direct = Modes::Current();
  for (int i = 0; i < Modes::kSwitchCount; ++i) {
    const auto which = static_cast<Modes::Switch>(i);
    if (direct.Get(which) != through_python.Get(which)) return false;
  }
  return direct.Obstacle() == through_python.Obstacle();
}

bool AdoptThreads() {
  uint32_t count = 0;
  return Bind(fast.threads.count, "torch_get_num_threads") && Bind(fast.threads.parallel_for, "torch_parallel_for") &&
         fast.threads.count(&count) == 0 && count == ToInteger(Call(TorchAttr("_C.get_num_threads")));
}

void AdoptFastPaths() {
  const char* portable = std::getenv("CDYNAMO_PORTABLE_BRIDGE");
  if (portable != nullptr && std::string_view(portable) == "1") return;
  const Ref path = GetAttr(TorchAttr("_C"), "__file__");
  if (path) torch_library = dlopen(Str(path.get()).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (torch_library == nullptr) return;
  if (!AdoptLayout()) fast.layout = {};
  DropException();
  if (!AdoptMemory()) fast.memory = {};
  DropException();
  if (!AdoptSwitches()) fast.switches = {};
  if (!AdoptThreads()) fast.threads = {};
}

uint64_t KeysOfNewTensor(bool inference) {
  const ScopedGuard mode(TorchAttr("_C._InferenceMode"), {PyBoolean(inference)});
  const Ref tensor = NewTensor(kFloat32, {1}, {1});
  return tensor ? internal::DispatchKeysOf(tensor.get()) : 0;
}

absl::Status Initialize() {
  PyObject* tensor = TorchAttr("Tensor");
  PyObject* parameter = TorchAttr("nn.Parameter");
  if (!PyType_Check(tensor) || !PyType_Check(parameter)) return absl::FailedPreconditionError("torch has no Tensor");
  tensor_type = AsType(tensor);
  parameter_type = AsType(parameter);

  // The importer may be inside any mode, and the samples must be ordinary tensors.
  const ScopedGuard no_function_modes(TorchAttr("_C.DisableTorchFunction"));
  const ScopedGuard no_dispatch_modes(TorchAttr("_C._DisableTorchDispatch"));
  const ScopedGuard no_inference(TorchAttr("_C._InferenceMode"), {Py_False});
  internal::plain_keys = KeysOfNewTensor(false);
  internal::inference_keys = KeysOfNewTensor(true);
  if (internal::plain_keys == 0) return absl::FailedPreconditionError("cannot read the dispatch keys of a tensor");
  if (HasCuda()) {
    // Making a sample would start CUDA, which takes seconds and rules out fork().
    internal::cuda_inference_keys = internal::KeyBit("CUDA") | internal::KeyBit("AutocastCUDA");
    internal::cuda_keys =
        internal::cuda_inference_keys | internal::KeyBit("AutogradCUDA") | internal::KeyBit("ADInplaceOrView");
  }
  AdoptFastPaths();
  return absl::OkStatus();
}

}  // namespace

void* internal::FindSymbol(const char* name) { return torch_library != nullptr ? dlsym(torch_library, name) : nullptr; }

const uint64_t* internal::ThreadDispatchKeys() {
  thread_local const uint64_t* keys = nullptr;
  if (keys == nullptr) keys = static_cast<const uint64_t*>(FindSymbol("_ZN3c104impl26raw_local_dispatch_key_setE"));
  return keys;
}

uint64_t internal::KeyBit(const char* key) {
  const ExceptionStash stash;
  const Ref parsed = Call(TorchAttr("_C._dispatch_key_parse"), {NewString(key).get()});
  return ToInteger(CallMethod(Call(TorchAttr("_C.DispatchKeySet"), {parsed.get()}).get(), "raw_repr"));
}

uint64_t internal::DispatchKeysOf(PyObject* tensor) {
  static PyObject* const dispatch_keys = TorchAttr("_C._dispatch_keys");
  return ToInteger(CallMethod(Call(dispatch_keys, {tensor}).get(), "raw_repr"));
}

absl::Status InitializeTorch() {
  // The GIL orders callers. A C++ lock would deadlock with it, since importing lets other threads run.
  static auto& status = *new std::optional<absl::Status>();
  if (status) return *status;
  if (!Import("torch"))
    return absl::FailedPreconditionError(absl::StrCat("cannot import torch: ", TakeExceptionText()));
  if (!status) status = Initialize();
  DropException();
  return *status;
}

std::vector<std::string> DisabledFastPaths() {
  std::vector<std::string> names;
  if (fast.layout.tail_offset == 0) names.emplace_back("tensor layout");
  if (fast.memory.wrap == nullptr) names.emplace_back("tensor memory");
  if (fast.switches.context == nullptr) names.emplace_back("modes");
  if (fast.threads.count == nullptr) names.emplace_back("thread pool");
  return names;
}

PyTypeObject* TensorType() { return tensor_type; }
PyTypeObject* ParameterType() { return parameter_type; }

bool IsTensor(PyObject* object) { return PyObject_TypeCheck(object, tensor_type) != 0; }

}  // namespace dynamo::bridge
