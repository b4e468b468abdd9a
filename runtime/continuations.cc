#include "runtime/continuations.h"

#include <algorithm>

#include "tracer/code.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// Makes `(factory, index, state)`. No frame of the user's can return that, since none can reach the factory.
PyObject* StateFactory() {
  static PyObject* factory = nullptr;
  constexpr PyCFunction kMake = [](PyObject*, PyObject* pair) {
    return bridge::NewTuple({factory, PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1)}).release();
  };
  static PyMethodDef definition = {"resume_capture", kMake, METH_VARARGS, nullptr};
  if (factory == nullptr) factory = PyCFunction_New(&definition, nullptr);
  return factory;
}

Ref Generate(CodeState& code, Site& site, bool single_step) {
  const tracer::DecodedCode& original = *tracer::Decoded(code.code());
  const bytecode::ResumePoint& point = site.point.value();  // NOLINT(bugprone-unchecked-optional-access)
  const absl::StatusOr<bytecode::Continuation> continuation =
      single_step ? bytecode::MakeSingleStep(original.code, point) : bytecode::MakeContinuation(original.code, point);
  if (!continuation.ok()) {
    PyErr_Format(PyExc_SystemError, "cdynamo cannot resume %s: %s", DescribeCode(*code.code()).c_str(),
                 std::string(continuation.status().message()).c_str());
    return {};
  }
  Ref generated = tracer::MakeCodeObject(original, *continuation, StateFactory());
  CodeState* state = generated ? CodeState::Of(reinterpret_cast<PyCodeObject*>(generated.get())) : nullptr;
  if (state != nullptr) state->skipped = true;
  for (const bytecode::ResumePoint& next : continuation->successors) site.successors.push_back(&code.SiteAt(next));
  return generated;
}

Ref CallInPlaceOf(PyObject* function, const Ref& code, PyObject* state) {
  const Ref stand_in = code ? Ref::Steal(PyFunction_New(code.get(), PyFunction_GET_GLOBALS(function))) : Ref();
  if (!stand_in) return {};
  PyObject* closure = PyFunction_GET_CLOSURE(function);
  if (closure != nullptr && PyFunction_SetClosure(stand_in.get(), closure) < 0) return {};
  return bridge::Call(stand_in.get(), {state});
}

}  // namespace

Ref RunRest(CodeState& code, Site& site, PyObject* function, PyObject* state) {
  if (!site.rest_code) site.rest_code = Generate(code, site, false);
  return CallInPlaceOf(function, site.rest_code, state);
}

StepResult RunStep(CodeState& code, Site& site, PyObject* function, PyObject* state) {
  if (!site.step_code) site.step_code = Generate(code, site, true);
  Ref result = CallInPlaceOf(function, site.step_code, state);
  PyObject* tuple = result.get();
  if (!result || !PyTuple_CheckExact(tuple) || Py_SIZE(tuple) != 3 || PyTuple_GET_ITEM(tuple, 0) != StateFactory()) {
    return {.value = std::move(result)};
  }
  const long index = PyLong_AsLong(PyTuple_GET_ITEM(tuple, 1));
  const auto is_next = [index](const Site* next) { return next->point && next->point->index == index; };
  return {*std::ranges::find_if(site.successors, is_next), Ref::Borrow(PyTuple_GET_ITEM(tuple, 2))};
}

}  // namespace dynamo::runtime
