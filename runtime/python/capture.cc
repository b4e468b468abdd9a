// `cdynamo._C.capture`: a call captured without running. All but `trace` take the handle that it returns first.
#include <algorithm>
#include <array>

#include "bridge/python/frame_hook.h"
#include "runtime/backends/backends.h"
#include "runtime/capture/guard_records.h"
#include "runtime/capture/python_source.h"
#include "runtime/capture/result_shape.h"
#include "runtime/capture/source_values.h"
#include "runtime/capture/whole_frame.h"
#include "runtime/python/binding.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// Calls `kMethod(whole, arguments)` with no frame hook. `arguments` are those after the handle.
template <Ref (*kMethod)(const WholeFrame&, PyObject*)>
PyObject* Method(PyObject* /*module*/, PyObject* arguments) {
  PyObject* handle = PyTuple_GetItem(arguments, 0);
  const std::shared_ptr<WholeFrame> whole = handle != nullptr ? Unbox<WholeFrame>(handle) : nullptr;
  const Ref rest = whole != nullptr ? Ref::Steal(PyTuple_GetSlice(arguments, 1, PY_SSIZE_T_MAX)) : Ref();
  const bridge::FrameHookScope unhooked(nullptr);
  return rest ? kMethod(*whole, rest.get()).release() : nullptr;
}

PyObject* Trace(PyObject* /*module*/, PyObject* arguments) {
  PyObject* function = nullptr;
  PyObject* args = nullptr;
  PyObject* kwargs = nullptr;
  if (PyArg_ParseTuple(arguments, "O!O!O!", &PyFunction_Type, &function, &PyTuple_Type, &args, &PyDict_Type, &kwargs) ==
      0)
    return nullptr;
  std::shared_ptr<WholeFrame> whole = CaptureWholeFrame(function, args, kwargs);
  return whole != nullptr ? Box(std::move(whole)).release() : nullptr;
}

Ref GraphModule(const WholeFrame& whole, PyObject* arguments) {
  PyObject* fake_mode = nullptr;
  if (PyArg_ParseTuple(arguments, "O", &fake_mode) == 0) return {};
  return whole.has_ops() ? BuildBackendModule(*whole.capture.recording, fake_mode) : Ref::Borrow(Py_None);
}

Ref ExampleInputs(const WholeFrame& whole, PyObject* /*arguments*/) {
  return bridge::NewTuple(std::span<const Ref>(whole.capture.example_inputs));
}

Ref TracedCode(const WholeFrame& whole, PyObject* /*arguments*/) {
  return bridge::NewTuple(std::span<const Ref>(whole.capture.traced_code));
}

Ref Paths(const WholeFrame& whole, PyObject* /*arguments*/) {
  const guards::GuardSet& guards = whole.capture.guards;
  const SourceValues values(guards, whole.capture.gathered, whole.frame());
  std::vector<Ref> rows;
  for (const guards::SourceId id : whole.capture.gathered) {
    std::vector<PyObject*> path;
    bool computed = false;
    for (const guards::SourceId step : PathOf(guards, id)) {
      path.push_back(values.Of(step) != nullptr ? values.Of(step) : Py_None);
      computed |= guards.source(step).kind == guards::Source::Kind::kCall;
    }
    rows.push_back(bridge::NewTuple(
        {bridge::NewString(guards.NameOf(id)).get(), bridge::NewTuple(path).get(), computed ? Py_True : Py_False}));
  }
  return bridge::NewTuple(std::span<const Ref>(rows));
}

Ref GuardDescriptions(const WholeFrame& whole, PyObject* /*arguments*/) {
  return DescribeGuards(whole.capture.guards, GroupGuards(whole.capture.guards), whole.frame());
}

Ref GuardHandle(const WholeFrame& whole, PyObject* /*arguments*/) {
  std::shared_ptr<EntryView> view = GuardsOf(whole);
  return view != nullptr ? Box(std::move(view)) : Ref();
}

Ref ForwardSource(const WholeFrame& whole, PyObject* arguments) {
  PyObject* helpers = nullptr;
  PyObject* globals = nullptr;
  if (PyArg_ParseTuple(arguments, "O!O!", &PyDict_Type, &helpers, &PyDict_Type, &globals) == 0) return {};
  return WriteForward(whole, helpers, globals);
}

Ref Result(const WholeFrame& whole, PyObject* arguments) {
  PyObject* computed = nullptr;
  if (PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &computed) == 0) return {};
  const ResultShape shape = BuildResultShape(whole, computed);
  return bridge::NewTuple({shape.value.get(), shape.leaves_out_effects ? Py_True : Py_False});
}

}  // namespace

bool AddCapture(PyObject* module) {
  static std::array<PyMethodDef, 10> functions = {{
      {"trace", Trace, METH_VARARGS, nullptr},
      {"graph_module", Method<GraphModule>, METH_VARARGS, nullptr},
      {"example_inputs", Method<ExampleInputs>, METH_VARARGS, nullptr},
      {"traced_code", Method<TracedCode>, METH_VARARGS, nullptr},
      {"paths", Method<Paths>, METH_VARARGS, nullptr},
      {"guard_descriptions", Method<GuardDescriptions>, METH_VARARGS, nullptr},
      {"guard_handle", Method<GuardHandle>, METH_VARARGS, nullptr},
      {"forward_source", Method<ForwardSource>, METH_VARARGS, nullptr},
      {"result", Method<Result>, METH_VARARGS, nullptr},
  }};
  return static_cast<bool>(AddSubmodule(module, "capture", functions.data()));
}

}  // namespace dynamo::runtime
