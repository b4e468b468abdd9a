#include "runtime/failure_recording.h"

#include <utility>

#include "runtime/capture_listener.h"
#include "runtime/errors.h"
#include "runtime/settings.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

constexpr const char* kAttribute = "record_filename";

thread_local PyObject* unclaimed_file_name = nullptr;  // Owned.

bool IsRecording() { return CurrentSettings().replay_record_enabled && TheFailureRecorder(); }

}  // namespace

void RecordFailure(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture) {
  if (!IsRecording() || PyErr_ExceptionMatches(PyExc_Exception) == 0) return;
  Ref error = bridge::TakeException();
  TheFailureRecorder()(frame, options, capture, error.get());
  PyErr_SetRaisedException(error.release());
}

void RecordIfRejected(const FrameAtSite& frame, const CompileOptions& options, const tracer::Capture& capture) {
  if (!IsRecording() || !capture.report || !capture.report->rejected_by_op || unclaimed_file_name != nullptr) return;
  const Ref error = bridge::Call(Errors().torch_runtime_error);
  if (error) TheFailureRecorder()(frame, options, capture, error.get());
  unclaimed_file_name = bridge::GetAttr(error.get(), kAttribute).release();
  bridge::DropException();
}

void ClaimRejectionRecord() {
  if (!CurrentSettings().replay_record_enabled) return;
  const Ref name = Ref::Steal(std::exchange(unclaimed_file_name, nullptr));
  Ref error = name ? bridge::TakeException() : Ref();
  if (!error) return;
  if (PyObject_SetAttrString(error.get(), kAttribute, name.get()) < 0) bridge::DropException();
  PyErr_SetRaisedException(error.release());
}

}  // namespace dynamo::runtime
