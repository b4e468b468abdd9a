#include "bridge/torch/global_state.h"

namespace dynamo::bridge {
namespace {

// `function`, bound to `arguments`. Null if any of them is.
Ref Bound(PyObject* function, std::initializer_list<PyObject*> arguments) {
  std::vector<PyObject*> all = {function};
  all.insert(all.end(), arguments.begin(), arguments.end());
  const Ref tuple = NewTuple(all);
  const Ref partial = tuple ? Import("functools", "partial") : Ref();
  return partial ? Ref::Steal(PyObject_CallObject(partial.get(), tuple.get())) : Ref();
}

Ref SaveSwitch(const char* getter, const char* setter) {
  return Bound(TorchAttr(setter), {Call(TorchAttr(getter)).get()});
}

Ref SavePrecision(const char* backend, const char* op) {
  const Ref names[] = {NewString(backend), NewString(op)};
  const Ref value = Call(TorchAttr("_C._get_fp32_precision_getter"), {names[0].get(), names[1].get()});
  return Bound(TorchAttr("_C._set_fp32_precision_setter"), {names[0].get(), names[1].get(), value.get()});
}

PyObject* SetDeterminism(PyObject* /*self*/, PyObject* pair) {
  static PyObject* const names = KeywordNames({"warn_only"});
  return CallWithKeywords(TorchAttr("_C._set_deterministic_algorithms"),
                          {PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1)}, names)
      .release();
}

PyObject* SetFunctionModes(PyObject* /*self*/, PyObject* modes) {
  for (int64_t i = ToInteger(Call(TorchAttr("_C._len_torch_function_stack"))); i > 0; --i) {
    Call(TorchAttr("_C._pop_torch_function_stack"));
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(modes); ++i) {
    Call(TorchAttr("_C._push_on_torch_function_stack"), {PyTuple_GET_ITEM(modes, i)});
  }
  return PyErr_Occurred() != nullptr ? nullptr : Py_NewRef(Py_None);
}

PyObject* TrimDispatchModes(PyObject* /*self*/, PyObject* length) {
  for (int64_t i = ToInteger(Call(TorchAttr("_C._len_torch_dispatch_stack"))); i > PyLong_AsLong(length); --i) {
    if (!Call(TorchAttr("_C._pop_torch_dispatch_stack"), {Py_None})) return nullptr;
  }
  Py_RETURN_NONE;
}

Ref Wrap(PyMethodDef& definition) { return Ref::Steal(PyCFunction_New(&definition, nullptr)); }

Ref SaveDeterminism() {
  static PyMethodDef restore = {"restore", SetDeterminism, METH_VARARGS, nullptr};
  return Bound(Wrap(restore).get(), {Call(TorchAttr("_C._get_deterministic_algorithms")).get(),
                                     Call(TorchAttr("_C._get_deterministic_algorithms_warn_only")).get()});
}

Ref SaveFunctionModes() {
  static PyMethodDef restore = {"restore", SetFunctionModes, METH_O, nullptr};
  std::vector<Ref> modes(ToInteger(Call(TorchAttr("_C._len_torch_function_stack"))));
  for (int i = 0; i < std::ssize(modes); ++i)
    modes[i] = Call(TorchAttr("_C._get_function_stack_at"), {NewInt(i).get()});
  return Bound(Wrap(restore).get(), {NewTuple(modes).get()});
}

Ref SaveDispatchModes() {
  static PyMethodDef restore = {"restore", TrimDispatchModes, METH_O, nullptr};
  return Bound(Wrap(restore).get(), {Call(TorchAttr("_C._len_torch_dispatch_stack")).get()});
}

Ref SavePythonRandomState() {
  const Ref random = Import("random");
  return Bound(GetAttr(random.get(), "setstate").get(), {CallMethod(random.get(), "getstate").get()});
}

Ref SaveCudaRandomState() {
  if (!IsTrue(Call(TorchAttr("cuda.is_initialized")))) return {};
  return SaveSwitch("cuda.get_rng_state_all", "cuda.set_rng_state_all");
}

}  // namespace

// Entering the inference mode that is already current is how PyTorch saves the thread's keys and autograd state.
GlobalStateGuard::GlobalStateGuard()
    : grad_(GradEnabled()), thread_state_(TorchAttr("_C._InferenceMode"), {PyBoolean(Modes::Current().inference())}) {
  const ExceptionStash stash;
  SetGradEnabled(grad_);
  // A reading that this PyTorch lacks or refuses is left out.
  const auto keep = [this](Ref restorer) {
    if (restorer) restorers_.push_back(std::move(restorer));
    DropException();
  };
  keep(SaveFunctionModes());
  keep(SaveDispatchModes());
  keep(SaveSwitch("_C._get_torch_function_state", "_C._set_torch_function_state"));
  keep(SavePythonRandomState());
  keep(SaveSwitch("_C.default_generator.get_state", "_C.default_generator.set_state"));
  keep(SaveCudaRandomState());
  keep(SaveDeterminism());
  keep(
      SaveSwitch("_C._get_deterministic_fill_uninitialized_memory", "_C._set_deterministic_fill_uninitialized_memory"));
  keep(SaveSwitch("_C._get_cudnn_deterministic", "_C._set_cudnn_deterministic"));
  keep(SaveSwitch("_C._get_mkldnn_deterministic", "_C._set_mkldnn_deterministic"));
  keep(SaveSwitch("_C._get_mkldnn_enabled", "_C._set_mkldnn_enabled"));
  keep(SaveSwitch("_C._get_float32_matmul_precision", "_C._set_float32_matmul_precision"));
  // The line above writes the precisions of single backends too, so those come after it.
  for (const char* backend : {"cuda", "mkldnn"}) keep(SavePrecision(backend, "matmul"));
}

GlobalStateGuard::~GlobalStateGuard() {
  const ExceptionStash stash;
  for (const Ref& restore : restorers_) {
    if (!Call(restore.get())) DropException();
  }
}

}  // namespace dynamo::bridge
