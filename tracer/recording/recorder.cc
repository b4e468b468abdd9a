#include "tracer/recording/recorder.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bridge/torch/autograd.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/releases.h"
#include "tracer/recording/arguments.h"
#include "tracer/recording/dispatch_scope.h"
#include "tracer/recording/op_log.h"
#include "tracer/recording/operator.h"
#include "tracer/recording/resampling.h"
#include "tracer/recording/script_function.h"
#include "tracer/recording/sym_int.h"

namespace dynamo::tracer {
namespace {

// On a GPU, `rms_norm` passes symbolic sizes on as if their bits were numbers, which are negative.
bool HasMisreadSizes(const Operator& op, PyObject* args) {
  if (op.name != "_fused_rms_norm" || PyTuple_GET_SIZE(args) < 2) return false;
  PyObject* sizes = PyTuple_GET_ITEM(args, 1);
  for (Py_ssize_t k = 0; PyList_Check(sizes) && k < PyList_GET_SIZE(sizes); ++k) {
    if (PyLong_Check(PyList_GET_ITEM(sizes, k)) && PyLong_AsLongLong(PyList_GET_ITEM(sizes, k)) < 0) return true;
  }
  return false;
}

using bridge::Modes;
using bridge::Ref;
using bridge::RequiresGrad;
using bridge::TorchAttr;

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
  const auto is_cuda = [](PyObject* tensor) { return bridge::IsTrue(bridge::GetAttr(tensor, "is_cuda")); };
  if (modes.autocast() || (bridge::AutocastEnabled(bridge::DeviceKind::kCuda) && AnyTensor(args, is_cuda)))
    return absl::UnimplementedError("a custom op is called under autocast");
  const Ref keyword_values = Ref::Steal(kwargs != nullptr ? PyDict_Values(kwargs) : nullptr);
  if (modes.grad_enabled() && !modes.inference() &&
      (AnyTensor(args, RequiresGrad) || (keyword_values && AnyTensor(keyword_values.get(), RequiresGrad)))) {
    return absl::UnimplementedError("a custom op needs gradients");
  }
  return absl::OkStatus();
}

// Whether this is an LSTM that is better recorded step by step, as PyTorch expands it without MKL-DNN, than as one op
// per layer. The steps become generated kernels, but each takes time to record.
bool IsShortLstm(const OpLog& log, const Modes& modes, PyObject* callable, PyObject* args) {
  constexpr int64_t kMaxSteps = 512;
  enum : uint8_t {
    kInput,
    kState,
    kWeights,
    kHasBiases,
    kLayers,
    kDropout,
    kTrain,
    kBidirectional,
    kBatchFirst,
    kCount
  };
  static PyObject* const lstm = TorchAttr("lstm");
  if (callable != lstm || PyTuple_GET_SIZE(args) != kCount || modes.Get(Modes::kMkldnn) == 0) return false;
  const auto argument = [args](int position) { return PyTuple_GET_ITEM(args, position); };
  if (modes.grad_enabled() || modes.autocast() || !IsStandIn(argument(kInput)) || !PyBool_Check(argument(kHasBiases))) {
    return false;
  }
  if (log.TensorOf(argument(kInput)).device != graph::aten::kCpu) return false;
  const graph::Sizes& sizes = log.TensorOf(argument(kInput)).layout.sizes;
  const int64_t passes =
      bridge::ToInteger(Ref::Borrow(argument(kLayers))) * (argument(kBidirectional) == Py_True ? 2 : 1);
  const bool drops = argument(kTrain) == Py_True && bridge::IsTrue(Ref::Borrow(argument(kDropout)));
  return !drops && bridge::GetAttr(argument(kInput), "dtype").get() == TorchAttr("float32") && sizes.size() == 3 &&
         graph::HintOf(sizes[argument(kBatchFirst) == Py_True ? 1 : 0]) * passes <= kMaxSteps;
}

// On a CPU, unless it needs gradients, eager has a kernel for this that returns a new contiguous tensor. On tensors
// like ours, PyTorch expands it to a view of a 2-D pooling, which follows the input's layout.
bool IsMaxPool1d(PyObject* callable) {
  static PyObject* const spellings[] = {TorchAttr("max_pool1d"), TorchAttr("ops.aten.max_pool1d"),
                                        TorchAttr("ops.aten.max_pool1d.default")};
  return std::ranges::count(spellings, callable) != 0;
}

Ref CallWithoutMkldnn(PyObject* callable, PyObject* args, PyObject* kwargs) {
  static PyObject* const set_enabled = TorchAttr("_C._set_mkldnn_enabled");
  bridge::Call(set_enabled, {Py_False});
  Ref result = Ref::Steal(PyObject_Call(callable, args, kwargs));
  const bridge::ExceptionStash stash;
  bridge::Call(set_enabled, {Py_True});
  return result;
}

// What multiplies batches of matrices in the place of `callable`, if a size is symbolic and that cannot. Otherwise
// null.
PyObject* SymbolicProduct(const OpLog& log, PyObject* callable, PyObject* args, PyObject* kwargs) {
  PyObject* substitute = bridge::SymbolicProductFor(callable);
  const Py_ssize_t count = PyTuple_GET_SIZE(args);
  const bool has_two_operands = count == 2 || (count == 3 && PyTuple_GET_ITEM(args, 2) == Py_None);
  if (substitute == nullptr || kwargs != nullptr || !has_two_operands) return nullptr;
  int rank = 0;
  bool is_constant = true;
  for (PyObject* operand : {PyTuple_GET_ITEM(args, 0), PyTuple_GET_ITEM(args, 1)}) {
    if (!log.Owns(operand) || log.TensorOf(operand).layout.rank() < 2) return nullptr;
    const graph::aten::Layout& layout = log.TensorOf(operand).layout;
    rank += layout.rank();
    is_constant &= layout.offset.is_constant() && std::ranges::all_of(layout.sizes, &graph::Size::is_constant) &&
                   std::ranges::all_of(layout.strides, &graph::Size::is_constant);
  }
  return rank > 4 && !is_constant ? substitute : nullptr;
}

Ref Invoke(CallKind kind, PyObject* callable, PyObject* args, PyObject* kwargs) {
  if (kind == CallKind::kGetter || kind == CallKind::kDataGetter) {
    PyObject* tensor = PyTuple_GetItem(args, 0);
    if (tensor == nullptr) return {};
    return Ref::Steal(Py_TYPE(callable)->tp_descr_get(callable, tensor, bridge::AsObject(Py_TYPE(tensor))));
  }
  if (kind == CallKind::kScript) return CallScript(callable, args, kwargs);
  std::optional<bridge::ScopedGuard> below_autograd;
  if (kind == CallKind::kWhole) below_autograd.emplace(TorchAttr("_C._AutoDispatchBelowADInplaceOrView"));
  return Ref::Steal(PyObject_Call(callable, args, kwargs));
}

}  // namespace

