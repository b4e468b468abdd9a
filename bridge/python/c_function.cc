#include "bridge/python/c_function.h"

#include <utility>

namespace dynamo::bridge {
namespace {

constinit NamedFunction* latest = nullptr;

}  // namespace

NamedFunction::NamedFunction(const char* name, PyCFunction function, int convention) noexcept
    : definition_{name, function, convention, nullptr}, next_(std::exchange(latest, this)) {}

NamedFunction* NamedFunction::Find(std::string_view name) {
  NamedFunction* function = latest;
  while (function != nullptr && function->name() != name) function = function->next_;
  return function;
}

NamedFunction* NamedFunction::Of(PyObject* callable) {
  if (!PyCFunction_Check(callable)) return nullptr;
  const PyMethodDef* definition = reinterpret_cast<PyCFunctionObject*>(callable)->m_ml;
  NamedFunction* function = Find(definition->ml_name);
  return function != nullptr && &function->definition_ == definition ? function : nullptr;
}

PyObject* NamedFunction::Callable() {
  if (callable_ == nullptr) callable_ = Bind(nullptr).release();
  return callable_;
}

Ref NamedFunction::Bind(PyObject* state) {
  static PyObject* const module = Intern("cdynamo");
  return Ref::Steal(PyCFunction_NewEx(&definition_, state, module));
}

}  // namespace dynamo::bridge
