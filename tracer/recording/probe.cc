#include "tracer/recording/probe.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/random_state.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/torch.h"
#include "graph/aten/layout.h"
#include "graph/size_context.h"
#include "tracer/recording/arguments.h"
#include "tracer/recording/sym_int.h"

namespace dynamo::tracer {
namespace {

using bridge::CallMethod;
using bridge::GetAttr;
using bridge::NewIntegerTuple;
using bridge::Ref;
using bridge::TorchAttr;
using graph::Size;
using graph::aten::Layout;
using graph::aten::Result;
using graph::aten::TensorId;

constexpr int64_t kMaxRealBytes = int64_t{256} << 20;

// What the samples have in place of symbolic sizes.
enum class Sizing : uint8_t { kPinned, kHints, kSymbolic };

Size Sized(Size size, Sizing sizing) {
  return sizing == Sizing::kSymbolic ? size : Size(sizing == Sizing::kHints ? HintOf(size) : size.constant());
}

Layout Sized(Layout layout, Sizing sizing) {
  for (Size& size : layout.sizes) size = Sized(size, sizing);
  for (Size& stride : layout.strides) stride = Sized(stride, sizing);
  layout.offset = sizing == Sizing::kSymbolic ? 0 : Sized(layout.offset, sizing);
  return layout;
}

int64_t StorageElements(const Layout& layout) {
  return (layout.offset + graph::StorageExtent(layout.sizes, layout.strides)).constant();
}

Size SizeIn(const Ref& number) {
  const std::optional<Size> symbolic = number ? SizeInSymInt(number.get()) : std::nullopt;
  return symbolic ? *symbolic : bridge::ToInteger(number);
}

graph::Sizes SizesIn(const Ref& tuple) {
  graph::Sizes sizes;
  for (Py_ssize_t i = 0; tuple && i < PyTuple_Size(tuple.get()); ++i) {
    sizes.push_back(SizeIn(Ref::Borrow(PyTuple_GET_ITEM(tuple.get(), i))));
  }
  return sizes;
}

Layout LayoutOf(PyObject* tensor) {
  return {.sizes = SizesIn(GetAttr(tensor, "shape")),
          .strides = SizesIn(CallMethod(tensor, "stride")),
          .offset = SizeIn(CallMethod(tensor, "storage_offset"))};
}

int64_t StorageOf(PyObject* tensor) {
  return bridge::ToInteger(GetAttr(CallMethod(tensor, "untyped_storage").get(), "_cdata"));
}

// One run of an op on samples of its arguments.
class Trial {
 public:
  Trial(const graph::aten::Program& program, const graph::aten::Call& call, const PythonCall& python, bool on_meta,
        Sizing sizing = Sizing::kPinned)
      : program_(program), call_(call), python_(python), on_meta_(on_meta), sizing_(sizing) {}

  // Returns what the op does, or null with the Python error set.
  Ref Run() {
    for (size_t i = 0; i < call_.arguments.size(); ++i) {
      for (const TensorId id : graph::aten::TensorsIn(call_.arguments[i])) {
        if (SampleOf(id) != nullptr) continue;
        Layout layout = Sized(program_.tensor(id).layout, sizing_);
        Ref tensor = NewSample(program_.tensor(id).dtype, layout);
        if (!tensor) return {};
        samples_.push_back({id, static_cast<int>(i), std::move(layout), std::move(tensor)});
      }
    }
    PythonCall python = python_;
    for (size_t i = 0; i < python.arguments.size(); ++i) {
      const bool is_device = python.op->parameters[i].type == Operator::Parameter::Type::kDevice;
      if (is_device && python.arguments[i] && (on_meta_ || python.arguments[i].get() != Py_None))
        python.arguments[i] = bridge::Call(TorchAttr("device"), {DeviceName()});
    }
    const PythonArguments arguments = BuildArguments(
        call_, python, [&](TensorId id) { return SampleOf(id); },
        [&](Size size) { return NewSymInt(Sized(size, sizing_)); });
    if (!arguments.args) return {};
    if (python.op->is_custom) return python.op->CallKernel("Meta", arguments.args.get(), arguments.kwargs.get());
    return Ref::Steal(PyObject_Call(python.op->function.get(), arguments.args.get(), arguments.kwargs.get()));
  }

  absl::StatusOr<Probed> Describe(Ref returned) {
    const auto is_on_cuda = [&](const Sample& sample) {
      return program_.tensor(sample.id).device != graph::aten::kCpu;
    };
    Probed probed{.is_guess = on_meta_ || std::ranges::any_of(samples_, is_on_cuda)};
    absl::Status status;
    AnyTensor(returned.get(), [&](PyObject* tensor) {
      absl::StatusOr<Result> result = DescribeResult(tensor);
      status = result.status();
      if (status.ok()) probed.results.push_back(*std::move(result));
      return !status.ok();
    });
    if (!status.ok()) return status;
    for (const Sample& sample : samples_) {
      Layout layout = LayoutOf(sample.tensor.get());
      if (layout != sample.layout) probed.resized.emplace_back(sample.id, std::move(layout));
    }
    probed.returned = std::move(returned);
    return probed;
  }

