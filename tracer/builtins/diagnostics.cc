// `warnings` and `logging`. Their messages are held back like writes and sent after the graph, with the user's line.
#include <algorithm>

#include "tracer/builtins/registry.h"
#include "tracer/code.h"
#include "tracer/conditions.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/functions.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

// The argument at `position` or of that name, or `otherwise`.
Ref Argument(const Args& args, size_t position, const char* name, const Ref& otherwise) {
  if (position < args.size()) return Own(args[position]);
  const auto is_it = [name](const auto& keyword) {
    return PyUnicode_CompareWithASCIIString(keyword.name.get(), name) == 0;
  };
  const auto found = std::ranges::find_if(args.keywords, is_it);
  return found != args.keywords.end() ? found->value : otherwise;
}

// The frame that `stacklevel` names, where 1 is the frame `skipped` below the innermost.
Frame* FrameAt(Tracer& t, size_t skipped, Value stacklevel) {
  const long level = PyLong_AsLong(CD_TRY(Index(t, stacklevel)).get());
  const size_t depth = skipped + static_cast<size_t>(std::max(level, 1L));
  if (depth > t.frames.size())
    return t.Break(Reason::kUnsupportedConstruct, "a `stacklevel` beyond the compiled frame");
  return t.frames[t.frames.size() - depth];
}

Ref LineOf(const Frame& frame) { return bridge::NewInt(frame.code->code.instructions[frame.index].position.line); }

// Takes the message, the category, the file, the line and the globals.
PyObject* SendWarning(PyObject* /*self*/, PyObject* arguments) {
  const std::span items = ItemsOf(arguments);
  const Ref fresh = Ref::Steal(PyDict_New());
  PyObject* registry = fresh ? PyDict_SetDefault(items[4], CD_NAME("__warningregistry__"), fresh.get()) : nullptr;
  PyObject* module = PyDict_GetItem(items[4], CD_NAME("__name__"));
  return bridge::Call(
             bridge::Import("warnings", "warn_explicit").get(),
             {items[0], items[1], items[2], items[3], module != nullptr ? module : CD_NAME("<string>"), registry})
      .release();
}

Ref Warn(Tracer& t, PyObject* callee, Args& args) {
  const Ref message = Argument(args, 0, "message", None());
  Ref category = Argument(args, 1, "category", None());
  if (TypeOf(t, message) != &PyUnicode_Type || args.size() + args.keywords.size() > 3) return Unmodelled(t, callee);
  category = IsNone(t, category) ? Own(PyExc_UserWarning) : CD_TRY(Concrete(t, category));
  if (!PyType_Check(category.get()) || !IsSubtype(t, bridge::AsType(category.get()), bridge::AsType(PyExc_Warning)))
    return BadCall(t);
  const bool raises = WarningMayRaise(category.get());
  const std::string name = bridge::AsType(category.get())->tp_name;
  ExpectWarningMayRaise(t.guards, category.get(), raises);
  if (raises) return t.Break(Reason::kRaises, name);
  Frame& frame = *CD_TRY(FrameAt(t, 0, Argument(args, 2, "stacklevel", bridge::NewInt(1))));
  t.deferred_calls.push_back({Own(CFunction<"send_warning", SendWarning>()),
                              {message, Constant(t, category.get()), Own(frame.code->object->co_filename),
                               CD_TRY(LineOf(frame)), CD_TRY(Globals(t, frame))}});
  return None();
}

// Whether a value will format after the graph as it would have now.
Maybe<bool> IsSettled(Tracer& t, Value value) {
  if (TypeOf(t, value) == &PyLong_Type || TypeOf(t, value) == &PyFloat_Type) return true;
  const Ref forced = CD_TRY(Force(t, value));
  if (!PyTuple_CheckExact(forced.get())) return IsPlainValue(forced.get()) || RealConstant(forced) != nullptr;
  for (PyObject* item : ItemsOf(forced)) {
    if (!CD_TRY(IsSettled(t, item))) return false;
  }
  return true;
}

// Takes the logger, the level, the file, the line, the message, its arguments and the function's name.
PyObject* SendRecord(PyObject* /*self*/, PyObject* arguments) {
  const std::span items = ItemsOf(arguments);
  const Ref name = bridge::GetAttr(items[0], "name");
  const Ref record = bridge::CallMethod(
      items[0], "makeRecord", {name.get(), items[1], items[2], items[3], items[4], items[5], Py_None, items[6]});
  return bridge::CallMethod(items[0], "handle", {record.get()}).release();
}

// `Logger._log`, which the methods for each level call if it is enabled.
Ref Log(Tracer& t, PyObject* callee, Args& args) {
  const Ref stacklevel = Argument(args, args.size(), "stacklevel", {});
  if (args.size() != 4 || args.keywords.size() > (stacklevel ? 1 : 0) || !CD_TRY(IsSettled(t, args[2])) ||
      !CD_TRY(IsSettled(t, args[3]))) {
    return t.Break(Reason::kUnsupportedConstruct, "logging of objects that may change");
  }
  const auto* own = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(callee));
  const auto outside = std::find_if(t.frames.rbegin(), t.frames.rend(), [own](const Frame* frame) {
    return frame->code->object->co_filename != own->co_filename;
  });
  const Frame& frame = *CD_TRY(FrameAt(t, outside - t.frames.rbegin(), stacklevel ? stacklevel : bridge::NewInt(1)));
  const PyCodeObject& code = *frame.code->object;
  t.deferred_calls.push_back({Own(CFunction<"send_log_record", SendRecord>()),
                              {Own(args[0]), Own(args[1]), Own(code.co_filename), CD_TRY(LineOf(frame)), Own(args[2]),
                               Own(args[3]), Own(code.co_name)}});
  return None();
}

}  // namespace

void AddDiagnosticModels(Registry& registry) {
  registry.Add("warnings", "warn", Warn);
  registry.Add("logging", "getLogger Logger.isEnabledFor", Polled);
  registry.Add("logging", "Logger._log", Log);
}

}  // namespace dynamo::tracer
