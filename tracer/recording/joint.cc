#include "tracer/recording/joint.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bridge/torch/autograd.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "graph/aten/layout.h"
#include "tracer/recording/dispatch_scope.h"
#include "tracer/recording/op_log.h"
#include "tracer/recording/sym_int.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using graph::aten::TensorId;

// Methods that return false or null leave a Python error set.
class JointRecorder {
 public:
  JointRecorder(const Recording& forward, const graph::SizeContext& sizes)
      : forward_(forward), stand_ins_(forward.program.num_tensors()) {
    log_.sizes() = sizes;
  }

  graph::SizeContext& sizes() { return log_.sizes(); }

  absl::StatusOr<Joint> Record(const std::vector<bool>& expects_tangent) {
    const bool recorded = Replay() && Differentiate(expects_tangent);
    const std::string exception = recorded ? "" : bridge::TakeExceptionText();
    if (!refusal_.ok()) return refusal_;
    if (!recorded) return absl::UnimplementedError(exception);
    joint_.recording = log_.FinishAsItIs(outputs_);
    if (joint_.recording.inputs.size() != forward_.inputs.size() + joint_.tangent_outputs.size()) {
      return absl::UnimplementedError("a gradient's formula makes a tensor outside the dispatcher");
    }
    return std::move(joint_);
  }

 private:
  Ref Refuse(absl::Status status) {
    refusal_.Update(std::move(status));
    PyErr_SetString(PyExc_RuntimeError, "the op cannot be recorded");
    return {};
  }

  Ref Handle(PyObject* overload, PyObject* args, PyObject* kwargs) {
    const Operator* op = Operator::Of(overload);
    if (op == nullptr) return {};
    if (op->is_composite) {
      return handler_.Intercept([&] { return op->CallKernel("CompositeImplicitAutograd", args, kwargs); });
    }
    absl::StatusOr<Ref> result =
        op->is_custom ? absl::UnimplementedError("it is a custom op") : log_.Record(*op, args, kwargs);
    if (result.ok()) return *std::move(result);
    return Refuse(absl::UnimplementedError(absl::StrCat(op->qualified_name, ": ", result.status().message())));
  }

  Ref AddInput(const graph::aten::Tensor& tensor, Gradient gradient) {
    absl::StatusOr<Ref> stand_in = log_.AddInput(tensor, gradient);
    return stand_in.ok() ? *std::move(stand_in) : Refuse(stand_in.status());
  }

  bool Replay() {
    for (const TensorId id : forward_.program.inputs()) {
      stand_ins_[id.index] =
          AddInput(forward_.program.tensor(id), forward_.requires_grad[id.index] ? Gradient::kLeaf : Gradient::kNone);
      if (!stand_ins_[id.index]) return false;
    }
    for (size_t position = 0; position < forward_.calls.size(); ++position) {
      if (!Replay(forward_.program.calls()[position], forward_.calls[position])) return false;
    }
    for (const TensorId id : forward_.outputs) outputs_.push_back(stand_ins_[id.index]);
    joint_.forward_calls = static_cast<int>(log_.call_count());
    return true;
  }

  bool Replay(const graph::aten::Call& call, const PythonCall& python) {
    const PythonArguments arguments =
        BuildArguments(call, python, [&](TensorId id) { return stand_ins_[id.index].get(); }, NewSymInt);
    if (!arguments.args) return false;
    bridge::SetGradEnabled(call.grad_enabled);
    const Ref returned = handler_.Intercept([&] {
      return Ref::Steal(PyObject_Call(python.op->function.get(), arguments.args.get(), arguments.kwargs.get()));
    });
    if (!returned) return false;
    for (size_t k = 0; k < call.results.size(); ++k) {
      PyObject* result = ResultAt(returned.get(), python.result_paths[k]);
      const graph::aten::Tensor& expected = forward_.program.tensor(call.results[k]);
      if (!log_.Owns(result) || log_.TensorOf(result).dtype != expected.dtype ||
          log_.TensorOf(result).layout != expected.layout) {
        return static_cast<bool>(
            Refuse(absl::UnimplementedError(absl::StrCat(call.name, " gives another result now"))));
      }
      stand_ins_[call.results[k].index] = Ref::Borrow(result);
    }
    if (python.op->name == "data") refusal_.Update(log_.MarkUnversioned(returned.get()));
    return true;
  }