 private:
  struct Sample {
    TensorId id;
    int argument;
    Layout layout;
    Ref tensor;
  };

  PyObject* DeviceName() const {
    static PyObject* const meta = bridge::Intern("meta");
    static PyObject* const cpu = bridge::Intern("cpu");
    return on_meta_ ? meta : cpu;
  }

  PyObject* SampleOf(TensorId id) const {
    const auto found = std::ranges::find(samples_, id, &Sample::id);
    return found != samples_.end() ? found->tensor.get() : nullptr;
  }

  Ref NewSample(graph::DType dtype, const Layout& layout) const {
    static PyObject* const empty = TorchAttr("_C._VariableFunctions.empty");
    static PyObject* const zeros = TorchAttr("_C._VariableFunctions.zeros");
    static PyObject* const names = bridge::KeywordNames({"dtype", "device"});
    PyObject* const type = bridge::DtypeOf(static_cast<int>(dtype));
    if (sizing_ == Sizing::kSymbolic) {
      return bridge::CallWithKeywords(
          TorchAttr("_C._VariableFunctions.empty_strided"),
          {NewSymIntTuple(layout.sizes).get(), NewSymIntTuple(layout.strides).get(), type, DeviceName()}, names);
    }
    const Ref flat =
        bridge::CallWithKeywords(on_meta_ || python_.op->is_view ? empty : zeros,
                                 {bridge::NewInt(StorageElements(layout)).get(), type, DeviceName()}, names);
    return CallMethod(flat.get(), "as_strided",
                      {NewIntegerTuple(Constants(layout.sizes)).get(), NewIntegerTuple(Constants(layout.strides)).get(),
                       bridge::NewInt(layout.offset.constant()).get()});
  }

  absl::Status CheckPlain(PyObject* tensor) const {
    if (!bridge::IsTrue(GetAttr(tensor, "is_meta"))) return bridge::TensorFacts::Of(tensor).status();
    if (on_meta_ && GetAttr(tensor, "layout").get() == TorchAttr("strided") &&
        !bridge::IsTrue(CallMethod(tensor, "is_conj")) && !bridge::IsTrue(CallMethod(tensor, "is_neg"))) {
      return absl::OkStatus();
    }
    return absl::UnimplementedError("it returns a tensor that is not plain and dense");
  }

  absl::StatusOr<Result> DescribeResult(PyObject* tensor) {
    if (absl::Status plain = CheckPlain(tensor); !plain.ok()) return plain;
    const std::optional<graph::DType> dtype =
        graph::DTypeFromNumber(bridge::ScalarTypeOf(GetAttr(tensor, "dtype").get()));
    if (!dtype) return absl::UnimplementedError("it returns a packed or quantised dtype");
    Result result{.dtype = *dtype, .layout = LayoutOf(tensor)};
    const int64_t storage = StorageOf(tensor);
    for (const Sample& sample : samples_) {
      if (StorageOf(sample.tensor.get()) != storage) continue;
      if (!std::holds_alternative<TensorId>(call_.arguments[sample.argument])) {
        return absl::UnimplementedError("it returns part of a list that it was given");
      }
      result.argument = sample.argument;
      if (sample.tensor.get() != tensor) {
        result.kind = Result::Kind::kView;
      } else {
        const bool same = result.layout == sample.layout;
        result.kind = same ? Result::Kind::kArgument : Result::Kind::kRestrided;
      }
      return result;
    }
    if (std::ranges::find(fresh_storages_, storage) != fresh_storages_.end()) {
      return absl::UnimplementedError("its results share memory");
    }
    fresh_storages_.push_back(storage);
    result.layout.offset = 0;
    return result;
  }

