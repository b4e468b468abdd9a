#include "runtime/capture/entry_view.h"

#include <algorithm>
#include <vector>

#include "bridge/python/frame_hook.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

PyCodeObject* CodeOf(const EntryView& view) { return reinterpret_cast<PyCodeObject*>(view.code.get()); }

// A cell for each free variable: a new one if `locals` gives it another value than `closure`, which may be null.
Ref ClosureWith(PyCodeObject* code, PyObject* closure, PyObject* locals) {
  const Ref names = Ref::Steal(PyCode_GetFreevars(code));
  if (!names) return {};
  std::vector<Ref> cells;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(names.get()); ++i) {
    PyObject* given = PyDict_GetItem(locals, PyTuple_GET_ITEM(names.get(), i));
    PyObject* cell = closure != nullptr ? PyTuple_GET_ITEM(closure, i) : nullptr;
    const bool stays = cell != nullptr && (given == nullptr || given == PyCell_GET(cell));
    cells.push_back(stays ? Ref::Borrow(cell) : Ref::Steal(PyCell_New(given)));
  }
  return bridge::NewTuple(std::span<const Ref>(cells));
}

bool HaveSameItems(PyObject* a, PyObject* b) {
  return std::ranges::equal(std::span(PySequence_Fast_ITEMS(a), Py_SIZE(a)),
                            std::span(PySequence_Fast_ITEMS(b), Py_SIZE(b)));
}

// The function whose frame would have `locals`. None if its globals are gone.
Ref FunctionFor(const EntryView& view, PyObject* locals) {
  Ref function = FunctionOf(view);
  const Ref globals = GlobalsOf(*view.entry);
  if (!globals) return Ref::Borrow(Py_None);
  PyObject* old_closure = function ? PyFunction_GetClosure(function.get()) : nullptr;
  const Ref closure = ClosureWith(CodeOf(view), old_closure, locals);
  if (!closure) return {};
  if (function && (old_closure == nullptr || HaveSameItems(old_closure, closure.get()))) return function;
  return bridge::Call(bridge::AsObject(&PyFunction_Type),
                      {view.code.get(), globals.get(), Py_None, Py_None, closure.get()});
}

// Null where `locals` has no such name. Past its start, a frame holds a cell in place of a variable that is captured.
std::optional<std::vector<Ref>> ValuesFor(const EntryView& view, PyObject* locals) {
  const CodeState* state = CodeState::Of(CodeOf(view));
  const Ref cell_names = state != nullptr ? Ref::Steal(PyCode_GetCellvars(CodeOf(view))) : Ref::Steal(PyErr_NoMemory());
  if (!cell_names) return std::nullopt;
  std::vector<Ref> values;
  for (const std::string& text : ValueNames(*state, *view.site)) {
    const Ref name = bridge::NewString(text);
    if (!name) return std::nullopt;
    Ref& value = values.emplace_back(Ref::Borrow(PyDict_GetItem(locals, name.get())));
    if (!view.site->point || PySequence_Contains(cell_names.get(), name.get()) <= 0) continue;
    if (!value || !PyCell_Check(value.get())) value = Ref::Steal(PyCell_New(value.get()));
    if (!value) return std::nullopt;
  }
  return values;
}

}  // namespace

Ref FunctionOf(const EntryView& view) {
  PyObject* function = view.entry->function ? bridge::Referent(view.entry->function.get()) : Py_None;
  const bool runs_code = PyFunction_Check(function) && PyFunction_GetCode(function) == view.code.get();
  return runs_code ? Ref::Borrow(function) : Ref();
}

std::optional<bool> PassesGuards(const EntryView& view, PyObject* locals) {
  const bridge::FrameHookScope unhooked(nullptr);
  const Ref function = FunctionFor(view, locals);
  const std::optional<std::vector<Ref>> values = function ? ValuesFor(view, locals) : std::nullopt;
  if (!values) return std::nullopt;
  std::vector<PyObject*> borrowed;
  std::ranges::transform(*values, std::back_inserter(borrowed), &Ref::get);
  guards::GuardProgram& program = view.entry->guards;
  std::vector<PyObject*> gathered(program.gathered_count());
  // The guards of a function that is gone fail on its type, which is checked before anything in it.
  const bool passes = program.Evaluate({function.get(), borrowed.data()}, gathered.data());
  for (PyObject* value : gathered) Py_XDECREF(value);
  return passes;
}

}  // namespace dynamo::runtime
