#include "bridge/torch/random_state.h"

#include "bridge/torch/python_api.h"

namespace dynamo::bridge {
namespace {

PyObject* DefaultGenerator() {
  static PyObject* const generator = TorchAttr("_C.default_generator");
  return generator;
}

}  // namespace

RandomState RandomState::Capture() {
  const ExceptionStash stash;
  RandomState captured;
  captured.state_ = CallMethod(DefaultGenerator(), "get_state");
  return captured;
}

void RandomState::Restore() const {
  if (!state_) return;
  const ExceptionStash stash;
  CallMethod(DefaultGenerator(), "set_state", {state_.get()});
}

}  // namespace dynamo::bridge
