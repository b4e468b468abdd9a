// The fields of CPython's frames, which each version lays out in its own way. Only frame_hook.cc includes this.
#pragma once

#include <cstdint>
#include <span>

#include "bridge/python/ref.h"

#define Py_BUILD_CORE
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#else
#include <internal/pycore_frame.h>
#endif
#undef Py_BUILD_CORE

#if PY_MINOR_VERSION >= 13
extern "C" void _PyEval_FrameClearAndPop(PyThreadState*, _PyInterpreterFrame*);
#endif

namespace dynamo::bridge::internal {

#if PY_MINOR_VERSION >= 14
// A value is a pointer with two tag bits: 1 if it holds no count of references, and 3 if it is a lasti instead.
using FrameValue = _PyStackRef;
inline constexpr uintptr_t kUncounted = 1;
inline constexpr uintptr_t kLasti = 3;

inline bool IsLasti(FrameValue value) { return (value.bits & kLasti) == kLasti; }
inline PyObject* Borrowed(FrameValue value) { return reinterpret_cast<PyObject*>(value.bits & ~kUncounted); }
inline Ref ToObject(FrameValue value) {
  return IsLasti(value) ? NewInt(static_cast<intptr_t>(value.bits) >> 2) : Ref::Borrow(Borrowed(value));
}
inline FrameValue NewValue(PyObject* object, bool is_lasti) {
  if (is_lasti) return {static_cast<uintptr_t>(PyLong_AsLong(object)) << 2 | kLasti};
  if (object == nullptr || _Py_IsImmortal(object)) return {reinterpret_cast<uintptr_t>(object) | kUncounted};
  return {reinterpret_cast<uintptr_t>(Py_NewRef(object))};
}
inline void Release(FrameValue value) {
  if ((value.bits & kUncounted) == 0) Py_DECREF(Borrowed(value));
}
inline std::span<FrameValue> ValuesOf(_PyInterpreterFrame* frame) {
  return {&frame->localsplus[0], frame->stackpointer};
}
inline void SetValueCount(_PyInterpreterFrame* frame, size_t count) { frame->stackpointer = frame->localsplus + count; }
#else
using FrameValue = PyObject*;

inline PyObject* Borrowed(FrameValue value) { return value; }
inline Ref ToObject(FrameValue value) { return Ref::Borrow(value); }
inline FrameValue NewValue(PyObject* object, bool /*is_lasti*/) { return Py_XNewRef(object); }
inline void Release(FrameValue value) { Py_XDECREF(value); }
inline std::span<FrameValue> ValuesOf(_PyInterpreterFrame* frame) {
  return {&frame->localsplus[0], static_cast<size_t>(frame->stacktop)};
}
inline void SetValueCount(_PyInterpreterFrame* frame, size_t count) { frame->stacktop = static_cast<int>(count); }
#endif

inline PyObject* FunctionOf(const _PyInterpreterFrame* frame) {
#if PY_MINOR_VERSION == 11
  return reinterpret_cast<PyObject*>(frame->f_func);
#else
  return Borrowed(frame->f_funcobj);
#endif
}

#if PY_MINOR_VERSION >= 13
inline PyCodeObject* CodeOf(const _PyInterpreterFrame* frame) {
  return reinterpret_cast<PyCodeObject*>(Borrowed(frame->f_executable));
}
// Of a frame that is not running.
inline _Py_CODEUNIT* NextUnit(const _PyInterpreterFrame* frame) { return frame->instr_ptr; }
inline void SetNextUnit(_PyInterpreterFrame* frame, _Py_CODEUNIT* unit) { frame->instr_ptr = unit; }
inline _PyInterpreterFrame* CurrentFrame(const PyThreadState* thread) { return thread->current_frame; }
#else
inline PyCodeObject* CodeOf(const _PyInterpreterFrame* frame) { return frame->f_code; }
// Of a frame that is not running.
inline _Py_CODEUNIT* NextUnit(const _PyInterpreterFrame* frame) { return frame->prev_instr + 1; }
inline void SetNextUnit(_PyInterpreterFrame* frame, _Py_CODEUNIT* unit) { frame->prev_instr = unit - 1; }
inline _PyInterpreterFrame* CurrentFrame(const PyThreadState* thread) { return thread->cframe->current_frame; }
#endif

inline _Py_CODEUNIT* FirstUnit(const _PyInterpreterFrame* frame) {
  return reinterpret_cast<_Py_CODEUNIT*>(CodeOf(frame)->co_code_adaptive);
}

// Does with a frame that never started what the evaluator does with one that has ended. It has no frame object, so
// nothing else can refer to it.
inline void DiscardFrame([[maybe_unused]] PyThreadState* thread, _PyInterpreterFrame* frame) {
#if PY_MINOR_VERSION >= 13
  _PyEval_FrameClearAndPop(thread, frame);
#elif PY_MINOR_VERSION == 11
  for (PyObject*& value : ValuesOf(frame)) Py_CLEAR(value);  // The caller does the rest.
#else
  for (PyObject* value : ValuesOf(frame)) Py_XDECREF(value);
  Py_XDECREF(frame->f_locals);
  Py_DECREF(frame->f_funcobj);
  Py_DECREF(frame->f_code);

  // The thread's stack of frames is a list of chunks.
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
#endif
}

}  // namespace dynamo::bridge::internal