class Recorder::Impl {
 public:
  OpLog& log() { return log_; }
  bool has_refused() const { return !refusal_.ok(); }

  absl::StatusOr<Ref> AddInput(PyObject* tensor, const graph::aten::Layout* symbolic) {
    std::optional<QuietScope> no_inference;
    if (Modes::Current().inference()) no_inference.emplace(/*in_inference_mode=*/true);
    return log_.AddInput(tensor, symbolic);
  }

  absl::StatusOr<Ref> Call(PyObject* callable, PyObject* args, PyObject* kwargs) {
    const Modes modes = Modes::Current();
    kind_ = KindOfCall(callable);
    absl::Status status = CheckModes(modes);
    if (status.ok()) status = CheckArguments(kind_, args, kwargs);
    if (status.ok() && AnyTensor(args, [&](PyObject* tensor) { return !log_.Owns(tensor); })) {
      status = absl::UnimplementedError("a tensor is used outside the nested graph that made it");
    }
    if (status.ok() && kind_ == CallKind::kWhole) status = CheckCanSkipKernels(modes, args, kwargs);
    if (!status.ok()) return status;

    const size_t first_call = log_.call_count();
    log_.SetAutocast(modes.autocast(), bridge::AutocastEnabled(bridge::DeviceKind::kCuda));
    const QuietScope quiet(log_.inference());
    Ref result = handler_.Intercept([&] {
      if (std::optional<Ref> resampled = ResampleSymbolically(log_, callable, args, kwargs))
        return *std::move(resampled);
      if (PyObject* product = SymbolicProduct(log_, callable, args, kwargs))
        return Invoke(kind_, product, args, kwargs);
      return IsShortLstm(log_, modes, callable, args) ? CallWithoutMkldnn(callable, args, kwargs)
                                                      : Invoke(kind_, callable, args, kwargs);
    });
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
    if (IsMaxPool1d(callable) && !RequiresGrad(result.get()) &&
        log_.TensorOf(result.get()).device == graph::aten::kCpu) {
      return Copy(result.get(), graph::ContiguousStrides(log_.TensorOf(result.get()).layout.sizes));
    }
    if (kind_ == CallKind::kDataGetter) status = log_.MarkUnversioned(result.get());
    if (!status.ok()) return status;
    return result;
  }

  absl::StatusOr<Region> Outline(size_t first_call, absl::Span<PyObject* const> outputs,
                                 absl::Span<const graph::aten::Tensor> like) {
    std::vector<PyObject*> distinct;  // The log keeps them alive.
    for (PyObject* output : outputs) {
      const graph::aten::Tensor tensor = log_.TensorOf(output);
      const graph::aten::Layout& layout = tensor.layout;
      const bool dense = graph::StorageExtent(layout.sizes, layout.strides) == layout.elements();
      const graph::Sizes strides = !like.empty() ? like[distinct.size()].layout.strides
                                   : dense       ? layout.strides
                                                 : graph::ContiguousStrides(layout.sizes);
      const auto shares = [&](PyObject* other) { return log_.TensorOf(other).storage == tensor.storage; };
      if (strides != layout.strides || layout.offset != 0 || !log_.MadeSince(first_call, output) ||
          std::ranges::any_of(distinct, shares)) {
        const absl::StatusOr<Ref> copy = Copy(output, strides);
        if (!copy.ok()) return copy.status();
        output = copy->get();
      }
      distinct.push_back(output);
    }
    return log_.Outline(first_call, distinct);
  }

