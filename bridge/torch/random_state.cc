#include "bridge/torch/random_state.h"

#include <utility>

#include "bridge/torch/cuda.h"
#include "bridge/torch/python_api.h"

namespace dynamo::bridge {
namespace {

// Number 0 is the CPU's. Null past the last.
PyObject* DefaultGenerator(size_t number) {
  static PyObject* const of_cpu = TorchAttr("_C.default_generator");
  static PyObject* const cuda = TorchAttr("cuda.__dict__");
  static PyObject* const name = Intern("default_generators");
  if (number == 0) return of_cpu;
  PyObject* all = HasCuda() ? PyDict_GetItem(cuda, name) : nullptr;
  return all != nullptr && PyTuple_Check(all) && std::cmp_less_equal(number, PyTuple_GET_SIZE(all))
             ? PyTuple_GET_ITEM(all, number - 1)
             : nullptr;
}

}  // namespace

RandomState RandomState::Capture() {
  RandomState captured;
  while (PyObject* generator = DefaultGenerator(captured.states_.size())) {
    const ExceptionStash stash;
    captured.states_.push_back(CallMethod(generator, "get_state"));
  }
  return captured;
}

void RandomState::Restore() const {
  for (size_t number = 0; number < states_.size(); ++number) {
    const ExceptionStash stash;
    CallMethod(DefaultGenerator(number), "set_state", {states_[number].get()});
  }
}

}  // namespace dynamo::bridge
