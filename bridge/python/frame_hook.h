// Sees Python calls just before their frames start (PEP 523). Everything here needs the GIL.
#pragma once

#include <span>
#include <vector>

#include "bridge/python/ref.h"

struct _PyInterpreterFrame;  // NOLINT(bugprone-reserved-identifier)

namespace dynamo::bridge {

// `*args` and `**kwargs` count as one each.
int ParameterCount(const PyCodeObject& code);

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
  mutable std::vector<PyObject*> arguments_;  // Where the frame does not hold plain pointers.
};

// The frame of a generator that is about to resume, with the value sent to it on top of its stack. Exactly one of Run()
// and Throw() must be called.
class ResumingFrame {
 public:
  ResumingFrame(PyThreadState* thread, _PyInterpreterFrame* frame) : thread_(thread), frame_(frame) {}

  PyObject* function() const;
  PyCodeObject* code() const;
  // The byte offset of the instruction at which it was suspended.
  int offset() const;
  // Its slots and then its stack. Some may be null.
  std::span<PyObject* const> values() const;

  // Gives it other values, which are borrowed, and makes it go on from the byte offset `start`. `lastis` are the
  // positions of those that are the offset which a handler received.
  void MoveTo(int start, std::span<PyObject* const> values, std::span<const int> lastis = {});

  // Let CPython run it until it yields or ends. Throw() first raises the pending exception in it.
  PyObject* Run();
  PyObject* Throw();

 private:
  PyThreadState* thread_;
  _PyInterpreterFrame* frame_;
  mutable std::vector<PyObject*> values_;
  mutable std::vector<Ref> lastis_;  // Those that the frame does not hold as objects.
};

class FrameHandler {
 public:
  virtual ~FrameHandler() = default;
  // Returns the call's result as a new reference, or null with an exception set.
  virtual PyObject* Evaluate(PendingFrame frame) = 0;
  virtual PyObject* Resume(ResumingFrame frame) { return frame.Run(); }

  // The Python object that keeps the handler alive, or null if none does. It is held while the handler is in use.
  PyObject* owner = nullptr;
};

// Sends the calling thread's function and generator frames to `handler` while it lives; null sends them to CPython.
// Coroutines and the bodies of modules and classes always go to CPython. Scopes nest. The interpreter has a hook only
// while some thread has a handler, because any hook slows all Python calls and makes them use the C stack.
class FrameHookScope {
 public:
  explicit FrameHookScope(FrameHandler* handler);
  ~FrameHookScope();
  FrameHookScope(const FrameHookScope&) = delete;
  FrameHookScope& operator=(const FrameHookScope&) = delete;

 private:
  FrameHandler* previous_;
};

// The calling thread's handler, or null.
FrameHandler* CurrentFrameHandler();
// Changes it until the innermost FrameHookScope ends, or else until the thread does. `handler` must have an owner.
void SetFrameHandler(FrameHandler* handler);

// The function of the innermost running Python frame, or null.
PyObject* RunningFunction();

// Whether a debugger or a coverage tool is at work, through `sys.settrace` or through `sys.monitoring`.
bool IsWatchingLines();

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
