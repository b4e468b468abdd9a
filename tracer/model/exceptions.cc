#include "tracer/model/exceptions.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "tracer/conditions.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

PyTypeObject* BaseException() { return bridge::AsType(PyExc_BaseException); }

bool IsNamed(PyObject* descriptor, const char* name) {
  return PyUnicode_CompareWithASCIIString(PyDescr_NAME(descriptor), name) == 0;
}

// Guards that no exception is being handled around the compiled code, which would show where the trace has none.
Done RequireNoneOutside(Tracer& t) {
  if (t.handling_outside) return t.Break(Reason::kOutsideException, "the exception being handled");
  ExpectNoHandledException(t.guards);
  return kDone;
}

// Whether C code has worded its complaint with the class of a stand-in.
bool NamesStandIn(PyObject* exception) {
  const Ref arguments = Ref::Steal(PyException_GetArgs(exception));
  return std::ranges::any_of(ItemsOf(arguments), [](PyObject* text) {
    return PyUnicode_CheckExact(text) && absl::StrContains(bridge::Str(text), ObjectType().tp_name);
  });
}

}  // namespace

bool IsPending(Tracer& t, PyObject* type) {
  if (t.stopped() || PyErr_Occurred() == nullptr) return false;
  Ref raised = bridge::TakeException();
  const bool matches = IsA(t, raised, bridge::AsType(type));
  PyErr_SetRaisedException(raised.release());
  return matches;
}

bool Catch(Tracer& t, PyObject* type) {
  const bool matches = IsPending(t, type);
  if (matches) bridge::DropException();
  return matches;
}

Ref TakeRaised(Tracer& t) {
  if (t.stopped()) return Tracer::Unwind();
  Ref raised = bridge::TakeException();
  if (!raised) return t.Break(Reason::kUnsupportedConstruct, "this failure");
  if (t.heap.OriginOf(raised.get()) == nullptr) {  // It comes from C, not from a `raise` statement.
    if (PyErr_GivenExceptionMatches(raised.get(), PyExc_Exception) == 0) {
      PyErr_SetRaisedException(raised.release());
      return t.Interrupt();
    }
    // These say more about the tracer than about the program.
    if (PyErr_GivenExceptionMatches(raised.get(), PyExc_MemoryError) != 0 ||
        PyErr_GivenExceptionMatches(raised.get(), PyExc_RecursionError) != 0 || !IsImmutable(Py_TYPE(raised.get()))) {
      return t.Break(Reason::kRaises, Py_TYPE(raised.get())->tp_name);
    }
    if (Py_IS_TYPE(raised.get(), bridge::AsType(PyExc_TypeError)) && NamesStandIn(raised.get())) {
      return t.Break(Reason::kRaises, "TypeError");
    }
  }
  Ref exception = CD_TRY(Force(t, raised));
  AsObject(exception)->raised = true;
  return exception;
}

Ref Instantiate(Tracer& t, Value exception) {
  PyTypeObject* type = CD_TRY(AsClass(t, exception));
  const bool is_class = type != nullptr && IsSubtype(t, type, BaseException());
  const Ref instance = is_class ? CD_TRY(Call(t, exception, {})) : Own(exception);
  if (!IsA(t, instance, BaseException())) return Raise(PyExc_TypeError, "exceptions must derive from BaseException");
  return Force(t, instance);
}

Failure RaiseValue(Tracer& t, Value exception, Value cause) {
  const Ref instance = CD_TRY(Instantiate(t, exception));
  const Ref payload = CD_TRY(Unwrap(t, instance));
  AsObject(instance)->owner = {};  // A part of a group that is raised anew no longer merges back into it.
  if (cause != nullptr) {
    Ref cause_payload = IsNone(t, cause) ? Ref() : CD_TRY(Unwrap(t, CD_TRY(Instantiate(t, cause))));
    PyException_SetCause(payload.get(), cause_payload.release());
  }

  PyErr_SetObject(bridge::AsObject(Py_TYPE(payload.get())), payload.get());
  return {};
}

Failure Reraise(Tracer& t, Value exception) {
  if (AsObject(exception) != nullptr && AsObject(exception)->existed())
    return t.Break(Reason::kHandedBack, "the exception");
  PyErr_SetRaisedException(CD_TRY(Unwrap(t, exception)).release());
  return {};
}

Failure RaiseStop(Tracer& t, Value result) {
  Ref stop = IsNone(t, result) ? bridge::Call(PyExc_StopIteration) : bridge::Call(PyExc_StopIteration, {result});
  if (stop) PyErr_SetRaisedException(stop.release());
  return {};
}

void SetHandled(Tracer& t, Ref exception) {
  t.handled = std::move(exception);
  // C code that raises takes the context from here.
  PyErr_SetHandledException(t.handled ? AsObject(t.handled)->payload.get() : nullptr);
}

Ref Handled(Tracer& t) {
  if (t.handled) return t.handled;
  CD_TRY(RequireNoneOutside(t));
  return None();
}

Maybe<bool> Matches(Tracer& t, Value exception, Value pattern) {
  const Ref forced = CD_TRY(Force(t, pattern));
  PyObject* single = forced.get();
  bool matches = false;
  for (PyObject* item : PyTuple_Check(single) ? ItemsOf(forced) : std::span<PyObject* const>(&single, 1)) {
    PyTypeObject* type = CD_TRY(AsClass(t, item));
    if (type == nullptr || !IsSubtype(t, type, BaseException())) return BadCall(t);
    matches |= IsA(t, exception, type);
  }
  return matches;
}

Ref NewTraceback(Tracer& t) { return t.heap.New(Object::Kind::kInternal, &PyTraceBack_Type); }

Ref ReadExceptionField(Tracer& t, Object& exception, PyObject* descriptor) {
  PyObject* payload = CD_TRY(Payload(t, exception));
  if (IsNamed(descriptor, "__traceback__")) return exception.raised ? NewTraceback(t) : None();
  if (IsNamed(descriptor, "__context__") && exception.raised) CD_TRY(RequireNoneOutside(t));
  return Native(t, Py_TYPE(descriptor)->tp_descr_get(descriptor, payload, nullptr));
}

Done WriteExceptionField(Tracer& t, Object& exception, PyObject* descriptor, Value value) {
  if (value == nullptr) return BadCall(t);
  if (IsNamed(descriptor, "__traceback__")) {
    exception.raised = !IsNone(t, value);
    return kDone;
  }
  const bool checks_type = PyDescr_TYPE(descriptor) == BaseException();
  const Ref stored = checks_type ? CD_TRY(Unwrap(t, value)) : Own(value);
  return Check(Py_TYPE(descriptor)->tp_descr_set(descriptor, exception.payload.get(), stored.get()));
}

Failure Annotate(const char* attribute, Value value) {
  Ref raised = bridge::TakeException();
  if (PyObject_SetAttrString(raised.get(), attribute, value) == 0) PyErr_SetRaisedException(raised.release());
  return {};
}

}  // namespace dynamo::tracer
