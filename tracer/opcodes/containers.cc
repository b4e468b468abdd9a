// Displays, comprehensions and unpacking. After a break, a container under construction is an existing one.
#include "tracer/model/containers.h"

#include "tracer/model/attributes.h"
#include "tracer/model/builtin_methods.h"
#include "tracer/model/calls.h"
#include "tracer/model/iteration.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/handlers.h"

namespace dynamo::tracer {
namespace {

Done BuildTuple(Tracer& /*t*/, Frame& frame, const Instruction& in) {
  return Push(frame, bridge::NewTuple(frame.Pop(in.arg)));
}

Done BuildList(Tracer& /*t*/, Frame& frame, const Instruction& in) { return Push(frame, NewList(frame.Pop(in.arg))); }

Done BuildSet(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref items = CD_TRY(ForceDeep(t, CD_TRY(bridge::NewTuple(frame.Pop(in.arg)))));
  return Push(frame, Native(t, PySet_New(items.get())));
}

Done BuildMap(Tracer& t, Frame& frame, const Instruction& in) {
  const std::vector<Ref> items = frame.Pop(size_t{2} * in.arg);
  Ref dict = CD_TRY(Ref::Steal(PyDict_New()));
  for (size_t i = 0; i < items.size(); i += 2) CD_TRY(DictStore(t, dict, items[i], items[i + 1]));
  return Push(frame, std::move(dict));
}

Done BuildConstKeyMap(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref keys = CD_TRY(Force(t, frame.Pop()));
  const std::vector<Ref> values = frame.Pop(in.arg);
  Ref dict = CD_TRY(Ref::Steal(PyDict_New()));
  for (size_t i = 0; i < values.size(); ++i) CD_TRY(DictStore(t, dict, ItemsOf(keys)[i], values[i]));
  return Push(frame, std::move(dict));
}

Done AppendToList(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref item = frame.Pop();
  return ListAppend(t, CD_TRY(Force(t, frame.Top(in.arg))), item);
}

Done ExtendList(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref iterable = frame.Pop();
  if (!CD_TRY(IsIterable(t, iterable))) return BadCall(t);
  const Ref list = CD_TRY(Force(t, frame.Top(in.arg)));
  for (const Ref& item : CD_TRY(Collect(t, iterable))) CD_TRY(ListAppend(t, list, item));
  return kDone;
}

Done ChangeSet(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref operand = frame.Pop();
  CD_TRY(CallSpecial(t, frame.Top(in.arg), in.op == Op::kSetAdd ? CD_NAME("add") : CD_NAME("update"), {operand}));
  return kDone;
}

Done MapAdd(Tracer& t, Frame& frame, const Instruction& in) {
  const std::vector<Ref> pair = frame.Pop(2);
  return DictStore(t, CD_TRY(Force(t, frame.Top(in.arg))), pair[0], pair[1]);
}

Done MergeDict(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref mapping = CD_TRY(MergeSource(t, frame.Pop()));
  const Ref dict = CD_TRY(Unwrap(t, frame.Top(in.arg)));
  if (!PyDict_Check(mapping.get()) && !CD_TRY(FindAttr(t, mapping, CD_NAME("keys")))) return BadCall(t);
  const Ref added = CD_TRY(Ref::Steal(PyDict_New()));
  CD_TRY(Check(PyDict_Update(added.get(), mapping.get())));
  const Py_ssize_t total = PyDict_GET_SIZE(dict.get()) + PyDict_GET_SIZE(added.get());
  CD_TRY(Check(PyDict_Update(dict.get(), added.get())));
  const bool repeats_keyword = in.op == Op::kDictMerge && PyDict_GET_SIZE(dict.get()) != total;
  return repeats_keyword ? BadCall(t) : Done(kDone);
}

Failure TooManyValues(Tracer& t, Value iterable, int wanted) {
  const PyTypeObject* type = TypeOf(t, iterable);
  if (bridge::kPythonMinor < 14 || (type != &PyList_Type && type != &PyTuple_Type && type != &PyDict_Type)) {
    return Raise(PyExc_ValueError, "too many values to unpack (expected %d)", wanted);
  }
  const auto count = std::ssize(CD_TRY(Collect(t, iterable)));
  return Raise(PyExc_ValueError, "too many values to unpack (expected %d, got %zd)", wanted, count);
}

Done Unpack(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref iterable = frame.Pop();
  if (!CD_TRY(IsIterable(t, iterable))) {
    return Raise(PyExc_TypeError, "cannot unpack non-iterable %s object", TypeOf(t, iterable)->tp_name);
  }
  const bool starred = in.op == Op::kUnpackEx;
  const int wanted = in.arg + in.count_after;
  const Ref iterator = CD_TRY(Iterate(t, iterable));
  std::vector<Ref> items;
  while (Ref item = CD_TRY(Next(t, iterator))) {
    items.push_back(std::move(item));
    if (!starred && std::ssize(items) > wanted) return TooManyValues(t, iterable, wanted);
  }
  if (std::ssize(items) < wanted) {
    return Raise(PyExc_ValueError, "not enough values to unpack (expected %s%d, got %zd)", starred ? "at least " : "",
                 wanted, std::ssize(items));
  }
  if (starred) {
    Ref rest = CD_TRY(NewList(std::span(items).subspan(in.arg, items.size() - wanted)));
    items.insert(items.erase(items.begin() + in.arg, items.end() - in.count_after), std::move(rest));
  }
  frame.stack.insert(frame.stack.end(), items.rbegin(), items.rend());
  return kDone;
}

}  // namespace

void AddContainerHandlers(HandlerTable& table) {
  table[Op::kBuildTuple] = BuildTuple;
  table[Op::kBuildList] = BuildList;
  table[Op::kBuildSet] = BuildSet;
  table[Op::kBuildMap] = BuildMap;
  table[Op::kBuildConstKeyMap] = BuildConstKeyMap;
  table[Op::kListAppend] = AppendToList;
  table[Op::kListExtend] = ExtendList;
  table[Op::kSetAdd] = table[Op::kSetUpdate] = ChangeSet;
  table[Op::kMapAdd] = MapAdd;
  table[Op::kDictUpdate] = table[Op::kDictMerge] = MergeDict;
  table[Op::kUnpackSequence] = table[Op::kUnpackEx] = Unpack;
}

}  // namespace dynamo::tracer
