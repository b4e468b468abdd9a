// Routing ATen ops to C++ code, and keeping a recorded call from being seen by anything else.
#pragma once

#include <Python.h>

#include <functional>
#include <optional>
#include <string>

#include "bridge/python/ref.h"
#include "bridge/torch/python_api.h"

namespace dynamo::tracer {

// Something that can sit on PyTorch's stack of dispatch modes. Everything here needs the GIL.
class DispatchHandler {
 public:
  // Gets an OpOverload, a tuple and a dict or null. Returns the op's result, or null with the Python error set.
  using Callback = std::function<bridge::Ref(PyObject* overload, PyObject* args, PyObject* kwargs)>;

  explicit DispatchHandler(Callback callback);
  ~DispatchHandler();
  DispatchHandler(const DispatchHandler&) = delete;
  DispatchHandler& operator=(const DispatchHandler&) = delete;

  // Runs `body` with this handler receiving the thread's ops. The handler is off while its callback runs. Returns what
  // `body` does, or null with the Python error set if the handler cannot be installed.
  bridge::Ref Intercept(const std::function<bridge::Ref()>& body) const;

 private:
  Callback callback_;
  bridge::Ref mode_;
};

// While it lives, calls on this thread leave no trace in PyTorch or Python: saved-tensor hooks do not fire, autocast
// caches no weights, and warnings are kept from the user without being marked as shown.
//
// It also swaps inference mode for no-grad mode. Ops then pass through autograd's dispatch key, where composite ones
// expand, and those that arrive are the same as under no-grad.
class QuietScope {
 public:
  explicit QuietScope(bool in_inference_mode);
  ~QuietScope();
  QuietScope(const QuietScope&) = delete;
  QuietScope& operator=(const QuietScope&) = delete;

  // The text of the first warning so far, if there was one.
  const std::optional<std::string>& warning() const { return warning_; }

 private:
  std::optional<std::string> warning_;
  std::optional<bridge::ScopedGuard> no_inference_;
  bridge::Ref filters_;
  bridge::Ref filter_;
  // The settings to put back.
  bridge::Ref hooks_were_deferred_;
  bridge::Ref autocast_was_caching_;
  bridge::Ref was_warning_always_;
};

}  // namespace dynamo::tracer
