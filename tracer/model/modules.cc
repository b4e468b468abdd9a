#include "tracer/model/modules.h"

#include "tracer/conditions.h"
#include "tracer/model/containers.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {

namespace {

// Passes the pending ImportError to the traced program. The guards try the import again, as eager would on each call.
Failure RaiseImportError(Tracer& t, PyObject* importer, std::initializer_list<PyObject*> arguments) {
  Ref error = bridge::TakeException();
  ExpectImportFails(t.guards, importer, CD_TRY(bridge::NewTuple(arguments)).get(), bridge::Str(error.get()));
  PyException_SetTraceback(error.get(), Py_None);
  PyErr_SetRaisedException(error.release());
  return {};
}

}  // namespace

Ref ImportWith(Tracer& t, PyObject* importer, std::initializer_list<PyObject*> arguments) {
  const Ref module = bridge::Call(importer, arguments);
  if (!module) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) return t.Interrupt();
    if (PyErr_ExceptionMatches(PyExc_ImportError) == 0) return t.Break(Reason::kRaises, bridge::TakeExceptionText());
    return RaiseImportError(t, importer, arguments);
  }
  PyObject* modules = PyImport_GetModuleDict();
  const Ref name = PyModule_Check(module.get()) ? Ref::Steal(PyModule_GetNameObject(module.get())) : Ref();
  bridge::DropException();
  if (!name || PyDict_GetItem(modules, name.get()) != module.get()) return Known(t, module.get());
  const guards::SourceId source = t.guards.Item(t.guards.Constant(modules), name.get());
  t.guards.ExpectPresent(source, true);
  return Lazy(t, module.get(), source);
}

}  // namespace dynamo::tracer
