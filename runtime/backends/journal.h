// Lets a run that has called custom ops still give way to eager, although those may have any effect.
//
// The run notes what each custom op returned or raised. If it fails, the frame is run eagerly from its start, and those
// calls get the noted outcomes instead of being made again. So no op runs twice, and an exception meets the effects and
// the handlers that it does in eager. Everything here is per thread and needs the GIL.
#pragma once

#include <Python.h>

#include <deque>
#include <optional>
#include <vector>

#include "bridge/python/ref.h"
#include "bridge/torch/random_state.h"
#include "tracer/recording/operator.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// While it lives, calls from Python of the ops that it was given go to the thread's rerun or journal, if there is one.
class Diversion {
 public:
  Diversion() = default;
  ~Diversion();
  Diversion(const Diversion&) = delete;
  Diversion& operator=(const Diversion&) = delete;

  void Add(const tracer::Operator& op);

 private:
  std::vector<bridge::Ref> owners_;  // Overloads and packets.
};

// Collects the thread's custom calls while it is the newest journal alive.
class Journal {
 public:
  struct Entry {
    const tracer::Operator* op = nullptr;
    bridge::Ref outcome;
    bool raised = false;
    bridge::RandomState random_state;  // As the op left it.
  };

  // With `copies`, it keeps copies of the results instead of the tensors themselves.
  explicit Journal(bool copies);
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  // Makes a call of a custom op, and notes its outcome if a journal is open.
  static bridge::Ref Call(const tracer::Operator& op, PyObject* args, PyObject* kwargs);

  // Also notes the calls of `op` that other code makes, such as a backend's, which may reuse the results' memory.
  void Watch(const tracer::Operator& op);

  // Leaves the entries for the thread's next EagerRerun.
  void HandOver();

 private:
  bool copies_;
  Journal* outer_;
  std::deque<Entry> entries_;
  Diversion diversion_;
};

// While it lives, the thread's calls of the custom ops of `recording`, and any others that a graph makes, are made by
// `tap(overload, function, args, kwargs)`.
class CustomCallTap {
 public:
  CustomCallTap(PyObject* tap, const tracer::Recording& recording);
  ~CustomCallTap();
  CustomCallTap(const CustomCallTap&) = delete;
  CustomCallTap& operator=(const CustomCallTap&) = delete;

 private:
  PyObject* outer_;
  Diversion diversion_;
};

// While it lives, calls of custom ops on this thread are answered from the journal that was handed over, if one was.
class EagerRerun {
 public:
  EagerRerun();
  ~EagerRerun();
  EagerRerun(const EagerRerun&) = delete;
  EagerRerun& operator=(const EagerRerun&) = delete;

  // The next entry, if it is for this overload or packet.
  std::optional<Journal::Entry> Take(PyObject* called);

 private:
  std::deque<Journal::Entry> entries_;
  Diversion diversion_;
  EagerRerun* outer_;
};

}  // namespace dynamo::runtime
