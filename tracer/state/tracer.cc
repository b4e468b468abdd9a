#include "tracer/state/tracer.h"

#include "bridge/python/c_stack.h"
#include "tracer/code.h"

namespace dynamo::tracer {

Failure Tracer::Break(Reason reason, std::string detail, std::optional<int64_t> at) {
  if (!stopped()) {
    report = BreakReport{.reason = reason, .detail = std::move(detail)};
    for (const Frame* frame : frames) {
      const int line = frame->code->code.instructions[frame->index].position.line;
      report->stack.push_back({frame->code->file, line, frame->code->name});
      report->interrupted.push_back(Own(reinterpret_cast<PyObject*>(frame->code->object)));
    }
    break_step = at.value_or(step);
  }
  return Unwind();
}

Failure Tracer::Interrupt() {
  if (!stopped()) interruption = bridge::TakeException();
  return Unwind();
}

Failure Tracer::Unwind() {
  bridge::DropException();
  static PyObject* const stop = PyErr_NewException("cdynamo.TraceStopped", PyExc_BaseException, nullptr);
  PyErr_SetNone(stop);
  return {};
}

Maybe<Nesting> Nesting::Enter(Tracer& tracer) {
  constexpr int kMaxNesting = 400;
  constexpr size_t kMinStackRoom = size_t{96} << 10;
  if (tracer.nesting >= kMaxNesting || bridge::StackRoom() < kMinStackRoom) {
    return tracer.Break(Reason::kTooDeep, std::to_string(tracer.nesting));
  }
  return Nesting(tracer);
}

}  // namespace dynamo::tracer
