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

PyObject* EvaluateFrame(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  FrameHandler* handler = current_handler;
  if (handler != nullptr && throwing == 0) {
    const int kind = frame->f_code->co_flags & (CO_OPTIMIZED | CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
    if (kind == CO_OPTIMIZED) return handler->Evaluate(PendingFrame(thread, frame));
    if (kind == (CO_OPTIMIZED | CO_GENERATOR) && frame->owner == FRAME_OWNED_BY_GENERATOR) {
      return handler->Resume(ResumingFrame(thread, frame));
    }
  }
  return _PyEval_EvalFrameDefault(thread, frame, throwing);
}

void SetHandler(FrameHandler* handler) {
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

PyObject* PendingFrame::function() const { return frame_->f_funcobj; }

PyCodeObject* PendingFrame::code() const { return frame_->f_code; }

std::span<PyObject* const> PendingFrame::arguments() const {
  const PyCodeObject& code = *frame_->f_code;
  const int count = code.co_argcount + code.co_kwonlyargcount + static_cast<int>((code.co_flags & CO_VARARGS) != 0) +
                    static_cast<int>((code.co_flags & CO_VARKEYWORDS) != 0);
  return {&frame_->localsplus[0], static_cast<size_t>(count)};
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

FrameHookScope::FrameHookScope(FrameHandler* handler) : previous_(current_handler) { SetHandler(handler); }

FrameHookScope::~FrameHookScope() { SetHandler(previous_); }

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
