#include "bridge/torch/tensor_facts.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "bridge/python/ref.h"
#include "bridge/torch/internals.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"

namespace dynamo::bridge {
namespace {

// Says what sets apart a tensor whose dispatch keys are not those of a plain one.
std::string WhyUnusual(PyObject* tensor) {
  if (!IsTrue(GetAttr(tensor, "is_cpu")) && !(HasCuda() && IsTrue(GetAttr(tensor, "is_cuda")))) {
    const Ref device = GetAttr(tensor, "device");
    if (device) return absl::StrCat("the tensor is on device ", Str(device.get()));
    DropException();
  }
  constexpr std::pair<const char*, const char*> kKinds[] = {{"is_sparse", "sparse"},
                                                            {"is_sparse_csr", "sparse"},
                                                            {"is_nested", "nested"},
                                                            {"is_mkldnn", "in MKL-DNN's layout"},
                                                            {"is_quantized", "quantised"}};
  for (const auto& [attribute, kind] : kKinds) {
    if (IsTrue(GetAttr(tensor, attribute))) return absl::StrCat("the tensor is ", kind);
  }
  if (IsTrue(CallMethod(tensor, "is_conj"))) return "the tensor is a conjugate view";
  if (IsTrue(CallMethod(tensor, "is_neg"))) return "the tensor is a negated view";
  const Ref keys = Call(TorchAttr("_C._dispatch_keys"), {tensor});
  DropException();
  return absl::StrCat("the tensor has unusual dispatch keys: ", keys ? Str(keys.get()) : "unknown");
}

std::string DtypeName(PyObject* dtype) { return std::string(absl::StripPrefix(Str(dtype), "torch.")); }

std::string Mismatch(std::string_view what, const absl::AlphaNum& found, const absl::AlphaNum& expected) {
  return absl::StrCat(what, " is ", found, ", expected ", expected);
}

const char* BoolName(bool value) { return value ? "True" : "False"; }

}  // namespace

absl::StatusOr<TensorFacts> TensorFacts::Of(PyObject* tensor) {
  if (!IsTensor(tensor)) return absl::InvalidArgumentError(absl::StrCat(Py_TYPE(tensor)->tp_name, " is not a tensor"));
  const internal::TensorHead* head = internal::fast.layout.tail_offset != 0 ? internal::HandleOf(tensor).impl : nullptr;
  TensorFacts facts;
  facts.dispatch_keys_ = head != nullptr ? internal::TailOf(head).dispatch_keys : internal::DispatchKeysOf(tensor);
  const uint64_t keys = facts.dispatch_keys_;
  const bool is_cuda = keys != 0 && (keys == internal::cuda_keys || keys == internal::cuda_inference_keys);
  facts.is_inference_ = keys == (is_cuda ? internal::cuda_inference_keys : internal::inference_keys);
  if (!is_cuda && !facts.is_inference_ && keys != internal::plain_keys)
    return absl::UnimplementedError(WhyUnusual(tensor));
  if (is_cuda) {
    facts.device_ = static_cast<int8_t>(ToInteger(CallMethod(tensor, "get_device")));
    if (head != nullptr && (internal::TailOf(head).device_type != internal::kCudaDevice ||
                            internal::TailOf(head).device_index != facts.device_)) {
      return absl::UnimplementedError("this release of PyTorch keeps a tensor's device in an unknown place");
    }
  }
  if (head != nullptr) {
    const internal::TensorTail& tail = internal::TailOf(head);
    facts.dtype_ = DtypeOf(tail.scalar_type);
    facts.requires_grad_ = internal::RequiresGrad(head);
    facts.geometry_.assign(tail.sizes(), tail.sizes() + tail.rank);
    facts.geometry_.insert(facts.geometry_.end(), tail.strides(), tail.strides() + tail.rank);
  } else {
    facts.dtype_ = DtypeOf(ScalarTypeOf(GetAttr(tensor, "dtype").get()));
    facts.requires_grad_ = IsTrue(GetAttr(tensor, "requires_grad"));
    const Integers sizes = ToIntegers(GetAttr(tensor, "shape"));
    const Integers strides = ToIntegers(CallMethod(tensor, "stride"));
    facts.geometry_.assign(sizes.begin(), sizes.end());
    facts.geometry_.insert(facts.geometry_.end(), strides.begin(), strides.end());
  }
  if (facts.dtype_ == nullptr) return absl::UnimplementedError("the tensor has a packed or quantised dtype");
  facts.dtype_code_ = ScalarTypeOf(facts.dtype_);
  return facts;
}

absl::StatusOr<TensorFacts> TensorFacts::Make(PyObject* dtype, absl::Span<const int64_t> sizes,
                                              absl::Span<const int64_t> strides, bool requires_grad,
                                              bool is_inference) {
  const int code = ScalarTypeOf(dtype);
  if (code < 0) return absl::InvalidArgumentError(absl::StrCat(Repr(dtype), " is not a plain dtype"));
  if (sizes.size() != strides.size()) return absl::InvalidArgumentError("a tensor needs one stride for each size");
  TensorFacts facts;
  facts.dispatch_keys_ = is_inference ? internal::inference_keys : internal::plain_keys;
  facts.dtype_code_ = code;
  facts.dtype_ = DtypeOf(code);
  facts.requires_grad_ = requires_grad;
  facts.is_inference_ = is_inference;
  facts.geometry_.assign(sizes.begin(), sizes.end());
  facts.geometry_.insert(facts.geometry_.end(), strides.begin(), strides.end());
  return facts;
}

bool TensorFacts::Matches(PyObject* tensor) const {
  if (internal::fast.layout.tail_offset == 0) {
    return Explain(tensor).empty();
  }
  const internal::TensorHead* head = internal::HandleOf(tensor).impl;
  const internal::TensorTail& tail = internal::TailOf(head);
  const size_t dims = rank();
  if (tail.dispatch_keys != dispatch_keys_ || tail.scalar_type != dtype_code_ || tail.rank != dims) return false;
  if (device_ != kCpu && tail.device_index != device_) return false;
  const int64_t* expected = geometry_.data();
  const int64_t* found_sizes = tail.sizes();
  const int64_t* found_strides = tail.strides();
  for (size_t d = 0; d < dims; ++d) {
    if (found_sizes[d] != expected[d] && expected[d] != kAny) return false;
    if (found_strides[d] != expected[dims + d] && expected[dims + d] != kAny) return false;
  }
  return internal::RequiresGrad(head) == requires_grad_;
}

std::string TensorFacts::Explain(PyObject* tensor) const {
  const absl::StatusOr<TensorFacts> now = Of(tensor);
  if (!now.ok()) return std::string(now.status().message());
  if (now->dtype_ != dtype_) return Mismatch("dtype", DtypeName(now->dtype_), DtypeName(dtype_));
  if (now->device_ != device_) return Mismatch("device", DeviceName(now->device_), DeviceName(device_));
  if (now->rank() != rank()) return Mismatch("rank", now->rank(), rank());
  for (size_t i = 0; i < geometry_.size(); ++i) {
    if (now->geometry_[i] == geometry_[i] || geometry_[i] == kAny) continue;
    const std::string what = absl::StrCat(i < rank() ? "size" : "stride", " at dimension ", i % rank());
    return Mismatch(what, now->geometry_[i], geometry_[i]);
  }
  if (now->requires_grad_ != requires_grad_) {
    return Mismatch("requires_grad", BoolName(now->requires_grad_), BoolName(requires_grad_));
  }
  if (now->is_inference_ != is_inference_) {
    return Mismatch("is_inference()", BoolName(now->is_inference_), BoolName(is_inference_));
  }
  return "";
}

std::string TensorFacts::ToString() const {
  const auto show = [](std::string* out, int64_t number) {
    out->append(number == kAny ? "any" : absl::StrCat(number));
  };
  return absl::StrCat(DtypeName(dtype_), "[", absl::StrJoin(sizes(), ", ", show), "] strides [",
                      absl::StrJoin(strides(), ", ", show), "] ", DeviceName(device_),
                      requires_grad_ ? " requires_grad" : "", is_inference_ ? " inference" : "");
}

}  // namespace dynamo::bridge
