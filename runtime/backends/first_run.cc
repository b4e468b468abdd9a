#include "runtime/backends/first_run.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bridge/torch/cuda.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensor_facts.h"
#include "runtime/backends/checkpoint.h"

namespace dynamo::runtime {
namespace {

using bridge::CallMethod;
using bridge::Ref;

// Larger tensors are judged by a sample.
constexpr int64_t kMostElements = 1 << 22;
// Of elements that may differ outright, where rounding decides an index or an overflow.
constexpr double kShareOfJumps = 0.02;

// Of the error's norm, relative to the result's. That for f32 allows for TF32.
double ToleranceOf(const graph::aten::Program& program) {
  double tolerance = 0;
  for (graph::aten::TensorId id{0}; id.index < program.num_tensors(); ++id.index) {
    const graph::DType dtype = program.tensor(id).dtype;
    tolerance = std::max(tolerance, IsStorageOnly(dtype)          ? 1e-1
                                    : dtype == graph::DType::kF32 ? 1e-2
                                    : dtype == graph::DType::kF64 ? 1e-6
                                                                  : 0);
  }
  return tolerance;
}

double NumberIn(const Ref& tensor) {
  const Ref number = CallMethod(tensor.get(), "item");
  return number ? PyFloat_AsDouble(number.get()) : 0;
}

// Why two tensors cannot stand for each other, whatever they hold.
std::string DifferenceInForm(PyObject* wanted, PyObject* got, Compared compared) {
  const absl::StatusOr<bridge::TensorFacts> first = bridge::TensorFacts::Of(wanted);
  const absl::StatusOr<bridge::TensorFacts> second = bridge::TensorFacts::Of(got);
  if (!first.ok() || !second.ok()) return "is missing on one side";
  bool is_alike =
      first->dtype() == second->dtype() && first->device() == second->device() && first->sizes() == second->sizes();
  for (size_t d = 0; is_alike && compared == Compared::kResults && d < first->rank(); ++d) {
    is_alike = first->sizes()[d] == 1 || first->strides()[d] == second->strides()[d] ||
               std::ranges::count(first->sizes(), 0) > 0;
  }
  return is_alike ? "" : absl::StrCat("is ", second->ToString(), ", not ", first->ToString());
}

struct Distance {
  double count = 0;
  double norm = 0;   // Of the finite elements that are wanted.
  double error = 0;  // The norm of their differences.
  double jumps = 0;
};

// All zeros if it cannot be told, as when memory runs out.
Distance Measure(PyObject* wanted, PyObject* got) {
  const int64_t count = bridge::ToInteger(CallMethod(wanted, "numel"));
  const Ref step = Ref::Steal(PySlice_New(nullptr, nullptr, bridge::NewInt(count / kMostElements | 1).get()));
  const bool is_float = bridge::IsTrue(CallMethod(wanted, "is_floating_point"));
  const auto sample = [&](PyObject* tensor) {
    const Ref some =
        CallMethod(CallMethod(CallMethod(tensor, "detach").get(), "flatten").get(), "__getitem__", {step.get()});
    return is_float ? CallMethod(some.get(), "double") : some;
  };
  const Ref a = sample(wanted);
  const Ref b = sample(got);
  const auto count_unequal = [](const Ref& x, const Ref& y) {
    return NumberIn(CallMethod(CallMethod(x.get(), "ne", {y.get()}).get(), "sum"));
  };
  Distance distance = {.count = static_cast<double>(bridge::ToInteger(CallMethod(a.get(), "numel")))};
  if (is_float) {
    const Ref zero = bridge::NewInt(0);
    const auto norm = [&](const Ref& x) {
      return NumberIn(
          CallMethod(CallMethod(x.get(), "nan_to_num", {zero.get(), zero.get(), zero.get()}).get(), "norm"));
    };
    distance.norm = norm(a);
    distance.error = norm(CallMethod(a.get(), "sub", {b.get()}));
    distance.jumps = count_unequal(CallMethod(a.get(), "isfinite"), CallMethod(b.get(), "isfinite"));
  } else {
    distance.jumps = count_unequal(a, b);
  }
  return bridge::TakeException() ? Distance() : distance;
}

std::string FirstDifference(double tolerance, std::span<const Ref> wanted, std::span<const Ref> got,
                            Compared compared) {
  std::vector<Distance> distances(wanted.size());
  double largest = 0;  // Of the root mean squares.
  for (size_t k = 0; k < wanted.size(); ++k) {
    if (wanted[k].get() == got[k].get()) continue;
    if (const std::string form = DifferenceInForm(wanted[k].get(), got[k].get(), compared); !form.empty())
      return absl::StrCat(k, " ", form);
    distances[k] = Measure(wanted[k].get(), got[k].get());
    if (distances[k].count > 0) largest = std::max(largest, distances[k].norm / std::sqrt(distances[k].count));
  }
  for (size_t k = 0; const auto& [count, norm, error, jumps] : distances) {
    // Some gradients are zero but for rounding.
    const double scale = norm + (compared == Compared::kGradients ? 0.1 * largest * std::sqrt(count) : 0);
    if (jumps > (tolerance > 0 ? kShareOfJumps * count : 0))
      return absl::StrFormat("%d differs in %.0f of %.0f elements", k, jumps, count);
    if (error > tolerance * scale) return absl::StrFormat("%d has a relative error of %.2g", k, error / norm);
    ++k;
  }
  return "";
}

class CheckedVariant final : public Variant {
 public:
  CheckedVariant(std::unique_ptr<Variant> code, std::shared_ptr<AtenGraph> aten, int device)
      : code_(std::move(code)), aten_(std::move(aten)), device_(device) {}

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    if (state_ == State::kRight) return code_->Run(inputs, outputs);
    InputData data;
    // Comparing waits for the device, which a capture forbids. With overlap the code would not run.
    if (state_ == State::kWrong || bridge::IsStreamCapturing(device_) || !aten_->footprint().Locate(inputs, data) ||
        aten_->footprint().HasOverlap(data)) {
      return aten_->Run(inputs, outputs);
    }
    Checkpoint checkpoint(aten_->footprint());
    checkpoint.SaveWrittenInputs(inputs, data);
    std::vector<Ref> wanted;
    if (const RunResult result = Observe(*aten_, inputs, wanted); result != RunResult::kOk) return result;
    for (size_t k = 0; k < aten_->recording().outputs.size(); ++k) {
      // ATen's history would keep what it has saved alive.
      wanted[k] = CallMethod(wanted[k].get(), "detach");
      if (!wanted[k]) return checkpoint.Fail(/*undoable=*/true);
    }
    if (!checkpoint.Restore()) return Lost();
    std::vector<Ref> got;
    if (const RunResult result = Observe(*code_, inputs, got); result != RunResult::kOk) return result;
    state_ = AgreeRoughly(aten_->recording().program, wanted, got, Compared::kResults) ? State::kRight : State::kWrong;
    if (state_ == State::kWrong) return checkpoint.Restore() ? aten_->Run(inputs, outputs) : Lost();
    for (size_t k = 0; k < aten_->recording().outputs.size(); ++k) outputs[k] = got[k].release();
    return RunResult::kOk;
  }

