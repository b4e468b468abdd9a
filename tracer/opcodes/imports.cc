// `import` inside a function.
#include "tracer/model/attributes.h"
#include "tracer/model/functions.h"
#include "tracer/model/modules.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/handlers.h"

namespace dynamo::tracer {
namespace {

Done ImportName(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref names = CD_TRY(Concrete(t, frame.Pop()));
  const Ref level = CD_TRY(Concrete(t, frame.Pop()));
  const Ref globals = CD_TRY(Globals(t, frame));
  const Ref import = CD_TRY(bridge::Import("builtins", "__import__"));
  return Push(frame,
              ImportWith(t, import.get(),
                         {frame.code->Name(in.arg), AsObject(globals)->real.get(), Py_None, names.get(), level.get()}));
}

Done ImportFrom(Tracer& t, Frame& frame, const Instruction& in) {
  PyObject* name = frame.code->Name(in.arg);
  if (Ref value = CD_TRY(FindAttr(t, frame.Top(), name))) return Push(frame, std::move(value));
  // The real statement words the error. If it succeeds after all, as in a circular import, CPython runs it.
  const Ref module = CD_TRY(Concrete(t, CD_TRY(GetAttr(t, frame.Top(), CD_NAME("__name__")))));
  const Ref statement = CD_TRY(Ref::Steal(PyUnicode_FromFormat("from %S import %U", module.get(), name)));
  CD_TRY(ImportWith(t, CD_TRY(bridge::Import("builtins", "exec")).get(),
                    {statement.get(), CD_TRY(Ref::Steal(PyDict_New())).get()}));
  return t.Break(Reason::kUnsupportedConstruct, "circular imports");
}

}  // namespace

void AddImportHandlers(HandlerTable& table) {
  table[Op::kImportName] = ImportName;
  table[Op::kImportFrom] = ImportFrom;
}

}  // namespace dynamo::tracer