 private:
  absl::StatusOr<Ref> Copy(PyObject* stand_in, graph::SizeSpan strides) {
    const Ref shape = bridge::NewTuple(
        {stand_in, NewSymIntTuple(log_.TensorOf(stand_in).layout.sizes).get(), NewSymIntTuple(strides).get()});
    const absl::StatusOr<Ref> empty = Call(TorchAttr("Tensor.new_empty_strided"), shape.get(), nullptr);
    if (!empty.ok()) return empty.status();
    return Call(TorchAttr("Tensor.copy_"), bridge::NewTuple({empty->get(), stand_in}).get(), nullptr);
  }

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
    // C++ code that has not been taught symbolic sizes asks for plain ones this way.
    if (op->name == "size" || op->name == "stride" || op->name == "numel" || op->name == "storage_offset" ||
        HasMisreadSizes(*op, args)) {
      return Ref::Steal(PyErr_Format(PyExc_RuntimeError, "it needs constant sizes"));
    }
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

absl::StatusOr<Ref> Recorder::AddInput(PyObject* tensor, const graph::aten::Layout* symbolic) {
  return impl_->AddInput(tensor, symbolic);
}

absl::StatusOr<Ref> Recorder::AddInput(const graph::aten::Tensor& metadata, Gradient gradient) {
  return impl_->log().AddInput(metadata, gradient);
}

graph::SizeContext& Recorder::sizes() { return impl_->log().sizes(); }

void Recorder::SetLocation(std::string_view file, int line) { impl_->log().SetLocation(file, line); }

CallResult Recorder::Call(PyObject* callable, PyObject* args, PyObject* kwargs) {
  const size_t first_call = call_count();
  absl::StatusOr<Ref> result = impl_->Call(callable, args, kwargs);
  if (result.ok()) return {.value = *std::move(result), .irreversible = impl_->log().IrreversibleSince(first_call)};
  return {
      .kind = absl::IsInvalidArgument(result.status()) ? CallResult::Kind::kRaises : CallResult::Kind::kUncapturable,
      .may_need_constant_sizes = KindOfCall(callable) == CallKind::kScript ||
                                 (absl::IsInvalidArgument(result.status()) && !impl_->has_refused()),
      .reason = std::string(result.status().message())};
}

void Recorder::SetInference(bool enabled) { impl_->log().SetInference(enabled); }

bool Recorder::inference() const { return impl_->log().inference(); }

bool Recorder::IsInference(PyObject* stand_in) const { return impl_->log().IsInference(stand_in); }

void Recorder::Freeze(PyObject* stand_in) { impl_->log().Freeze(stand_in); }

bool Recorder::MadeSince(size_t first_call, PyObject* stand_in) const {
  return impl_->log().MadeSince(first_call, stand_in);
}

const graph::aten::Tensor& Recorder::TensorOf(PyObject* stand_in) const { return impl_->log().TensorOf(stand_in); }

absl::StatusOr<Region> Recorder::Outline(size_t first_call, absl::Span<PyObject* const> outputs,
                                         absl::Span<const graph::aten::Tensor> like) {
  return impl_->Outline(first_call, outputs, like);
}

absl::StatusOr<std::vector<Ref>> Recorder::RecordControlFlow(Compound::Kind kind, std::vector<Region> regions,
                                                             absl::Span<PyObject* const> leading) {
  const QuietScope quiet(inference());
  return impl_->log().RecordControlFlow(kind, std::move(regions), leading);
}

absl::StatusOr<std::vector<Ref>> Recorder::RecordAutograd(PyObject* function, absl::Span<PyObject* const> operands,
                                                          absl::Span<const Gradient> gradients) {
  const QuietScope quiet(inference());
  return impl_->log().RecordAutograd(function, operands, gradients);
}

void Recorder::SetRealInputs(std::function<PyObject*(int)> real_input) {
  impl_->log().SetRealInputs(std::move(real_input));
}

Ref Recorder::PreviewOf(PyObject* stand_in) { return impl_->log().PreviewOf(stand_in); }

absl::StatusOr<graph::Size> Recorder::MeasureItem(PyObject* stand_in) { return impl_->log().MeasureItem(stand_in); }

void Recorder::MeasureSizes() { impl_->log().MeasureSizes(); }

bool Recorder::UsesCuda() const { return impl_->log().UsesCuda(); }

size_t Recorder::call_count() const { return impl_->log().call_count(); }

absl::StatusOr<Recording> Recorder::Finish(absl::Span<PyObject* const> outputs) { return impl_->log().Finish(outputs); }

}  // namespace dynamo::tracer
