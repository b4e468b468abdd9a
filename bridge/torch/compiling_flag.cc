#include "bridge/torch/compiling_flag.h"

#include "bridge/python/c_function.h"
#include "bridge/torch/python_api.h"

namespace dynamo::bridge {
namespace {

constexpr const char* kName = "_is_compiling_flag";

PyObject* Globals() { return TorchAttr("compiler.__dict__"); }

PyObject* Clear(PyObject* /*self*/, PyObject* /*unused*/) {
  return PyDict_SetItemString(Globals(), kName, Py_False) == 0 ? Py_NewRef(Py_None) : nullptr;
}

// The thread that would clear it does not exist in a forked child.
bool ClearInForkedChildren() {
  return static_cast<bool>(
      CallWithKeywords(Import("os", "register_at_fork").get(), {CFunction<Clear>()}, KeywordNames({"after_in_child"})));
}

}  // namespace

CompilingFlag::CompilingFlag() {
  const ExceptionStash stash;
  if (PyObject* flag = PyDict_GetItemString(Globals(), kName)) {
    [[maybe_unused]] static const bool registered = ClearInForkedChildren();
    was_set_ = flag == Py_True;
    PyDict_SetItemString(Globals(), kName, Py_True);
    return;
  }
  Ref session = Call(TorchAttr("compiler._compile_session_context"));
  if (CallMethod(session.get(), "__enter__")) session_ = std::move(session);
}

CompilingFlag::~CompilingFlag() {
  const ExceptionStash stash;
  if (session_) {
    CallMethod(session_.get(), "__exit__", {Py_None, Py_None, Py_None});
  } else if (PyDict_GetItemString(Globals(), kName) != nullptr) {
    PyDict_SetItemString(Globals(), kName, PyBoolean(was_set_));
  }
}

}  // namespace dynamo::bridge
