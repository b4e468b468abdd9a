// The stack, constants, locals, cells, globals and class namespaces.
#include <algorithm>

#include "bridge/torch/torch.h"
#include "tracer/model/break_flag.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/fields.h"
#include "tracer/model/functions.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/handlers.h"

namespace dynamo::tracer {
namespace {

const char* SlotName(const Frame& frame, int slot) { return frame.code->slots[slot].name.c_str(); }

Failure Unbound(const Frame& frame, int slot) {
  if (frame.code->slots[slot].is_free) {
    Raise(PyExc_NameError,
          "cannot access free variable '%s' where it is not associated with a value in enclosing scope",
          SlotName(frame, slot));
    return Annotate("name", CD_TRY(bridge::NewString(SlotName(frame, slot))));
  }
  return Raise(PyExc_UnboundLocalError, "cannot access local variable '%s' where it is not associated with a value",
               SlotName(frame, slot));
}

Failure Undefined(PyObject* name) {
  Raise(PyExc_NameError, "name '%U' is not defined", name);
  return Annotate("name", name);
}

Ref ReadGlobal(Tracer& t, Frame& frame, PyObject* name) {
  if (Ref value = CD_TRY(DictFind(t, CD_TRY(Globals(t, frame)), name))) return value;
  if (Ref value = CD_TRY(DictFind(t, CD_TRY(Builtins(t, frame)), name))) return value;
  return Undefined(name);
}

Ref ReadDeref(Tracer& t, Frame& frame, int slot) {
  if (Ref value = CD_TRY(ReadCell(t, frame.slots[slot], SlotName(frame, slot)))) return value;
  return Unbound(frame, slot);
}

// Null if the mapping has no such name.
Maybe<Ref> FindName(Tracer& t, Value mapping, Value name) {
  Ref value = GetItem(t, mapping, name);
  if (!value && !Catch(t, PyExc_KeyError)) return Failure{};
  return value;
}

Ref Names(Tracer& t, const Frame& frame) {
  return frame.names ? frame.names : t.Break(Reason::kUnsupportedConstruct, "module bodies");
}

Done Nothing(Tracer& /*t*/, Frame& /*frame*/, const Instruction& /*in*/) { return kDone; }

Done PopTop(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  CD_TRY(RequireQuietDeath(t, frame.stack.back()));
  frame.Pop();
  return kDone;
}

Done PushNull(Tracer& /*t*/, Frame& frame, const Instruction& /*in*/) {
  frame.Push({});
  return kDone;
}

Done Copy(Tracer& /*t*/, Frame& frame, const Instruction& in) {
  frame.Push(Own(frame.Top(in.arg)));
  return kDone;
}

Done Swap(Tracer& /*t*/, Frame& frame, const Instruction& in) {
  std::swap(frame.stack.back(), frame.stack[frame.stack.size() - in.arg]);
  return kDone;
}

Done LoadConst(Tracer& /*t*/, Frame& frame, const Instruction& in) {
  return Push(frame, Own(frame.code->Constant(in.arg)));
}

Done LoadSmallInt(Tracer& /*t*/, Frame& frame, const Instruction& in) { return Push(frame, bridge::NewInt(in.arg)); }

// These are the interpreter's own, whatever has been assigned to their names since.
Done LoadCommonConstant(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref constants = CD_TRY(bridge::Import("opcode", "_common_constants"));
  return Push(frame, Known(t, ItemsOf(constants)[in.arg]));
}

Done LoadFast(Tracer& /*t*/, Frame& frame, const Instruction& in) {
  return Push(frame, frame.slots[in.arg] ? frame.slots[in.arg] : Unbound(frame, in.arg));
}

Done LoadFastAndClear(Tracer& /*t*/, Frame& frame, const Instruction& in) {
  frame.Push(std::exchange(frame.slots[in.arg], {}));
  return kDone;
}

Done StoreFast(Tracer& t, Frame& frame, const Instruction& in) {
  CD_TRY(RequireQuietDeath(t, frame.slots[in.arg]));
  frame.slots[in.arg] = frame.Pop();
  return kDone;
}

Done DeleteFast(Tracer& t, Frame& frame, const Instruction& in) {
  CD_TRY(RequireQuietDeath(t, frame.slots[in.arg]));
  return std::exchange(frame.slots[in.arg], {}) ? Done(kDone) : Unbound(frame, in.arg);
}

Done MakeCell(Tracer& t, Frame& frame, const Instruction& in) {
  frame.slots[in.arg] = NewCell(t, frame.slots[in.arg]);
  return kDone;
}

Done CopyFreeVars(Tracer& t, Frame& frame, const Instruction& /*in*/) { return CopyClosure(t, frame); }

Done LoadDeref(Tracer& t, Frame& frame, const Instruction& in) { return Push(frame, ReadDeref(t, frame, in.arg)); }

// Only here is the name of a cell known.
Done WriteDeref(Tracer& t, Frame& frame, int slot, Value contents) {
  const bool is_outer = frame.code->slots[slot].is_free && AsObject(frame.slots[slot])->existed();
  if (is_outer && std::ranges::count(t.mutated, SlotName(frame, slot)) == 0)
    t.mutated.emplace_back(SlotName(frame, slot));
  return WriteCell(t, frame.slots[slot], contents);
}

Done StoreDeref(Tracer& t, Frame& frame, const Instruction& in) { return WriteDeref(t, frame, in.arg, frame.Pop()); }

Done DeleteDeref(Tracer& t, Frame& frame, const Instruction& in) {
  CD_TRY(ReadDeref(t, frame, in.arg));
  return WriteDeref(t, frame, in.arg, nullptr);
}

Done LoadGlobal(Tracer& t, Frame& frame, const Instruction& in) {
  return (in.push_null ? PushCallable : Push)(frame, ReadGlobal(t, frame, frame.code->Name(in.arg)));
}

Done StoreGlobal(Tracer& t, Frame& frame, const Instruction& in) {
  return DictStore(t, CD_TRY(Globals(t, frame)), frame.code->Name(in.arg), frame.Pop());
}

Done DeleteGlobal(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref globals = CD_TRY(Globals(t, frame));
  PyObject* name = frame.code->Name(in.arg);
  return CD_TRY(DictFind(t, globals, name)) ? DictDelete(t, globals, name) : Undefined(name);
}

Done LoadLocals(Tracer& t, Frame& frame, const Instruction& /*in*/) { return Push(frame, Names(t, frame)); }

Done LoadFromDictOrGlobals(Tracer& t, Frame& frame, const Instruction& in) {
  Ref value = CD_TRY(FindName(t, frame.Pop(), frame.code->Name(in.arg)));
  return Push(frame, value ? std::move(value) : ReadGlobal(t, frame, frame.code->Name(in.arg)));
}

Done LoadFromDictOrDeref(Tracer& t, Frame& frame, const Instruction& in) {
  Ref value = CD_TRY(FindName(t, frame.Pop(), CD_TRY(bridge::NewString(SlotName(frame, in.arg)))));
  return Push(frame, value ? std::move(value) : ReadDeref(t, frame, in.arg));
}

Done LoadName(Tracer& t, Frame& frame, const Instruction& in) {
  CD_TRY(LoadLocals(t, frame, in));
  return LoadFromDictOrGlobals(t, frame, in);
}

Done LoadClassderef(Tracer& t, Frame& frame, const Instruction& in) {
  CD_TRY(LoadLocals(t, frame, in));
  return LoadFromDictOrDeref(t, frame, in);
}

Done StoreName(Tracer& t, Frame& frame, const Instruction& in) {
  return SetItem(t, CD_TRY(Names(t, frame)), frame.code->Name(in.arg), frame.Pop());
}

Done DeleteName(Tracer& t, Frame& frame, const Instruction& in) {
  const Ref names = CD_TRY(Names(t, frame));
  PyObject* name = frame.code->Name(in.arg);
  return CD_TRY(FindName(t, names, name)) ? SetItem(t, names, name, nullptr) : Undefined(name);
}

Done SetupAnnotations(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  const Ref names = CD_TRY(Names(t, frame));
  if (CD_TRY(FindName(t, names, CD_NAME("__annotations__")))) return kDone;
  return SetItem(t, names, CD_NAME("__annotations__"), CD_TRY(Ref::Steal(PyDict_New())));
}

Done LoadBuildClass(Tracer& t, Frame& frame, const Instruction& /*in*/) {
  return Push(frame, GetItem(t, CD_TRY(Builtins(t, frame)), CD_NAME("__build_class__")));
}

}  // namespace

Done RequireQuietDeath(Tracer& t, const Ref& value) {
  const Object* object = value && t.frames.size() == 1 ? AsObject(value) : nullptr;
  if (object == nullptr || !object->existed() || t.guards.source(object->source).kind != guards::Source::Kind::kLocal)
    return kDone;
  PyObject* real = object->real.get();
  const bool watched = PyType_SUPPORTS_WEAKREFS(Py_TYPE(real)) != 0 && *PyObject_GET_WEAKREFS_LISTPTR(real) != nullptr;
  const bool seen = (Py_TYPE(real)->tp_finalize != nullptr && !bridge::IsTensor(real)) || watched;
  const bool only_here = Py_REFCNT(real) <= 3;  // The frame's state, and the lazy and the forced value.
  if (!seen || !only_here || PyType_Check(real) || AvoidsBreaks(t)) return kDone;
  return t.Break(Reason::kFinalizer, Describe(t, value));
}

void AddVariableHandlers(HandlerTable& table) {
  table[Op::kNop] = table[Op::kResume] = Nothing;
  table[Op::kPopTop] = PopTop;
  table[Op::kPushNull] = PushNull;
  table[Op::kCopy] = Copy;
  table[Op::kSwap] = Swap;
  table[Op::kLoadConst] = LoadConst;
  table[Op::kLoadSmallInt] = LoadSmallInt;
  table[Op::kLoadCommonConstant] = LoadCommonConstant;
  table[Op::kLoadFast] = table[Op::kLoadFastCheck] = table[Op::kLoadClosure] = LoadFast;
  table[Op::kLoadFastAndClear] = LoadFastAndClear;
  table[Op::kStoreFast] = StoreFast;
  table[Op::kDeleteFast] = DeleteFast;
  table[Op::kMakeCell] = MakeCell;
  table[Op::kCopyFreeVars] = CopyFreeVars;
  table[Op::kLoadDeref] = LoadDeref;
  table[Op::kStoreDeref] = StoreDeref;
  table[Op::kDeleteDeref] = DeleteDeref;
  table[Op::kLoadGlobal] = LoadGlobal;
  table[Op::kStoreGlobal] = StoreGlobal;
  table[Op::kDeleteGlobal] = DeleteGlobal;
  table[Op::kLoadLocals] = LoadLocals;
  table[Op::kLoadFromDictOrGlobals] = LoadFromDictOrGlobals;
  table[Op::kLoadFromDictOrDeref] = LoadFromDictOrDeref;
  table[Op::kLoadName] = LoadName;
  table[Op::kLoadClassderef] = LoadClassderef;
  table[Op::kStoreName] = StoreName;
  table[Op::kDeleteName] = DeleteName;
  table[Op::kSetupAnnotations] = SetupAnnotations;
  table[Op::kLoadBuildClass] = LoadBuildClass;
}

}  // namespace dynamo::tracer
