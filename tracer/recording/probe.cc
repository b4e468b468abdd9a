#include "tracer/recording/probe.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/random_state.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/torch.h"
#include "tracer/recording/arguments.h"

namespace dynamo::tracer {
namespace {

using bridge::CallMethod;
using bridge::GetAttr;
using bridge::NewIntegerTuple;
using bridge::Ref;
using bridge::TorchAttr;
using graph::aten::Layout;
using graph::aten::Result;
using graph::aten::TensorId;

constexpr int64_t kMaxRealBytes = int64_t{256} << 20;

int64_t StorageElements(const Layout& layout) {
  return (layout.offset + graph::StorageExtent(layout.sizes, layout.strides)).constant();
}

Layout LayoutOf(PyObject* tensor) {
  const bridge::Integers sizes = bridge::ToIntegers(GetAttr(tensor, "shape"));
  const bridge::Integers strides = bridge::ToIntegers(CallMethod(tensor, "stride"));
  return {.sizes = {sizes.begin(), sizes.end()},
          .strides = {strides.begin(), strides.end()},
          .offset = bridge::ToInteger(CallMethod(tensor, "storage_offset"))};
}

int64_t StorageOf(PyObject* tensor) {
  return bridge::ToInteger(GetAttr(CallMethod(tensor, "untyped_storage").get(), "_cdata"));
}

// One run of an op on samples of its arguments.
class Trial {
 public:
  Trial(const graph::aten::Program& program, const graph::aten::Call& call, const PythonCall& python, bool on_meta)
      : program_(program), call_(call), python_(python), on_meta_(on_meta) {}

  // Returns what the op does, or null with the Python error set.
  Ref Run() {
    for (size_t i = 0; i < call_.arguments.size(); ++i) {
      for (const TensorId id : graph::aten::TensorsIn(call_.arguments[i])) {
        if (SampleOf(id) != nullptr) continue;
        Ref tensor = NewSample(program_.tensor(id));
        if (!tensor) return {};
        samples_.push_back({id, static_cast<int>(i), std::move(tensor)});
      }
    }
    PythonCall python = python_;
    for (size_t i = 0; on_meta_ && i < python.arguments.size(); ++i) {
      const bool is_device = python.op->parameters[i].type == Operator::Parameter::Type::kDevice;
      if (is_device && python.arguments[i]) python.arguments[i] = bridge::Call(TorchAttr("device"), {DeviceName()});
    }
    const PythonArguments arguments = BuildArguments(call_, python, [&](TensorId id) { return SampleOf(id); });
    if (!arguments.args) return {};
    if (python.op->is_custom) return python.op->CallKernel("Meta", arguments.args.get(), arguments.kwargs.get());
    return Ref::Steal(PyObject_Call(python.op->function.get(), arguments.args.get(), arguments.kwargs.get()));
  }

  absl::StatusOr<Probed> Describe(Ref returned) {
    Probed probed{.is_guess = on_meta_};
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
      if (layout != program_.tensor(sample.id).layout) probed.resized.emplace_back(sample.id, std::move(layout));
    }
    probed.returned = std::move(returned);
    return probed;
  }

 private:
  struct Sample {
    TensorId id;
    int argument;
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

  Ref NewSample(const graph::aten::Tensor& tensor) const {
    static PyObject* const empty = TorchAttr("_C._VariableFunctions.empty");
    static PyObject* const zeros = TorchAttr("_C._VariableFunctions.zeros");
    static PyObject* const names = bridge::KeywordNames({"dtype", "device"});
    const Layout& layout = tensor.layout;
    const Ref flat = bridge::CallWithKeywords(
        on_meta_ || python_.op->is_view ? empty : zeros,
        {bridge::NewInt(StorageElements(layout)).get(), bridge::DtypeOf(static_cast<int>(tensor.dtype)), DeviceName()},
        names);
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
        const bool same = result.layout == program_.tensor(sample.id).layout;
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
      bytes += StorageElements(tensor.layout) * graph::ByteSize(tensor.dtype);
    }
  }
  return bytes <= kMaxRealBytes;
}

}  // namespace

absl::StatusOr<Probed> Probe(const graph::aten::Program& program, const graph::aten::Call& call,
                             const PythonCall& python) {
  const Operator& op = *python.op;
  // Without a kernel for this very key, a custom op's real body would run.
  if (op.is_custom && !op.HasKernelFor("Meta")) return absl::UnimplementedError("it has no fake implementation");
  const bridge::RandomState random_state = bridge::RandomState::Capture();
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
  if (!rejection.empty()) return absl::InvalidArgumentError(rejection);
  return absl::UnimplementedError(absl::StrCat("its meta kernel raised ", meta_rejection));
}

}  // namespace dynamo::tracer
