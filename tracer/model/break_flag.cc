#include "tracer/model/break_flag.h"

#include <algorithm>

#include "tracer/builtins/registry.h"
#include "tracer/directives.h"
#include "tracer/model/calls.h"
#include "tracer/model/operators.h"

namespace dynamo::tracer {
namespace {

thread_local bool own_flag = false;

// A global of PyTorch's module that has its flag. Null unless something else has imported that module.
PyObject* TorchGlobal(PyObject* name) {
  PyObject* module = PyDict_GetItem(PyImport_GetModuleDict(), CD_NAME("torch._dynamo.utils"));
  return module != nullptr && PyModule_Check(module) ? PyDict_GetItem(PyModule_GetDict(module), name) : nullptr;
}

bool TorchFlag() { return TorchGlobal(CD_NAME("_error_on_graph_break")) == Py_True; }

PyObject* GetOwnFlag(PyObject* /*self*/, PyObject* /*arguments*/) { return Bool(own_flag).release(); }

PyObject* SetOwnFlag(PyObject* /*self*/, PyObject* flag) {
  own_flag = flag == Py_True;
  Py_RETURN_NONE;
}

PyObject* GetBothFlags(PyObject* /*self*/, PyObject* /*arguments*/) {
  return PyLong_FromLong(static_cast<int>(own_flag) + 2 * static_cast<int>(TorchFlag()));
}

PyObject* TorchSetter() { return TorchGlobal(CD_NAME("_set_error_on_graph_break")); }

// What the trace last gave to `setter`, or null.
PyObject* HeldBack(const Tracer& t, PyObject* setter) {
  const auto change = std::ranges::find(t.mode_changes, setter, [](const auto& one) { return one.function.get(); });
  return change != t.mode_changes.end() ? change->arguments[0].get() : nullptr;
}

}  // namespace

PyObject* BreakFlagGetter() { return CFunction<"get_break_flag", GetOwnFlag>(); }

PyObject* BreakFlagSetter() { return CFunction<"set_break_flag", SetOwnFlag, METH_O>(); }

bool IsBreakAnError(Tracer& t) {
  t.guards.ExpectEquals(t.guards.Call(CFunction<"get_break_flags", GetBothFlags>(), {}, "error_on_graph_break"),
                        Ref::Steal(GetBothFlags(nullptr, nullptr)).get());
  const auto is_set = [&t](PyObject* setter, bool outside) {
    PyObject* changed = HeldBack(t, setter);
    return changed != nullptr ? changed == Py_True : outside;
  };
  return is_set(BreakFlagSetter(), own_flag) || is_set(TorchSetter(), TorchFlag());
}

bool AvoidsBreaks(Tracer& t) {
  t.needs_fullgraph |= t.fullgraph;
  return t.fullgraph || IsBreakAnError(t);
}

Ref GetBreakFlag(Tracer& t, PyObject* callee, Args& args) {
  PyObject* changed = HeldBack(t, callee == BreakFlagGetter() ? BreakFlagSetter() : TorchSetter());
  return changed != nullptr ? Own(changed) : Polled(t, callee, args);
}

Ref SetBreakFlag(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1)) return Unmodelled(t, callee);
  Ref flag = Bool(CD_TRY(Truth(t, args[0])));
  std::erase_if(t.mode_changes, [callee](const Tracer::ModeChange& change) { return change.function.get() == callee; });
  t.mode_changes.push_back({Own(callee), {std::move(flag)}});
  return None();
}

}  // namespace dynamo::tracer
