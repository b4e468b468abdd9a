#include "bridge/python/frame_hook.h"

#include <algorithm>
#include <array>
#include <vector>

#include "bridge/python/interpreter_frame.h"

namespace dynamo::bridge {
namespace {

thread_local FrameHandler* current_handler = nullptr;
int threads_with_handler = 0;                        // Protected by the GIL.
_PyFrameEvalFunction displaced_evaluator = nullptr;  // Someone else's hook, such as a debugger's.

PyObject* OwnerOf(const FrameHandler* handler) { return handler != nullptr ? handler->owner : nullptr; }

PyObject* EvaluateFrame(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  FrameHandler* handler = current_handler;
  const int kind =
      internal::CodeOf(frame)->co_flags & (CO_OPTIMIZED | CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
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

}  // namespace

int ParameterCount(const PyCodeObject& code) {
  return code.co_argcount + code.co_kwonlyargcount + static_cast<int>((code.co_flags & CO_VARARGS) != 0) +
         static_cast<int>((code.co_flags & CO_VARKEYWORDS) != 0);
}

PyObject* PendingFrame::function() const { return internal::FunctionOf(frame_); }

PyCodeObject* PendingFrame::code() const { return internal::CodeOf(frame_); }

std::span<PyObject* const> PendingFrame::arguments() const {
  const std::span values = internal::ValuesOf(frame_).first(ParameterCount(*code()));
#if PY_MINOR_VERSION >= 14
  arguments_.resize(values.size());
  std::ranges::transform(values, arguments_.begin(), internal::Borrowed);
  return arguments_;
#else
  return values;
#endif
}

PyObject* PendingFrame::Run() { return _PyEval_EvalFrameDefault(thread_, frame_, 0); }

void PendingFrame::Discard() { internal::DiscardFrame(thread_, frame_); }

PyObject* ResumingFrame::function() const { return internal::FunctionOf(frame_); }

PyCodeObject* ResumingFrame::code() const { return internal::CodeOf(frame_); }

int ResumingFrame::offset() const {
  return static_cast<int>((internal::NextUnit(frame_) - 1 - internal::FirstUnit(frame_)) * sizeof(_Py_CODEUNIT));
}

std::span<PyObject* const> ResumingFrame::values() const {
  values_.clear();
  for (const auto& value : internal::ValuesOf(frame_)) {
    Ref object = internal::ToObject(value);
    values_.push_back(object.get());
    if (object && Py_REFCNT(object.get()) == 1) lastis_.push_back(std::move(object));
  }
  return values_;
}

void ResumingFrame::MoveTo(int start, std::span<PyObject* const> values, std::span<const int> lastis) {
  // The old values die last, since a finalizer may look at the generator.
  const std::vector old(internal::ValuesOf(frame_).begin(), internal::ValuesOf(frame_).end());
  internal::SetValueCount(frame_, values.size());
  for (int i = 0; i < std::ssize(values); ++i) {
    internal::ValuesOf(frame_)[i] = internal::NewValue(values[i], std::ranges::count(lastis, i) > 0);
  }
  internal::SetNextUnit(frame_, internal::FirstUnit(frame_) + start / static_cast<int>(sizeof(_Py_CODEUNIT)));
  std::ranges::for_each(old, internal::Release);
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
  const _PyInterpreterFrame* frame = internal::CurrentFrame(PyThreadState_Get());
  while (frame != nullptr && frame->owner > FRAME_OWNED_BY_FRAME_OBJECT) frame = frame->previous;
  return frame != nullptr ? internal::FunctionOf(frame) : nullptr;
}

bool IsWatchingLines() {
  if (PyThreadState_Get()->c_tracefunc != nullptr) return true;
  if (kPythonMinor == 11) return false;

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
