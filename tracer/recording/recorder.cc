#include "tracer/recording/recorder.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "tracer/recording/arguments.h"
#include "tracer/recording/dispatch_scope.h"
#include "tracer/recording/op_log.h"
#include "tracer/recording/operator.h"

namespace dynamo::tracer {
namespace {

using bridge::Modes;
using bridge::Ref;
using bridge::TorchAttr;

bool RequiresGrad(PyObject* tensor) { return bridge::IsTrue(bridge::GetAttr(tensor, "requires_grad")); }

absl::Status CheckArguments(CallKind kind, PyObject* args, PyObject* kwargs) {
  const TensorPlaces places = kind == CallKind::kIndexing      ? TensorPlaces::kTopLevelOrInTuple
                              : kind == CallKind::kConstructor ? TensorPlaces::kTopLevel
                                                               : TensorPlaces::kAnywhere;
  absl::Status status;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); ++i)
    status.Update(CheckPlainData(PyTuple_GET_ITEM(args, i), places));
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t next = 0; kwargs != nullptr && PyDict_Next(kwargs, &next, &name, &value) != 0;) {
    status.Update(CheckPlainData(value, places));
    if (value == Py_True && PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "requires_grad") == 0) {
      return absl::UnimplementedError("it makes a new leaf that requires gradients");
    }
  }
  return status;
}

// An op that is recorded whole skips its autograd and autocast kernels, so it must have no use for them.
absl::Status CheckCanSkipKernels(const Modes& modes, PyObject* args, PyObject* kwargs) {
  if (modes.autocast()) return absl::UnimplementedError("a custom op is called under autocast");
  const Ref keyword_values = Ref::Steal(kwargs != nullptr ? PyDict_Values(kwargs) : nullptr);
  if (modes.grad_enabled() && !modes.inference() &&
      (AnyTensor(args, RequiresGrad) || (keyword_values && AnyTensor(keyword_values.get(), RequiresGrad)))) {
    return absl::UnimplementedError("a custom op needs gradients");
  }
  return absl::OkStatus();
}

Ref Invoke(CallKind kind, PyObject* callable, PyObject* args, PyObject* kwargs) {
  if (kind == CallKind::kGetter || kind == CallKind::kDataGetter) {
    PyObject* tensor = PyTuple_GetItem(args, 0);
    if (tensor == nullptr) return {};
    return Ref::Steal(Py_TYPE(callable)->tp_descr_get(callable, tensor, bridge::AsObject(Py_TYPE(tensor))));
  }
  std::optional<bridge::ScopedGuard> below_autograd;
  if (kind == CallKind::kWhole) below_autograd.emplace(TorchAttr("_C._AutoDispatchBelowADInplaceOrView"));
  return Ref::Steal(PyObject_Call(callable, args, kwargs));
}

}  // namespace

class Recorder::Impl {
 public:
  OpLog& log() { return log_; }

  absl::StatusOr<Ref> AddInput(PyObject* tensor) {
    std::optional<QuietScope> no_inference;
    if (Modes::Current().inference()) no_inference.emplace(/*in_inference_mode=*/true);
    return log_.AddInput(tensor);
  }

