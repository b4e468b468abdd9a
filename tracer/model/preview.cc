#include "tracer/model/preview.h"

#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "bridge/torch/python_api.h"
#include "tracer/model/tensors.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using graph::aten::TensorId;

// A table of all the program's tensors, with its inputs filled in.
Maybe<std::vector<Ref>> LoadInputs(Tracer& t, const Recording& recording) {
  const graph::aten::Program& program = recording.program;
  const bool writes =
      std::ranges::any_of(program.calls(), [](const auto& call) { return !call.effects.written.empty(); });
  std::vector<Ref> tensors(program.num_tensors());
  auto next = recording.used_inputs.begin();
  for (size_t i = 0; i < recording.inputs.size(); ++i) {
    const Ref& constant = recording.inputs[i].constant;
    const Ref input =
        CD_TRY(bridge::CallMethod((constant ? constant : AsObject(t.inputs[*next++])->real).get(), "detach"));
    tensors[program.inputs()[i].index] = writes ? CD_TRY(bridge::CallMethod(input.get(), "clone")) : input;
  }
  return tensors;
}

Done RunCalls(const Recording& recording, std::vector<Ref>& tensors) {
  const Ref random_state = CD_TRY(bridge::Call(bridge::TorchAttr("get_rng_state")));
  const absl::Cleanup restore = [&random_state] {
    const bridge::ExceptionStash stash;
    bridge::Call(bridge::TorchAttr("set_rng_state"), {random_state.get()});
  };
  for (size_t i = 0; i < recording.calls.size(); ++i) {
    const graph::aten::Call& call = recording.program.calls()[i];
    const PythonCall& python = recording.calls[i];
    if (python.compound != nullptr || call.effects.external) return Failure{};
    const PythonArguments given = BuildArguments(
        call, python, [&](TensorId id) { return tensors[id.index].get(); },
        [&](graph::Size size) { return bridge::NewInt(Evaluate(size, recording.hints)); });
    const Ref returned =
        CD_TRY(Ref::Steal(PyObject_Call(python.op->overload.get(), CD_TRY(given.args.get()), given.kwargs.get())));
    for (size_t k = 0; k < call.results.size(); ++k) {
      Ref& result = tensors[call.results[k].index];
      if (!result) result = Own(CD_TRY(ResultAt(returned.get(), python.result_paths[k])));
    }
  }
  return kDone;
}

}  // namespace

Done PreviewTensors(Tracer& t, std::span<Ref* const> values) {
  std::vector<PyObject*> outputs;
  for (const Ref* value : values) {
    const Object* tensor = AsObject(*value, Object::Kind::kTensor);
    if (tensor != nullptr && std::ranges::count(outputs, tensor->payload.get()) == 0)
      outputs.push_back(tensor->payload.get());
  }
  const absl::StatusOr<Recording> recording = t.recorder.Finish(outputs);
  if (!recording.ok()) return Refuse(t, recording.status());
  std::vector<Ref> tensors = CD_TRY(LoadInputs(t, *recording));
  if (!RunCalls(*recording, tensors).ok())
    return t.Break(Reason::kOpaqueArgument, "a tensor that it cannot compute yet");
  for (Ref* value : values) {
    const Object* tensor = AsObject(*value, Object::Kind::kTensor);
    if (tensor == nullptr) continue;
    *value = tensors[recording->outputs[std::ranges::find(outputs, tensor->payload.get()) - outputs.begin()].index];
  }
  return kDone;
}

}  // namespace dynamo::tracer
