// `cdynamo._C.directives`, behind `cdynamo.decorators`.
#include "tracer/directives.h"

#include "runtime/python/binding.h"

namespace dynamo::runtime {
namespace {

using tracer::Directive;

template <Directive::Kind kKind>
PyObject* Direct(PyObject* /*self*/, PyObject* callable) {
  tracer::SetDirective(callable, {kKind});
  Py_RETURN_NONE;
}

PyObject* Substitute(PyObject* /*self*/, PyObject* arguments) {
  PyObject* original = nullptr;
  PyObject* stand_in = nullptr;
  if (PyArg_ParseTuple(arguments, "OO", &original, &stand_in) == 0) return nullptr;
  tracer::SetDirective(original, {Directive::Kind::kSubstitute, bridge::Ref::Borrow(stand_in)});
  Py_RETURN_NONE;
}

PyObject* IsSubstituted(PyObject* /*self*/, PyObject* callable) {
  return PyBool_FromLong(static_cast<long>(tracer::FindDirective(callable).kind == Directive::Kind::kSubstitute));
}

}  // namespace

bool AddDirectives(PyObject* module) {
  static PyMethodDef functions[] = {{"allow", Direct<Directive::Kind::kAllow>, METH_O, nullptr},
                                    {"disallow", Direct<Directive::Kind::kDisallow>, METH_O, nullptr},
                                    {"forbid", Direct<Directive::Kind::kForbid>, METH_O, nullptr},
                                    {"assume_constant", Direct<Directive::Kind::kConstant>, METH_O, nullptr},
                                    {"substitute", Substitute, METH_VARARGS, nullptr},
                                    {"is_substituted", IsSubstituted, METH_O, nullptr},
                                    {}};
  const bridge::Ref directives = AddSubmodule(module, "directives", functions);
  return directives && PyModule_AddObjectRef(directives.get(), "get_break_flag", tracer::BreakFlagGetter()) == 0 &&
         PyModule_AddObjectRef(directives.get(), "set_break_flag", tracer::BreakFlagSetter()) == 0;
}

}  // namespace dynamo::runtime
