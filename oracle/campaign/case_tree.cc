#include "oracle/campaign/case_tree.h"

#include <exception>
#include <memory>
#include <utility>

#include "bridge/python/ref.h"

namespace dynamo::oracle {
namespace {

using bridge::Ref;
using Value = rc::Shrinkable<std::string>;

template <typename Body>
PyObject* Catching(Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    if (PyErr_Occurred() == nullptr) PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

// A callable without parameters, which owns `state` and runs `kBody` on it.
template <typename State, PyObject* (*kBody)(State&)>
Ref Closure(State state) {
  static PyMethodDef definition = {
      "closure",
      [](PyObject* self, PyObject* /*unused*/) {
        return Catching([self] { return kBody(*static_cast<State*>(PyCapsule_GetPointer(self, nullptr))); });
      },
      METH_NOARGS, nullptr};
  auto held = std::make_unique<State>(std::move(state));
  const Ref capsule = Ref::Steal(PyCapsule_New(
      held.get(), nullptr, [](PyObject* self) { delete static_cast<State*>(PyCapsule_GetPointer(self, nullptr)); }));
  if (!capsule) return {};
  held.release();  // NOLINT(bugprone-unused-return-value): the capsule owns it.
  return Ref::Steal(PyCFunction_New(&definition, capsule.get()));
}

PyObject* NextOrNone(rc::Seq<Value>& values) {
  rc::Maybe<Value> next = values.next();
  return next ? NewCase(std::move(*next)) : Py_NewRef(Py_None);
}

PyObject* Smaller(Value& value) {
  const Ref next = Closure<rc::Seq<Value>, NextOrNone>(value.shrinks());
  return next ? PyCallIter_New(next.get(), Py_None) : nullptr;
}

}  // namespace

PyObject* NewCase(Value value) {
  return Catching([&]() -> PyObject* {
    const Ref text = bridge::NewString(value.value());
    const Ref smaller = text ? Closure<Value, Smaller>(std::move(value)) : Ref();
    Ref made = smaller ? bridge::Call(bridge::Import("types", "SimpleNamespace").get()) : Ref();
    const bool filled = made && PyObject_SetAttrString(made.get(), "text", text.get()) == 0 &&
                        PyObject_SetAttrString(made.get(), "smaller", smaller.get()) == 0;
    return filled ? made.release() : nullptr;
  });
}

}  // namespace dynamo::oracle
