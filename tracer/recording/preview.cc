#include "tracer/recording/preview.h"

#include <algorithm>

#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensors.h"
#include "tracer/recording/compound.h"
#include "tracer/recording/dispatch_scope.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using graph::aten::TensorId;

// While it lives, ops run as a graph runs them, and nobody notices.
class Unnoticed {
 public:
  Unnoticed() = default;
  ~Unnoticed() {
    bridge::DropException();
    random_state_.Restore();
  }
  Unnoticed(const Unnoticed&) = delete;
  Unnoticed& operator=(const Unnoticed&) = delete;

 private:
  const bridge::ModeRestorer modes_;
  const bridge::NoAutocast no_autocast_;
  const QuietScope quiet_{bridge::Modes::Current().inference()};
  const bridge::RandomState random_state_ = bridge::RandomState::Capture();
};

Ref NewLike(const graph::aten::Tensor& tensor, std::span<const int64_t> hints) {
  return bridge::NewTensor(static_cast<int>(tensor.dtype), Constants(tensor.layout.sizes, hints),
                           Constants(tensor.layout.strides, hints), tensor.device);
}

Ref CopyOf(PyObject* tensor) {
  const Ref empty =
      bridge::CallMethod(tensor, "new_empty_strided",
                         {bridge::GetAttr(tensor, "shape").get(), bridge::CallMethod(tensor, "stride").get()});
  return bridge::CallMethod(empty.get(), "copy_", {tensor});
}

}  // namespace

Ref Preview::ValueOf(const Recording& recording, std::span<const int64_t> hints, TensorId id) {
  const Unnoticed unnoticed;
  return CatchUp(recording, hints) ? tensors_[id.index] : Ref();
}

Ref Preview::Try(const Recording& recording, std::span<const int64_t> hints, const graph::aten::Call& call,
                 const PythonCall& python) {
  const Unnoticed unnoticed;
  return CatchUp(recording, hints) ? Make(hints, call, python) : Ref();
}

void Preview::ForgetCallsFrom(size_t position) {
  if (position >= calls_run_) return;
  tensors_.clear();
  calls_run_ = 0;
  random_state_ = {};
}

bool Preview::CatchUp(const Recording& recording, std::span<const int64_t> hints) {
  if (!real_input_ || !LoadInputs(recording)) return false;
  random_state_.Restore();
  for (; calls_run_ < recording.calls.size(); ++calls_run_) {
    if (!Run(recording, hints, calls_run_)) return false;
  }
  random_state_ = bridge::RandomState::Capture();
  return true;
}

bool Preview::LoadInputs(const Recording& recording) {
  const graph::aten::Program& program = recording.program;
  is_copied_.resize(recording.inputs.size());
  for (const graph::aten::Call& call : program.calls().subspan(calls_run_)) {
    for (const TensorId id : WrittenTensors(call)) {
      const int input = InputBehind(program, id);
      if (input < 0 || is_copied_[input]) continue;
      is_copied_[input] = true;
      ForgetCallsFrom(0);  // There may be views of the original.
      tensors_.clear();
    }
  }
  tensors_.resize(program.num_tensors());
  for (int number = 0, i = 0; i < std::ssize(recording.inputs); ++i) {
    const Ref& constant = recording.inputs[i].constant;
    PyObject* real = constant ? constant.get() : real_input_(number++);
    Ref& tensor = tensors_[program.inputs()[i].index];
    if (tensor) continue;
    tensor = bridge::CallMethod(real, "detach");
    if (tensor && is_copied_[i]) tensor = CopyOf(tensor.get());
    if (!tensor) return false;
  }
  return true;
}

bool Preview::Run(const Recording& recording, std::span<const int64_t> hints, size_t position) {
  const graph::aten::Call& call = recording.program.calls()[position];
  const PythonCall& python = recording.calls[position];
  if (python.compound != nullptr && python.compound->kind == Compound::Kind::kAutograd) {
    for (size_t k = 0; k < call.results.size(); ++k)
      tensors_[call.results[k].index] = tensors_[Operands(call)[k].index];
    return true;
  }
  const Ref returned = python.compound != nullptr || call.effects.external ? Ref() : Make(hints, call, python);
  for (size_t k = 0; returned && k < call.results.size(); ++k) {
    Ref& result = tensors_[call.results[k].index];
    if (!result) result = Ref::Borrow(ResultAt(returned.get(), python.result_paths[k]));
    if (!result) return false;
    // A measured size of 0 or 1 has another hint.
    const graph::aten::Tensor& expected = recording.program.tensor(call.results[k]);
    if (python.measurement &&
        bridge::ToInteger(bridge::CallMethod(result.get(), "numel")) != Evaluate(expected.layout.elements(), hints)) {
      result = bridge::CallMethod(NewLike(expected, hints).get(), "zero_");
    }
  }
  return static_cast<bool>(returned);
}

Ref Preview::Make(std::span<const int64_t> hints, const graph::aten::Call& call, const PythonCall& python) const {
  const PythonArguments given = BuildArguments(
      call, python, [&](TensorId id) { return tensors_[id.index].get(); },
      [&](graph::Size size) { return bridge::NewInt(Evaluate(size, hints)); });
  return given.args ? Ref::Steal(PyObject_Call(python.op->function.get(), given.args.get(), given.kwargs.get()))
                    : Ref();
}

}  // namespace dynamo::tracer