  bool Accepts(std::span<const int64_t> symbols) const override { return code_->Accepts(symbols); }
  double RunsPerGeneration() const override { return code_->RunsPerGeneration(); }
  void StartProfile() override { code_->StartProfile(); }
  std::vector<LaunchTime> TakeProfile() override { return code_->TakeProfile(); }

  GraphSummary Summary() const override {
    if (state_ != State::kWrong) return code_->Summary();
    GraphSummary summary = aten_->Summary();
    summary.fallback_reason = "the first run differed from ATen's";
    return summary;
  }

 private:
  enum class State : uint8_t { kUnchecked, kRight, kWrong };

  static RunResult Lost() {
    PyErr_SetString(bridge::TorchAttr("OutOfMemoryError"),
                    "there is no memory to check the first run of a graph. Set cdynamo.config.verify_cuda = False");
    return RunResult::kRaised;
  }

  // The outputs of a run, and then copies of the inputs that it has written.
  RunResult Observe(CompiledGraph& graph, PyObject* const* inputs, std::vector<Ref>& seen) const {
    std::vector<PyObject*> outputs(aten_->recording().outputs.size());
    const RunResult result = graph.Run(inputs, outputs.data());
    if (result != RunResult::kOk) return result;
    for (PyObject* output : outputs) seen.push_back(Ref::Steal(output));
    for (const int input : aten_->footprint().written) {
      const bridge::ExceptionStash stash;
      const Ref copy = CallMethod(CallMethod(aten_->footprint().inputs[input].Tensor(inputs), "detach").get(), "clone");
      seen.push_back(copy ? copy : Ref::Borrow(Py_None));
    }
    return result;
  }

  const std::unique_ptr<Variant> code_;
  const std::shared_ptr<AtenGraph> aten_;
  const int device_;
  State state_ = State::kUnchecked;
};

}  // namespace

std::unique_ptr<Variant> WithFirstRunChecked(std::unique_ptr<Variant> code, std::shared_ptr<AtenGraph> aten,
                                             const PlanRequest& request) {
  if (!NeedsCheck(request)) return code;
  return std::make_unique<CheckedVariant>(std::move(code), std::move(aten), request.device);
}

bool AgreeRoughly(const graph::aten::Program& program, std::span<const Ref> wanted, std::span<const Ref> got,
                  Compared compared) {
  const bridge::ExceptionStash stash;
  const bridge::NoAutocast no_autocast;
  const std::string difference = FirstDifference(ToleranceOf(program), wanted, got, compared);
  if (difference.empty()) return true;
  WarnOfFallback(absl::StrCat("Generated CUDA code differed from PyTorch on its first run: ",
                              compared == Compared::kResults ? "result " : "gradient ", difference));
  return false;
}

}  // namespace dynamo::runtime
