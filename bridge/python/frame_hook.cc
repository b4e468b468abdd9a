#include "bridge/python/frame_hook.h"

#include <internal/pycore_frame.h>

#include <algorithm>
#include <array>
#include <vector>

namespace dynamo::bridge {
namespace {

thread_local FrameHandler* current_handler = nullptr;
int threads_with_handler = 0;                        // Protected by the GIL.
_PyFrameEvalFunction displaced_evaluator = nullptr;  // Someone else's hook, such as a debugger's.

PyObject* OwnerOf(const FrameHandler* handler) { return handler != nullptr ? handler->owner : nullptr; }

PyObject* EvaluateFrame(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  FrameHandler* handler = current_handler;
  const int kind = frame->f_code->co_flags & (CO_OPTIMIZED | CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
  const bool resumes = kind == (CO_OPTIMIZED | CO_GENERATOR) && frame->owner == FRAME_OWNED_BY_GENERATOR;
  if (handler == nullptr || throwing != 0 || (kind != CO_OPTIMIZED && !resumes)) {
    return _PyEval_EvalFrameDefault(thread, frame, throwing);
  }
  PyObject* owner = Py_XNewRef(handler->owner);  // The frame may replace the handler.
  PyObject* result =
      resumes ? handler->Resume(ResumingFrame(thread, frame)) : handler->Evaluate(PendingFrame(thread, frame));
  Py_XDECREF(owner);
  return result;
}

void Install(FrameHandler* handler) {
  FrameHandler* const previous = current_handler;
  current_handler = handler;
  threads_with_handler += static_cast<int>(handler != nullptr) - static_cast<int>(previous != nullptr);
  if (handler == nullptr && (previous == nullptr || threads_with_handler > 0)) return;

  // PyTorch's compiler sets and clears the same hook, so look at what is there instead of remembering it.
  PyInterpreterState* interpreter = PyInterpreterState_Get();
  const _PyFrameEvalFunction installed = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  if (handler != nullptr && installed != EvaluateFrame) {
    if (threads_with_handler == 1 && previous == nullptr) displaced_evaluator = installed;
    _PyInterpreterState_SetEvalFrameFunc(interpreter, EvaluateFrame);
  } else if (handler == nullptr && installed == EvaluateFrame) {
    _PyInterpreterState_SetEvalFrameFunc(interpreter, displaced_evaluator);
  }
}

// The thread holds a reference to the owner of its handler. This takes one over, and drops the previous one.
void ReplaceHandler(FrameHandler* handler) {
  PyObject* const previous_owner = OwnerOf(current_handler);
  Install(handler);
  Py_XDECREF(previous_owner);
}

// Leaves an object in the thread's dict that removes the handler when the thread ends.
void RemoveHandlerAtThreadExit() {
  constexpr const char* kKey = "cdynamo.frame_handler";
  PyObject* dict = PyThreadState_GetDict();
  if (dict == nullptr || PyDict_GetItemString(dict, kKey) != nullptr) return;
  PyObject* sentinel = PyCapsule_New(static_cast<void*>(&current_handler), nullptr, [](PyObject* self) {
    const bool on_own_thread = PyCapsule_GetPointer(self, nullptr) == static_cast<void*>(&current_handler);
    if (on_own_thread) ReplaceHandler(nullptr);
  });
  if (sentinel == nullptr || PyDict_SetItemString(dict, kKey, sentinel) < 0) PyErr_Clear();
  Py_XDECREF(sentinel);
}

// Gives a frame's memory back to the thread's stack of frames, which is a list of chunks.
void PopFrameMemory(PyThreadState* thread, _PyInterpreterFrame* frame) {
  auto** const base = reinterpret_cast<PyObject**>(frame);
  _PyStackChunk* const chunk = thread->datastack_chunk;
  if (base != &chunk->data[0]) {
    thread->datastack_top = base;
    return;
  }
  _PyStackChunk* const below = chunk->previous;
  thread->datastack_chunk = below;
  thread->datastack_top = &below->data[below->top];
  thread->datastack_limit = reinterpret_cast<PyObject**>(reinterpret_cast<char*>(below) + below->size);
  PyObjectArenaAllocator allocator;
  PyObject_GetArenaAllocator(&allocator);
  allocator.free(allocator.ctx, chunk, chunk->size);
}

}  // namespace

int ParameterCount(const PyCodeObject& code) {
  return code.co_argcount + code.co_kwonlyargcount + static_cast<int>((code.co_flags & CO_VARARGS) != 0) +
         static_cast<int>((code.co_flags & CO_VARKEYWORDS) != 0);
}

PyObject* PendingFrame::function() const { return frame_->f_funcobj; }

PyCodeObject* PendingFrame::code() const { return frame_->f_code; }

std::span<PyObject* const> PendingFrame::arguments() const {
  return {&frame_->localsplus[0], static_cast<size_t>(ParameterCount(*frame_->f_code))};
}

PyObject* PendingFrame::Run() { return _PyEval_EvalFrameDefault(thread_, frame_, 0); }

void PendingFrame::Discard() {
  // The evaluator owns the frame. One that never started has no frame object, so nothing else can refer to it.
  for (int i = 0; i < frame_->stacktop; ++i) Py_XDECREF(frame_->localsplus[i]);
  Py_XDECREF(frame_->f_locals);
  Py_DECREF(frame_->f_funcobj);
  Py_DECREF(frame_->f_code);
  PopFrameMemory(thread_, frame_);
}

PyObject* ResumingFrame::function() const { return frame_->f_funcobj; }

PyCodeObject* ResumingFrame::code() const { return frame_->f_code; }

int ResumingFrame::offset() const { return _PyInterpreterFrame_LASTI(frame_) * static_cast<int>(sizeof(_Py_CODEUNIT)); }

std::span<PyObject* const> ResumingFrame::values() const {
  return {&frame_->localsplus[0], static_cast<size_t>(frame_->stacktop)};
}

void ResumingFrame::MoveTo(int start, std::span<PyObject* const> values) {
  // The old values die last, since a finalizer may look at the generator.
  const std::vector<PyObject*> old(this->values().begin(), this->values().end());
  for (size_t i = 0; i < values.size(); ++i) frame_->localsplus[i] = Py_XNewRef(values[i]);
  frame_->stacktop = static_cast<int>(values.size());
  frame_->prev_instr = _PyCode_CODE(frame_->f_code) + start / static_cast<int>(sizeof(_Py_CODEUNIT)) - 1;
  for (PyObject* value : old) Py_XDECREF(value);
}

PyObject* ResumingFrame::Run() { return _PyEval_EvalFrameDefault(thread_, frame_, 0); }

PyObject* ResumingFrame::Throw() { return _PyEval_EvalFrameDefault(thread_, frame_, 1); }

FrameHookScope::FrameHookScope(FrameHandler* handler) : previous_(current_handler) {
  Py_XINCREF(OwnerOf(handler));
  Install(handler);
}

FrameHookScope::~FrameHookScope() { ReplaceHandler(previous_); }

FrameHandler* CurrentFrameHandler() { return current_handler; }

void SetFrameHandler(FrameHandler* handler) {
  if (handler != nullptr) RemoveHandlerAtThreadExit();
  Py_XINCREF(OwnerOf(handler));
  ReplaceHandler(handler);
}

PyObject* RunningFunction() {
  const _PyInterpreterFrame* frame = _PyThreadState_GetFrame(PyThreadState_Get());
  return frame != nullptr ? frame->f_funcobj : nullptr;
}

bool IsWatchingLines() {
  if (PyThreadState_Get()->c_tracefunc != nullptr) return true;

  static PyObject* const get_tool = PyObject_GetAttrString(PySys_GetObject("monitoring"), "get_tool");
  return std::ranges::any_of(std::array{Py_False, Py_True}, [](PyObject* tool) {  // The debugger's id, and coverage's.
    PyObject* name = PyObject_CallOneArg(get_tool, tool);
    Py_XDECREF(name);
    return name != Py_None;
  });
}

CodeSlot::CodeSlot(void (*destroy)(void*)) : index_(PyUnstable_Eval_RequestCodeExtraIndex(destroy)) {}

void* CodeSlot::Get(PyCodeObject* code) const {
  void* value = nullptr;
  if (index_ >= 0) PyUnstable_Code_GetExtra(reinterpret_cast<PyObject*>(code), index_, &value);
  return value;
}

bool CodeSlot::Set(PyCodeObject* code, void* value) const {
  return PyUnstable_Code_SetExtra(reinterpret_cast<PyObject*>(code), index_, value) == 0;
}

}  // namespace dynamo::bridge
