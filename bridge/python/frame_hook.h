// Sees Python calls just before their frames start (PEP 523). Everything here needs the GIL.
#pragma once

#include <Python.h>

#include <span>

struct _PyInterpreterFrame;  // NOLINT(bugprone-reserved-identifier)

namespace dynamo::bridge {

// A call whose arguments are bound and whose first instruction has not run. Exactly one of Run() and Discard() must
// be called, after which the frame is gone.
class PendingFrame {
 public:
  PendingFrame(PyThreadState* thread, _PyInterpreterFrame* frame) : thread_(thread), frame_(frame) {}

  PyObject* function() const;
  PyCodeObject* code() const;
  // One per parameter, in the order of `co_varnames`.
  std::span<PyObject* const> arguments() const;

  // Lets CPython run the frame, and returns its result.
  PyObject* Run();
  // Drops the frame and its arguments, for a caller that has computed the result in another way.
  void Discard();

 private:
  PyThreadState* thread_;
  _PyInterpreterFrame* frame_;
};

class FrameHandler {
 public:
  virtual ~FrameHandler() = default;
  // Returns the call's result as a new reference, or null with an exception set.
  virtual PyObject* Evaluate(PendingFrame frame) = 0;
};

// Sends the calling thread's new function frames to `handler` while it lives; null sends them to CPython. Generators
// and the bodies of modules and classes always go to CPython. Scopes nest. The interpreter has a hook only while some
// thread has a handler, because any hook slows all Python calls and makes them use the C stack.
class FrameHookScope {
 public:
  explicit FrameHookScope(FrameHandler* handler);
  ~FrameHookScope();
  FrameHookScope(const FrameHookScope&) = delete;
  FrameHookScope& operator=(const FrameHookScope&) = delete;

 private:
  FrameHandler* previous_;
};

// One pointer of ours on each code object, freed with it. Create a slot once and keep it forever.
class CodeSlot {
 public:
  explicit CodeSlot(void (*destroy)(void*));

  void* Get(PyCodeObject* code) const;
  // Destroys the previous value. Returns false, with an exception set, if there is no room.
  bool Set(PyCodeObject* code, void* value) const;

 private:
  Py_ssize_t index_;
};

}  // namespace dynamo::bridge
