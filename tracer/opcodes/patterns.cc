// The `match` statement.
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/classes.h"
#include "tracer/model/iteration.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/handlers.h"

namespace dynamo::tracer {
namespace {

Done GetLen(Tracer& t, Frame& frame, const Instruction& /*in*/) { return Push(frame, Length(t, frame.Top())); }

Done MatchKind(Tracer& t, Frame& frame, const Instruction& in) {
  const unsigned long flag = in.op == Op::kMatchMapping ? Py_TPFLAGS_MAPPING : Py_TPFLAGS_SEQUENCE;
  return Push(frame, Bool(PyType_HasFeature(TypeOf(t, frame.Top()), flag) != 0));
}

// Whether the values are all different, which a pattern's keys and attribute names must be.
Maybe<bool> AreUnique(Tracer& t, const std::vector<Ref>& values) {
  const Ref set = CD_TRY(Native(t, PySet_New(CD_TRY(bridge::NewTuple(values)).get())));
  return PySet_GET_SIZE(set.get()) == std::ssize(values);
}

Done MatchKeys(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const std::vector<Ref> keys = CD_TRY(Collect(t, frame.Top()));
  if (!CD_TRY(AreUnique(t, keys))) return t.Break(Reason::kRaises, "ValueError");
  const Ref missing = t.heap.New(Object::Kind::kInstance, &PyBaseObject_Type);
  std::vector<Ref> values;
  for (const Ref& key : keys) {
    values.push_back(CD_TRY(Call(t, CD_TRY(GetAttr(t, frame.Top(2), CD_NAME("get"))), {key, missing})));
    if (values.back().get() == missing.get()) return Push(frame, None());
  }
  return Push(frame, bridge::NewTuple(values));
}

Done MatchClass(Tracer& t, Frame& frame, const Instruction& in) {
  const std::vector<Ref> operands = frame.Pop(3);
  const Ref& subject = operands[0];
  PyTypeObject* type = CD_TRY(AsClass(t, operands[1]));
  if (type == nullptr) return BadCall(t);
  if (!CD_TRY(IsInstance(t, subject, operands[1]))) return Push(frame, None());

  std::vector<Ref> values;
  std::vector<Ref> names;
  if (in.arg > 0) {
    if (const Ref positional = CD_TRY(FindAttr(t, operands[1], CD_NAME("__match_args__")))) {
      if (TypeOf(t, positional) != &PyTuple_Type) return BadCall(t);
      names = CD_TRY(Collect(t, positional));
      if (std::ssize(names) < in.arg) return BadCall(t);
      names.resize(in.arg);
    } else if (in.arg == 1 && PyType_HasFeature(type, _Py_TPFLAGS_MATCH_SELF) != 0) {
      values.push_back(subject);
    } else {
      return BadCall(t);
    }
  }
  for (Ref& name : CD_TRY(Collect(t, operands[2]))) names.push_back(std::move(name));
  if (!CD_TRY(AreUnique(t, names))) return BadCall(t);
  for (const Ref& name : names) {
    if (TypeOf(t, name) != &PyUnicode_Type) return BadCall(t);
    if (!values.emplace_back(CD_TRY(FindAttr(t, subject, CD_TRY(Force(t, name)).get())))) return Push(frame, None());
  }
  return Push(frame, bridge::NewTuple(values));
}

}  // namespace

void AddPatternHandlers(HandlerTable& table) {
  table[Op::kGetLen] = GetLen;
  table[Op::kMatchMapping] = table[Op::kMatchSequence] = MatchKind;
  table[Op::kMatchKeys] = MatchKeys;
  table[Op::kMatchClass] = MatchClass;
}

}  // namespace dynamo::tracer
