// `exec` and `eval` of constant text, with which `dataclasses` makes its methods, and `locals` and `dir`.
#include "tracer/builtins/registry.h"
#include "tracer/code.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/functions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/interpreter.h"

namespace dynamo::tracer {
namespace {

Ref Locals(Tracer& t, PyObject* /*callee*/, Args& args) {
  Frame& frame = *t.frames.back();
  if (!args.Are(0)) return BadCall(t);
  if (frame.names) return frame.names;
  Ref locals = CD_TRY(Ref::Steal(PyDict_New()));
  for (size_t i = 0; i < frame.slots.size(); ++i) {
    const bytecode::Slot& slot = frame.code->slots[i];
    const bool in_cell = frame.slots[i] && (slot.is_cell || slot.is_free) && TypeOf(t, frame.slots[i]) == &PyCell_Type;
    const Ref value = in_cell ? CD_TRY(ReadCell(t, frame.slots[i], slot.name.c_str())) : frame.slots[i];
    if (value) CD_TRY(DictStore(t, locals, CD_TRY(bridge::NewString(slot.name)), value));
  }
  return locals;
}

Ref Vars(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1)) return Locals(t, callee, args);
  Ref dict = CD_TRY(FindAttr(t, args[0], CD_NAME("__dict__")));
  return dict ? dict : BadCall(t);
}

Ref GlobalsModel(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(0) ? Globals(t, *t.frames.back()) : BadCall(t);
}

Ref Dir(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1)) return Unmodelled(t, callee);
  const Ref names = CD_TRY(CallSpecial(t, args[0], CD_NAME("__dir__")));
  return Call(t, Known(t, CD_TRY(bridge::Import("builtins", "sorted")).get()), {names});
}

// `object.__dir__` and `type.__dir__`.
Ref OwnNames(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1) || TypeOf(t, args[0]) == &PyMethod_Type) return Unmodelled(t, callee);
  const Ref self = CD_TRY(Force(t, args[0]));
  PyTypeObject* as_class = CD_TRY(AsClass(t, self));
  std::vector<Ref> dicts = {CD_TRY(InstanceDict(t, self))};
  for (PyObject* base : ItemsOf(ResolutionOrder(t, as_class != nullptr ? as_class : TypeOf(t, self)))) {
    dicts.push_back(ClassDict(t, bridge::AsType(base)));
  }
  const Ref names = CD_TRY(Ref::Steal(PyDict_New()));
  for (const Ref& dict : dicts) {
    if (dict) CD_TRY(Check(PyDict_Update(names.get(), CD_TRY(Unwrap(t, dict)).get())));
  }
  return Ref::Steal(PyDict_Keys(names.get()));
}

template <int kStart>
Ref RunText(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1, 3) || TypeOf(t, args[0]) != &PyUnicode_Type) return Unmodelled(t, callee);
  Frame& caller = *t.frames.back();
  const auto given = [&](size_t index) { return index < args.size() && !IsNone(t, args[index]); };
  Frame scope{.globals = given(1) ? CD_TRY(Force(t, args[1])) : CD_TRY(Globals(t, caller)),
              .builtins = CD_TRY(Builtins(t, caller))};
  // Without locals of its own, `exec` writes to a snapshot that lives as long as the real frame.
  const Object* globals = AsObject(scope.globals);
  if (globals == nullptr || globals->type() != &PyDict_Type || (kStart == Py_file_input && !given(1) && !given(2))) {
    return Unmodelled(t, callee);
  }
  const Ref builtins = CD_TRY(DictFind(t, scope.globals, CD_NAME("__builtins__")));
  if (!builtins ||
      !CD_TRY(Is(t, IsA(t, builtins, &PyModule_Type) ? CD_TRY(InstanceDict(t, CD_TRY(Force(t, builtins)))) : builtins,
                 scope.builtins))) {
    return Unmodelled(t, callee);
  }
  Args none;
  const Ref names = given(2) ? Own(args[2]) : given(1) ? scope.globals : CD_TRY(Locals(t, callee, none));
  PyCompilerFlags flags{.cf_flags = caller.code->object->co_flags & PyCF_MASK, .cf_feature_version = PY_MINOR_VERSION};
  const std::string text = bridge::Str(CD_TRY(Force(t, args[0])).get());
  const Ref code = Ref::Steal(Py_CompileStringExFlags(text.c_str(), "<string>", kStart, &flags, -1));
  if (!code) return t.Break(Reason::kRaises, bridge::TakeExceptionText());
  const std::unique_ptr<Frame> frame = CD_TRY(NewFrame(t, *AsObject(CD_TRY(NewFunction(t, scope, code))), {}));
  frame->names = names;
  return Run(t, *frame);
}

}  // namespace

void AddDynamicCodeModels(Registry& registry) {
  registry.Add("builtins", "locals", Locals);
  registry.Add("builtins", "vars", Vars);
  registry.Add("builtins", "globals", GlobalsModel);
  registry.Add("builtins", "dir", Dir);
  registry.Add("builtins", "object.__dir__ type.__dir__", OwnNames);
  registry.Add("builtins", "exec", RunText<Py_file_input>);
  registry.Add("builtins", "eval", RunText<Py_eval_input>);
}

}  // namespace dynamo::tracer
