#include "runtime/cached_call.h"

#include <algorithm>

#include "bridge/python/frame_hook.h"
#include "runtime/backends/journal.h"
#include "runtime/entry_runner.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// Takes the arguments of one function's frame, and lets any other frame run, such as a finalizer's.
class ArgumentCatcher final : public bridge::FrameHandler {
 public:
  explicit ArgumentCatcher(PyObject* function) : function_(function) {}

  PyObject* Evaluate(bridge::PendingFrame frame) override {
    if (frame.function() != function_) return frame.Run();
    std::ranges::transform(frame.arguments(), std::back_inserter(values), Ref::Borrow);
    frame.Discard();
    Py_RETURN_NONE;
  }

  std::vector<Ref> values;

 private:
  PyObject* function_;
};

const PyCodeObject& CodeOf(PyObject* function) {
  return *reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
}

}  // namespace

std::optional<std::vector<Ref>> BindCall(PyObject* function, PyObject* args, PyObject* kwargs) {
  constexpr int kKinds = CO_OPTIMIZED | CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;
  if (!PyFunction_Check(function) || (CodeOf(function).co_flags & kKinds) != CO_OPTIMIZED) {
    PyErr_Format(PyExc_TypeError, "%R is not a plain Python function", function);
    return std::nullopt;
  }
  ArgumentCatcher catcher(function);
  const bridge::FrameHookScope hooked(&catcher);
  if (!Ref::Steal(PyObject_Call(function, args, kwargs))) return std::nullopt;
  return std::move(catcher.values);
}

Ref CallWithValues(PyObject* function, const PyCodeObject& signature, std::span<PyObject* const> values) {
  const int named = signature.co_argcount + signature.co_kwonlyargcount;
  std::vector<PyObject*> positional(values.begin(), values.begin() + signature.co_argcount);
  const Ref rest =
      (signature.co_flags & CO_VARARGS) != 0 ? Ref::Steal(PySequence_Tuple(values[named])) : Ref::Steal(PyTuple_New(0));
  const Ref keywords = rest ? Ref::Steal(PyDict_New()) : Ref();
  if (!keywords) return {};
  positional.insert(positional.end(), PySequence_Fast_ITEMS(rest.get()),
                    PySequence_Fast_ITEMS(rest.get()) + Py_SIZE(rest.get()));
  for (int i = signature.co_argcount; i < named; ++i) {
    if (PyDict_SetItem(keywords.get(), PyTuple_GET_ITEM(signature.co_localsplusnames, i), values[i]) < 0) return {};
  }
  if ((signature.co_flags & CO_VARKEYWORDS) != 0 && PyDict_Update(keywords.get(), values.back()) < 0) return {};
  return Ref::Steal(PyObject_VectorcallDict(function, positional.data(), positional.size(), keywords.get()));
}

Ref RunReturningEntry(CacheEntry& entry, PyObject* function, std::span<PyObject* const> values) {
  const bridge::FrameHookScope unhooked(nullptr);
  OwnedValues gathered;
  if (!Accepts(entry, function, values, gathered)) {
    PyErr_Format(PyExc_RuntimeError, "%s was compiled for other inputs: %s", DescribeCode(CodeOf(function)).c_str(),
                 entry.guards.ExplainFailure({function, values.data()}).c_str());
    return {};
  }
  ProfiledRegion region;
  if (!region.Begin(entry)) return {};
  Progress progress = RunEntry(entry, gathered.values());
  if (!region.End()) return {};
  if (!progress.eager()) return std::move(progress.value);
  const EagerRerun rerun;
  return CallWithValues(function, CodeOf(function), values);
}

}  // namespace dynamo::runtime