  absl::StatusOr<Ref> Call(PyObject* callable, PyObject* args, PyObject* kwargs) {
    const Modes modes = Modes::Current();
    kind_ = KindOfCall(callable);
    absl::Status status = CheckModes(modes);
    if (status.ok()) status = CheckArguments(kind_, args, kwargs);
    if (status.ok() && kind_ == CallKind::kWhole) status = CheckCanSkipKernels(modes, args, kwargs);
    if (!status.ok()) return status;

    const size_t first_call = log_.call_count();
    log_.SetAutocast(modes.autocast());
    const QuietScope quiet(modes.inference());
    Ref result = handler_.Intercept([&] { return Invoke(kind_, callable, args, kwargs); });
    const std::string exception = result ? "" : bridge::TakeExceptionText();
    // PyTorch's argument parser swallows some exceptions, so a refusal counts even if the call returned.
    if (!refusal_.ok()) return refusal_;
    if (!result) return absl::InvalidArgumentError(exception);
    if (quiet.warning()) return absl::UnimplementedError(absl::StrCat("it warns: ", *quiet.warning()));
    if (AnyTensor(result.get(), [&](PyObject* tensor) { return !log_.Owns(tensor); })) {
      return absl::UnimplementedError("it makes a tensor outside the dispatcher");
    }
    // On tensors like ours, a few composite ops leave `out` unwritten.
    PyObject* out = kwargs != nullptr ? PyDict_GetItemString(kwargs, "out") : nullptr;
    if (out != nullptr && AnyTensor(out, [&](PyObject* tensor) { return !log_.WrittenSince(first_call, tensor); })) {
      return absl::UnimplementedError("it does not write to `out`");
    }
    if (kind_ == CallKind::kDataGetter) log_.MarkUnversioned(result.get());
    return result;
  }

 private:
  // A graph notes each op's grad mode and holds autocast's casts, but runs under its caller's other modes.
  absl::Status CheckModes(const Modes& modes) const {
    if (!modes.Obstacle().empty()) return absl::UnimplementedError(modes.Obstacle());
    for (const Modes::Switch fixed : {Modes::kInference, Modes::kDefaultDtype, Modes::kMkldnn, Modes::kDeterministic}) {
      if (modes.Get(fixed) != initial_modes_.Get(fixed)) {
        return absl::UnimplementedError(absl::StrCat("the traced code changes ", Modes::Name(fixed)));
      }
    }
    return absl::OkStatus();
  }

  Ref Handle(PyObject* overload, PyObject* args, PyObject* kwargs) {
    const Operator* op = Operator::Of(overload);
    if (op == nullptr) return {};
    // Composite ops expand at autograd's key, which a call without tensors does not have.
    if (op->is_composite && kind_ != CallKind::kWhole) {
      return handler_.Intercept([&] { return op->CallKernel("CompositeImplicitAutograd", args, kwargs); });
    }
    absl::StatusOr<Ref> result = log_.Record(*op, args, kwargs);
    if (result.ok()) return *std::move(result);
    refusal_.Update({result.status().code(), absl::StrCat(op->qualified_name, ": ", result.status().message())});
    PyErr_SetString(PyExc_RuntimeError, "the op cannot be recorded");
    return {};
  }

  const Modes initial_modes_ = Modes::Current();
  OpLog log_{initial_modes_};
  const DispatchHandler handler_{
      [this](PyObject* overload, PyObject* args, PyObject* kwargs) { return Handle(overload, args, kwargs); }};
  CallKind kind_ = CallKind::kOrdinary;  // Of the call in progress.
  absl::Status refusal_;                 // The first.
};

Recorder::Recorder() : impl_(std::make_unique<Impl>()) {}
Recorder::~Recorder() = default;

absl::StatusOr<Ref> Recorder::AddInput(PyObject* tensor) { return impl_->AddInput(tensor); }

void Recorder::SetLocation(std::string_view file, int line) { impl_->log().SetLocation(file, line); }

CallResult Recorder::Call(PyObject* callable, PyObject* args, PyObject* kwargs) {
  absl::StatusOr<Ref> result = impl_->Call(callable, args, kwargs);
  if (result.ok()) return {.value = *std::move(result)};
  return {
      .kind = absl::IsInvalidArgument(result.status()) ? CallResult::Kind::kRaises : CallResult::Kind::kUncapturable,
      .reason = std::string(result.status().message())};
}

size_t Recorder::call_count() const { return impl_->log().call_count(); }

absl::StatusOr<Recording> Recorder::Finish(absl::Span<PyObject* const> outputs) { return impl_->log().Finish(outputs); }

}  // namespace dynamo::tracer
