// Exposes the recorder and the backends to harness.py, with no bytecode tracer in between.
#include <Python.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bridge/python/ref.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/torch.h"
#include "graph/aten/lower.h"
#include "graph/text.h"
#include "runtime/backends/backends.h"
#include "tracer/recording/recorder.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using tracer::Recording;

template <typename T>
PyObject* Box(std::unique_ptr<T> value) {
  if (value == nullptr) return nullptr;
  return PyCapsule_New(value.release(), nullptr,
                       [](PyObject* capsule) { delete static_cast<T*>(PyCapsule_GetPointer(capsule, nullptr)); });
}

template <typename T>
T& Unbox(PyObject* capsule) {
  return *static_cast<T*>(PyCapsule_GetPointer(capsule, nullptr));
}

absl::Span<PyObject* const> Items(PyObject* tuple) {
  return {PySequence_Fast_ITEMS(tuple), static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

PyObject* Raise(PyObject* type, std::string_view message) {
  PyErr_SetString(type, std::string(message).c_str());
  return nullptr;
}

PyObject* NewText(std::string_view text) { return bridge::NewString(text).release(); }

// record(function, inputs) -> (recording, used_inputs). Raises ValueError for kRaises, else NotImplementedError.
PyObject* Record(PyObject* /*module*/, PyObject* const* args, Py_ssize_t /*count*/) {
  const bridge::ModeRestorer modes;
  tracer::Recorder recorder;
  std::vector<Ref> stand_ins;
  for (PyObject* tensor : Items(args[1])) {
    absl::StatusOr<Ref> stand_in = recorder.AddInput(tensor);
    if (!stand_in.ok()) return Raise(PyExc_NotImplementedError, stand_in.status().message());
    stand_ins.push_back(*std::move(stand_in));
  }
  const tracer::CallResult result =
      recorder.Call(args[0], bridge::NewTuple(std::span<const Ref>(stand_ins)).get(), nullptr);
  if (result.kind == tracer::CallResult::Kind::kRaises) return Raise(PyExc_ValueError, result.reason);
  if (result.kind == tracer::CallResult::Kind::kUncapturable) return Raise(PyExc_NotImplementedError, result.reason);
  absl::StatusOr<Recording> recording = recorder.Finish(Items(result.value.get()));
  if (!recording.ok()) return Raise(PyExc_NotImplementedError, recording.status().message());
  std::vector<Ref> used;
  for (const int input : recording->used_inputs) used.push_back(bridge::NewInt(input));
  return Py_BuildValue("NN", Box(std::make_unique<Recording>(*std::move(recording))),
                       bridge::NewTuple(std::span<const Ref>(used)).release());
}

// program_text(recording)
PyObject* ProgramText(PyObject* /*module*/, PyObject* capsule) {
  return NewText(Unbox<Recording>(capsule).program.ToString());
}

// lowered_text(recording)
PyObject* LoweredText(PyObject* /*module*/, PyObject* capsule) {
  const Recording& recording = Unbox<Recording>(capsule);
  const auto lowered = graph::aten::Lower(recording.program, recording.outputs, recording.default_dtype);
  return lowered.ok() ? NewText(graph::ToString(lowered->graph))
                      : Raise(PyExc_NotImplementedError, lowered.status().message());
}

// compile(recording, "native" or "aten" or a backend, examples) -> graph
PyObject* Compile(PyObject* /*module*/, PyObject* const* args, Py_ssize_t /*count*/) {
  const Recording& recording = Unbox<Recording>(args[0]);
  if (!PyUnicode_Check(args[1])) return Box(CompileWithUserBackend(recording, args[1], Items(args[2]), nullptr));
  return Box(bridge::Str(args[1]) == "native" ? CompileNative(recording) : CompileForAten(recording, "asked to"));
}

// run(graph, output_count, *inputs) -> the outputs, or None to rerun eagerly
PyObject* Run(PyObject* /*module*/, PyObject* const* args, Py_ssize_t /*count*/) {
  Ref outputs = Ref::Steal(PyTuple_New(PyLong_AsSsize_t(args[1])));
  if (!outputs) return nullptr;
  const RunResult result = Unbox<CompiledGraph>(args[0]).Run(args + 2, PySequence_Fast_ITEMS(outputs.get()));
  if (result == RunResult::kRerunEagerly) Py_RETURN_NONE;
  return result == RunResult::kOk ? outputs.release() : nullptr;
}

// summary(graph) -> (generated_kernels, aten_calls, fallback_reason)
PyObject* Summary(PyObject* /*module*/, PyObject* capsule) {
  const GraphSummary summary = Unbox<CompiledGraph>(capsule).Summary();
  std::vector<Ref> calls;
  calls.reserve(summary.aten_calls.size());
  for (const std::string& name : summary.aten_calls) calls.push_back(bridge::NewString(name));
  return Py_BuildValue("iNs", summary.generated_kernels, bridge::NewTuple(std::span<const Ref>(calls)).release(),
                       summary.fallback_reason.c_str());
}

// start_profile(graph)
PyObject* StartProfile(PyObject* /*module*/, PyObject* capsule) {
  Unbox<CompiledGraph>(capsule).StartProfile();
  Py_RETURN_NONE;
}

// take_profile(graph) -> ((name, is_aten, seconds), ...)
PyObject* TakeProfile(PyObject* /*module*/, PyObject* capsule) {
  std::vector<Ref> launches;
  for (const LaunchTime& launch : Unbox<CompiledGraph>(capsule).TakeProfile()) {
    launches.push_back(
        Ref::Steal(Py_BuildValue("sOd", launch.name.c_str(), launch.is_aten ? Py_True : Py_False, launch.seconds)));
  }
  return bridge::NewTuple(std::span<const Ref>(launches)).release();
}

PyMethodDef FastCall(const char* name, _PyCFunctionFast function) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)), METH_FASTCALL, nullptr};
}

}  // namespace
}  // namespace dynamo::runtime

PyMODINIT_FUNC PyInit__harness() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  namespace rt = dynamo::runtime;
  static PyMethodDef methods[] = {rt::FastCall("record", rt::Record),
                                  rt::FastCall("compile", rt::Compile),
                                  rt::FastCall("run", rt::Run),
                                  {"program_text", rt::ProgramText, METH_O, nullptr},
                                  {"lowered_text", rt::LoweredText, METH_O, nullptr},
                                  {"summary", rt::Summary, METH_O, nullptr},
                                  {"start_profile", rt::StartProfile, METH_O, nullptr},
                                  {"take_profile", rt::TakeProfile, METH_O, nullptr},
                                  {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_harness", nullptr, -1, methods};
  const absl::Status status = dynamo::bridge::InitializeTorch();
  return status.ok() ? PyModule_Create(&module) : rt::Raise(PyExc_ImportError, status.message());
}
