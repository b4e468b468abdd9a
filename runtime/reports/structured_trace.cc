#include "runtime/reports/structured_trace.h"

#include <cstdlib>

#include "runtime/log.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

bool IsTraceRequested() {
  const char* directory = std::getenv("TORCH_TRACE");  // NOLINT(concurrency-mt-unsafe): Python sets it under the GIL.
  return directory != nullptr && *directory != '\0';
}

// A callable that returns `value`, which is how PyTorch takes the parts of a record.
Ref Supplier(const Ref& value) {
  return bridge::GetAttr(bridge::Call(bridge::Import("itertools", "repeat").get(), {value.get()}).get(), "__next__");
}

}  // namespace

void WriteTraceRecord(const callbacks::CompileId& id, const char* kind, absl::FunctionRef<TraceRecord()> record) {
  if (!IsTraceRequested()) return;
  const ErrorShield shield;
  const auto [metadata, payload] = record();
  if (PyErr_Occurred() != nullptr) return;
  const Ref torch_id = bridge::CallMethod(bridge::Import("torch._guards", "CompileId").get(), "from_string",
                                          {bridge::NewString(ToString(id)).get()});
  const Ref write = torch_id ? bridge::Import("torch._logging", "trace_structured") : Ref();
  if (!write) return;
  const Ref text = payload.empty() ? Ref::Borrow(Py_None) : bridge::NewString(payload);
  const Ref args = Ref::Steal(Py_BuildValue("(sO)", kind, Supplier(metadata).get()));
  const Ref keywords =
      Ref::Steal(Py_BuildValue("{sOsO}", "payload_fn", Supplier(text).get(), "compile_id", torch_id.get()));
  if (args && keywords) Py_XDECREF(PyObject_Call(write.get(), args.get(), keywords.get()));
}

void WriteTraceArtifact(const callbacks::CompileId& id, const char* name, absl::FunctionRef<std::string()> text) {
  WriteTraceRecord(id, "artifact", [&] {
    return TraceRecord{Ref::Steal(Py_BuildValue("{ssss}", "name", name, "encoding", "string")), text()};
  });
}

}  // namespace dynamo::runtime
