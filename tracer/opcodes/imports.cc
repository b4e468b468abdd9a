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
  Ref value = CD_TRY(FindAttr(t, frame.Top(), frame.code->Name(in.arg)));
  return Push(frame, value ? std::move(value) : t.Break(Reason::kRaises, "ImportError"));
}

}  // namespace

void AddImportHandlers(HandlerTable& table) {
  table[Op::kImportName] = ImportName;
  table[Op::kImportFrom] = ImportFrom;
}

}  // namespace dynamo::tracer
