// `cdynamo._C.entries`: what is kept for a code object.
#include <Python.h>

#include <array>

#include "bridge/python/frame_hook.h"
#include "runtime/capture/entry_view.h"
#include "runtime/compile_lock.h"
#include "runtime/entry_runner.h"
#include "runtime/generated_code.h"
#include "runtime/python/binding.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// Null with an exception set.
CodeState* StateOf(PyObject* code) {
  if (!PyCode_Check(code)) {
    PyErr_Format(PyExc_TypeError, "expected a code object, not %s", Py_TYPE(code)->tp_name);
    return nullptr;
  }
  if (!Initialize()) return nullptr;
  CodeState* state = CodeState::Of(reinterpret_cast<PyCodeObject*>(code));
  if (state == nullptr) PyErr_NoMemory();
  return state;
}

PyObject* ListEntries(PyObject* /*module*/, PyObject* code) {
  CodeState* state = StateOf(code);
  if (state == nullptr) return nullptr;
  std::vector<Ref> views;
  for (const std::shared_ptr<CacheEntry>& entry : std::vector(state->start().entries)) {
    if (entry->eager) continue;
    views.push_back(Box(std::make_shared<EntryView>(EntryView{Ref::Borrow(code), &state->start(), entry})));
  }
  return bridge::NewTuple(views).release();
}

PyObject* DescribeEntry(PyObject* /*module*/, PyObject* handle) {
  const std::shared_ptr<EntryView> view = Unbox<EntryView>(handle);
  CodeState* state = view != nullptr ? StateOf(view->code.get()) : nullptr;
  const Ref code = state != nullptr ? CodeOfEntry(*state, *view->site, view->entry) : Ref();
  if (!code) return nullptr;
  const CacheEntry& entry = *view->entry;
  return Py_BuildValue("(OOiisO)", view->code.get(), code.get(), entry.id.frame_id, entry.id.frame_compile_id,
                       RegionName(entry.id).c_str(), entry.guarded_code ? entry.guarded_code.get() : Py_None);
}

PyObject* DescribeState(PyObject* /*module*/, PyObject* code) {
  CodeState* state = StateOf(code);
  if (state != nullptr && !state->frame_state) state->frame_state = Ref::Steal(PyDict_New());
  if (state == nullptr || !state->frame_state) return nullptr;
  const std::optional<callbacks::CompileId>& id = state->start().last_id;
  const Ref frame_id = id ? bridge::NewInt(id->frame_id) : Ref::Borrow(Py_None);
  const bool skipped = state->skip_reason != nullptr || state->skipped_by_callback;
  return bridge::NewTuple({frame_id.get(), state->frame_state.get(), skipped ? Py_True : Py_False}).release();
}

PyObject* Mutated(PyObject* /*module*/, PyObject* code) {
  const CodeState* state = StateOf(code);
  if (state == nullptr) return nullptr;
  return state->mutated ? NewStringTuple(*state->mutated).release() : Py_NewRef(Py_None);
}

PyObject* ResetCode(PyObject* /*module*/, PyObject* code) {
  CodeState* state = StateOf(code);
  if (state == nullptr) return nullptr;
  const bridge::FrameHookScope unhooked(nullptr);
  const CompileLock lock;
  state->Reset();
  Py_RETURN_NONE;
}

}  // namespace

bool AddEntries(PyObject* module) {
  static std::array<PyMethodDef, 6> functions = {{
      {"of", ListEntries, METH_O, nullptr},
      {"describe", DescribeEntry, METH_O, nullptr},
      {"state", DescribeState, METH_O, nullptr},
      {"mutated", Mutated, METH_O, nullptr},
      {"reset", ResetCode, METH_O, nullptr},
  }};
  return static_cast<bool>(AddSubmodule(module, "entries", functions.data()));
}

}  // namespace dynamo::runtime