  const graph::aten::Program& program_;
  const graph::aten::Call& call_;
  const PythonCall& python_;
  const bool on_meta_;
  const Sizing sizing_;
  std::vector<Sample> samples_;
  std::vector<int64_t> fresh_storages_;
};

bool CanRunOnZeros(const graph::aten::Program& program, const graph::aten::Call& call, const Operator& op) {
  if (op.is_custom) return false;
  // LAPACK trusts its pivots, which count from 1.
  const bool takes_pivots = op.name.starts_with("linalg_l") || op.name.starts_with("lu_");
  int64_t bytes = 0;
  for (const graph::aten::Argument& argument : call.arguments) {
    for (const TensorId id : graph::aten::TensorsIn(argument)) {
      const graph::aten::Tensor& tensor = program.tensor(id);
      if (takes_pivots && graph::IsInteger(tensor.dtype)) return false;
      bytes += StorageElements(Sized(tensor.layout, Sizing::kHints)) * graph::ByteSize(tensor.dtype);
    }
  }
  return bytes <= kMaxRealBytes;
}

bool HasSymbolicOperand(const graph::aten::Program& program, const graph::aten::Call& call) {
  return std::ranges::any_of(Operands(call), [&](TensorId id) {
    const Layout& layout = program.tensor(id).layout;
    return !std::ranges::all_of(layout.sizes, &Size::is_constant) ||
           !std::ranges::all_of(layout.strides, &Size::is_constant);
  });
}

// Empty unless the op only makes new tensors or writes old ones in place.
std::optional<Probed> TryPlainly(Trial trial) {
  Ref returned = trial.Run();
  absl::StatusOr<Probed> probed = returned ? trial.Describe(std::move(returned)) : absl::UnknownError("");
  bridge::DropException();
  const auto is_plain = [](const Result& result) {
    return result.kind == Result::Kind::kFresh || result.kind == Result::Kind::kArgument;
  };
  if (!probed.ok() || !probed->resized.empty() || !std::ranges::all_of(probed->results, is_plain)) return std::nullopt;
  return *std::move(probed);
}

// Gives a symbolic result the order in memory of the real one. False if the two differ in more than that.
bool AdoptOrder(const Result& real, Result& symbolic) {
  if (real.kind != symbolic.kind || real.dtype != symbolic.dtype || real.argument != symbolic.argument ||
      real.layout.sizes != Sized(symbolic.layout, Sizing::kHints).sizes) {
    return false;
  }
  const auto has_real_strides = [&] { return Sized(symbolic.layout, Sizing::kHints).strides == real.layout.strides; };
  if (has_real_strides()) return true;
  graph::Dims order(real.layout.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int dim) { return std::pair(-real.layout.strides[dim].constant(), dim); });
  symbolic.layout = graph::aten::InOrder(symbolic.layout.sizes, order);
  return has_real_strides();
}

std::optional<Probed> ProbeSymbolically(const graph::aten::Program& program, const graph::aten::Call& call,
                                        const PythonCall& python) {
  if (python.op->is_view || python.op->changes_metadata || !HasSymbolicOperand(program, call)) return std::nullopt;
  std::optional<Probed> probed = TryPlainly(Trial(program, call, python, /*on_meta=*/true, Sizing::kSymbolic));
  const bool runs_for_real = probed && CanRunOnZeros(program, call, *python.op);
  const std::optional<Probed> real =
      runs_for_real ? TryPlainly(Trial(program, call, python, /*on_meta=*/false, Sizing::kHints)) : probed;
  if (!probed || !real || probed->results.size() != real->results.size()) return std::nullopt;
  for (size_t i = 0; i < real->results.size(); ++i) {
    Result& result = probed->results[i];
    if (runs_for_real && !AdoptOrder(real->results[i], result)) return std::nullopt;
    if (result.kind == Result::Kind::kArgument) {
      result.layout = program.tensor(std::get<TensorId>(call.arguments[result.argument])).layout;
    }
  }
  probed->is_guess = real->is_guess;
  return probed;
}

}  // namespace

absl::StatusOr<Probed> Probe(const graph::aten::Program& program, const graph::aten::Call& call,
                             const PythonCall& python) {
  const Operator& op = *python.op;
  // Without a kernel for this very key, a custom op's real body would run.
  if (op.is_custom && !op.HasKernelFor("Meta")) return absl::UnimplementedError("it has no fake implementation");
  const bridge::RandomState random_state = bridge::RandomState::Capture();
  std::optional<Probed> symbolic = ProbeSymbolically(program, call, python);
  random_state.Restore();
  if (symbolic) return *std::move(symbolic);
  std::string rejection;
  if (CanRunOnZeros(program, call, op)) {
    Trial trial(program, call, python, /*on_meta=*/false);
    Ref returned = trial.Run();
    random_state.Restore();
    if (returned) return trial.Describe(std::move(returned));
    rejection = bridge::TakeExceptionText();
  }
  Trial trial(program, call, python, /*on_meta=*/true);
  Ref returned = trial.Run();
  random_state.Restore();
  if (returned) return trial.Describe(std::move(returned));
  const std::string meta_rejection = bridge::TakeExceptionText();
  if (!rejection.empty() && program.FirstCudaDevice() == graph::aten::kCpu)
    return absl::InvalidArgumentError(rejection);
  return absl::UnimplementedError(absl::StrCat("its meta kernel raised ", meta_rejection));
}

}  // namespace dynamo::tracer
