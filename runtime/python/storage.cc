// `cdynamo._C.storage`; its stub documents each function.
#include <array>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "bridge/python/c_function.h"
#include "bridge/python/layout.h"
#include "runtime/backends/backends.h"
#include "runtime/capture_listener.h"
#include "runtime/python/binding.h"
#include "runtime/storage/ahead_of_time.h"
#include "runtime/storage/entry_data.h"
#include "runtime/storage/failure_record.h"
#include "runtime/storage/graph_data.h"
#include "runtime/storage/guard_data.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using storage::Datum;
using storage::LoadedEntry;
using storage::PythonError;

// Null if `body` throws.
template <typename Body>
Ref Catching(Body body) {
  try {
    return body();
  } catch (const PythonError&) {
    return {};
  }
}

template <Ref (*kFunction)(PyObject*)>
PyObject* Exported(PyObject* /*module*/, PyObject* arguments) {
  if (!Initialize()) return nullptr;  // A file may be loaded before anything has been compiled.
  return Catching([arguments] { return kFunction(arguments); }).release();
}

template <typename... Targets>
void Parse(PyObject* arguments, const char* format, Targets... targets) {
  if (PyArg_ParseTuple(arguments, format, targets...) == 0) throw PythonError();
}

template <typename T>
std::shared_ptr<T> Unboxed(PyObject* handle) {
  std::shared_ptr<T> value = Unbox<T>(handle);
  if (value == nullptr) throw PythonError();
  return value;
}

Ref None() { return Ref::Borrow(Py_None); }

class DataListener final : public CaptureListener {
 public:
  explicit DataListener(Ref callback) : callback_(std::move(callback)) {}

  bool Captured(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture) override {
    if (capture.report && capture.report->reason == tracer::Reason::kColdCache) return true;  // Good for one call.
    return static_cast<bool>(Catching([&] {
      Datum graph = None();
      if (capture.recording) {
        graph = storage::WriteGraph(*capture.recording);
        graph.Set("native", !options.backend);
      }
      return bridge::Call(callback_.get(), {storage::WriteEntry(frame, capture).object().get(), graph.object().get()});
    }));
  }

 private:
  Ref callback_;
};

void RecordFailure(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture,
                   PyObject* error) {
  Catching([&] {
    const Datum data = storage::WriteFailure(frame, options, capture);
    return bridge::Call(bridge::Import("cdynamo.replay_record", "record_failure").get(), {data.object().get(), error});
  });
  bridge::DropException();
}

Ref NewListener(PyObject* callback) {
  return Box<CaptureListener>(std::make_shared<DataListener>(Ref::Borrow(callback)));
}

Ref LoadEntry(PyObject* arguments) {
  PyObject* entry = nullptr;
  PyObject* graph = nullptr;
  PyObject* handle = nullptr;
  PyObject* examples = nullptr;
  Parse(arguments, "OOOO", &entry, &graph, &handle, &examples);
  const std::shared_ptr<CompileOptions> options = handle != Py_None ? Unboxed<CompileOptions>(handle) : nullptr;
  return Box(std::make_shared<LoadedEntry>(
      storage::LoadEntry(Ref::Borrow(entry), OrNull(graph), options.get(), Datum(Ref::Borrow(examples)).Objects())));
}

template <void (*kChange)(std::span<const std::shared_ptr<LoadedEntry>>)>
Ref ChangeCaches(PyObject* handles) {
  kChange(Datum(Ref::Borrow(handles)).Map([](const Datum& item) { return Unboxed<LoadedEntry>(item.object().get()); }));
  return None();
}

struct CallRequest {
  explicit CallRequest(PyObject* arguments) {
    Parse(arguments, "OO!O!O!", &handle, &PyFunction_Type, &function, &PyTuple_Type, &args, &PyDict_Type, &kwargs);
  }

  PyObject* handle = nullptr;
  PyObject* function = nullptr;
  PyObject* args = nullptr;
  PyObject* kwargs = nullptr;
};

Ref CompileCall(PyObject* arguments) {
  const CallRequest call(arguments);
  return Box(std::make_shared<LoadedEntry>(
      storage::CompileCall(*Unboxed<CompileOptions>(call.handle), call.function, call.args, call.kwargs)));
}

Ref RunEntry(PyObject* arguments) {
  const CallRequest call(arguments);
  return storage::RunCall(*Unboxed<LoadedEntry>(call.handle), call.function, call.args, call.kwargs);
}

Ref DescribeGuards(PyObject* data) {
  const guards::GuardSet set = storage::ReadGuards(Ref::Borrow(data), std::numeric_limits<int32_t>::max());
  const guards::GuardSet::Parts& parts = set.parts();
  const auto name = [&](const guards::Source& source) {
    return Datum(set.NameOf(static_cast<guards::SourceId>(&source - parts.sources.data())));
  };
  const auto text = [&](const guards::Check& check) { return Datum(guards::Describe(check, parts.sources)); };
  return bridge::NewTuple(
      {Datum::List(parts.sources, name).object().get(), Datum::List(parts.checks, text).object().get()});
}

Ref GraphModule(PyObject* graph) { return BuildBackendModule(storage::ReadGraph(Ref::Borrow(graph))); }

Ref ReproduceFailure(PyObject* arguments) {
  PyObject* frame = nullptr;
  PyObject* backend = nullptr;
  Parse(arguments, "OO", &frame, &backend);
  storage::ReproduceFailure(Ref::Borrow(frame), Ref::Borrow(backend));
  return None();
}

Ref FunctionName(PyObject* callable) {
  const bridge::NamedFunction* function = bridge::NamedFunction::Of(callable);
  return function != nullptr ? bridge::NewString(function->name()) : None();
}

Ref FindFunction(PyObject* arguments) {
  const char* name = nullptr;
  PyObject* state = nullptr;
  Parse(arguments, "sO", &name, &state);
  bridge::NamedFunction* function = bridge::NamedFunction::Find(name);
  if (function == nullptr) storage::Refuse(std::string("this release knows no function ") + name);
  return state == Py_None ? Ref::Borrow(function->Callable()) : function->Bind(state);
}

Ref FieldOffset(PyObject* descriptor) {
  const std::optional<bridge::PointerField> field = bridge::AsPointerField(descriptor);
  return field ? bridge::NewInt(field->offset) : None();
}

}  // namespace

bool AddStorage(PyObject* module) {
  static auto functions = std::to_array<PyMethodDef>({
      {"new_listener", Exported<NewListener>, METH_O, nullptr},
      {"load_entry", Exported<LoadEntry>, METH_VARARGS, nullptr},
      {"install", Exported<ChangeCaches<storage::Install>>, METH_O, nullptr},
      {"uninstall", Exported<ChangeCaches<storage::Uninstall>>, METH_O, nullptr},
      {"compile_call", Exported<CompileCall>, METH_VARARGS, nullptr},
      {"run_entry", Exported<RunEntry>, METH_VARARGS, nullptr},
      {"describe_guards", Exported<DescribeGuards>, METH_O, nullptr},
      {"graph_module", Exported<GraphModule>, METH_O, nullptr},
      {"reproduce_failure", Exported<ReproduceFailure>, METH_VARARGS, nullptr},
      {"function_name", Exported<FunctionName>, METH_O, nullptr},
      {"find_function", Exported<FindFunction>, METH_VARARGS, nullptr},
      {"field_offset", Exported<FieldOffset>, METH_O, nullptr},
      {},
  });
  TheFailureRecorder() = RecordFailure;
  return static_cast<bool>(AddSubmodule(module, "storage", functions.data()));
}

}  // namespace dynamo::runtime
