#include "tracer/model/modules.h"

#include "tracer/model/containers.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {

Ref ImportWith(Tracer& t, PyObject* importer, std::initializer_list<PyObject*> arguments) {
  const Ref module = bridge::Call(importer, arguments);
  if (!module) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) return t.Interrupt();
    return t.Break(Reason::kRaises, bridge::TakeExceptionText());
  }
  PyObject* modules = PyImport_GetModuleDict();
  const Ref name = PyModule_Check(module.get()) ? Ref::Steal(PyModule_GetNameObject(module.get())) : Ref();
  PyErr_Clear();
  if (!name || PyDict_GetItem(modules, name.get()) != module.get()) return Known(t, module.get());
  const guards::SourceId source = t.guards.Item(t.guards.Constant(modules), name.get());
  t.guards.ExpectPresent(source, true);
  return Lazy(t, module.get(), source);
}

}  // namespace dynamo::tracer