  bool Differentiate(const std::vector<bool>& expects_tangent) {
    std::vector<Ref> roots;
    std::vector<Ref> tangents;
    for (int k = 0; k < std::ssize(outputs_); ++k) {
      if (!expects_tangent[k] || !bridge::RequiresGrad(outputs_[k].get())) continue;
      joint_.tangent_outputs.push_back(k);
      roots.push_back(outputs_[k]);
      tangents.push_back(AddInput(DenseLike(outputs_[k]), Gradient::kNone));
    }
    if (roots.empty()) return true;
    std::vector<int> numbers;
    std::vector<Ref> leaves;
    for (int i = 0; i < std::ssize(forward_.inputs); ++i) {
      const TensorId id = forward_.program.inputs()[i];
      if (!forward_.requires_grad[id.index]) continue;
      numbers.push_back(i);
      leaves.push_back(stand_ins_[id.index]);
    }

    log_.BeginBackward();
    bridge::SetGradEnabled(false);
    const Ref gradients =
        handler_.Intercept([&] { return bridge::Gradients(roots, tangents, leaves, /*create_graph=*/false); });
    for (size_t k = 0; gradients && k < leaves.size(); ++k) {
      PyObject* gradient = PyTuple_GET_ITEM(gradients.get(), k);
      if (gradient == Py_None) continue;
      joint_.gradient_inputs.push_back(numbers[k]);
      outputs_.push_back(Copy(gradient, DenseLike(leaves[k]).layout));
      if (!outputs_.back()) return false;
    }
    return static_cast<bool>(gradients);
  }

  graph::aten::Tensor DenseLike(const Ref& stand_in) const {
    const graph::aten::Tensor& tensor = log_.TensorOf(stand_in.get());
    const graph::aten::Layout layout = {tensor.layout.sizes, tensor.layout.strides, 0};
    return {.dtype = tensor.dtype,
            .layout = IsDense(layout) ? layout : graph::aten::InFormat(layout.sizes),
            .device = tensor.device};
  }

  Ref Copy(PyObject* stand_in, const graph::aten::Layout& layout) {
    return handler_.Intercept([&] {
      const Ref empty = bridge::CallMethod(stand_in, "new_empty_strided",
                                           {NewSymIntTuple(layout.sizes).get(), NewSymIntTuple(layout.strides).get()});
      return bridge::CallMethod(empty.get(), "copy_", {stand_in});
    });
  }

  const Recording& forward_;
  OpLog log_{bridge::Modes::Current()};
  const DispatchHandler handler_{
      [this](PyObject* overload, PyObject* args, PyObject* kwargs) { return Handle(overload, args, kwargs); }};
  std::vector<Ref> stand_ins_;  // By tensor of `forward_`.
  std::vector<Ref> outputs_;
  Joint joint_;
  absl::Status refusal_;  // The first.
};

}  // namespace

absl::StatusOr<Joint> RecordJoint(const Recording& forward, const std::vector<bool>& expects_tangent,
                                  graph::SizeContext& sizes) {
  const bridge::Modes modes = bridge::Modes::Current();
  if (!modes.Obstacle().empty()) return absl::UnimplementedError(modes.Obstacle());
  if (modes.Get(bridge::Modes::kDefaultDtype) != static_cast<int>(forward.default_dtype)) {
    return absl::UnimplementedError("the default dtype has changed");
  }
  const bridge::ModeRestorer restorer;
  const bridge::NoAnomalyDetection no_checks;
  const QuietScope quiet(modes.inference());
  const bridge::NoAutocast no_autocast;
  JointRecorder recorder(forward, sizes);
  absl::StatusOr<Joint> joint = recorder.Record(expects_tangent);
  sizes = recorder.sizes();
  if (quiet.warning()) return absl::UnimplementedError(absl::StrCat("its backward pass warns: ", *quiet.warning()));
  return joint;
}

}  // namespace dynamo::tracer
