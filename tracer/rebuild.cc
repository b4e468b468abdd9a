#include "tracer/rebuild.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "bridge/python/c_function.h"
#include "bridge/torch/python_api.h"
#include "tracer/code.h"
#include "tracer/model/break_flag.h"
#include "tracer/model/containers.h"
#include "tracer/model/dynamic_inputs.h"
#include "tracer/model/exception_groups.h"
#include "tracer/model/fields.h"
#include "tracer/model/instances.h"
#include "tracer/model/library_types.h"
#include "tracer/model/measured.h"
#include "tracer/model/mutation_names.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using guards::SourceId;
using side_effects::Replay;
using Kind = Object::Kind;
using Register = Replay::Register;

PyObject* MethodOf(PyTypeObject* type, const char* name) { return bridge::LookupInType(type, bridge::Intern(name)); }

// A replay gets such a constant from the guards on each call. They, unlike it, do not keep the class alive.
bool LeadsToPythonClass(PyObject* object) {
  if (Py_IS_TYPE(object, &PyMemberDescr_Type) || Py_IS_TYPE(object, &PyGetSetDescr_Type))
    return !IsImmutable(PyDescr_TYPE(object));
  return !IsImmutable(PyType_Check(object) ? bridge::AsType(object) : Py_TYPE(object));
}

PyObject* GetInstanceDict(PyObject* /*self*/, PyObject* owner) { return PyObject_GenericGetDict(owner, nullptr); }

PyObject* InstanceDictFunction() { return CFunction<"instance_dict", GetInstanceDict, METH_O>(); }

// Whether a raw value holds nothing that differs between calls or that could be changed.
bool IsFrozen(PyObject* raw) {
  if (PyTuple_CheckExact(raw)) return std::ranges::all_of(ItemsOf(raw), IsFrozen);
  if (PyFrozenSet_CheckExact(raw)) return IsFrozen(ContentsOf(raw).get());
  return IsPlainValue(raw) || Py_IS_TYPE(raw, Types().match);
}

bool IsMutableContainer(const PyTypeObject* type) {
  return type == &PyList_Type || type == &PyDict_Type || type == &PyODict_Type || type == &PySet_Type ||
         type == Types().defaultdict || type == Types().deque;
}

// Types whose `__reduce__` gives an object that behaves exactly as the original would.
bool HasFaithfulReduce(const PyTypeObject* type) {
  const std::string_view name = type->tp_name;
  return type == &PyListIter_Type || type == &PyTupleIter_Type || type == &PyRangeIter_Type || type == &PyEnum_Type ||
         type == &PyZip_Type || type == &PyMap_Type || type == &PyFilter_Type || name == "str_ascii_iterator" ||
         name == "str_iterator" || name == "operator.itemgetter" || name == "operator.attrgetter";
}

// A tuple of the `items` that are not, by identity, among the `others`.
Ref Without(std::span<PyObject* const> items, std::span<PyObject* const> others) {
  const absl::flat_hash_set<PyObject*> excluded(others.begin(), others.end());
  std::vector<PyObject*> rest;
  std::ranges::copy_if(items, std::back_inserter(rest),
                       [&excluded](PyObject* item) { return !excluded.contains(item); });
  return bridge::NewTuple(rest);
}

// A copy of a raw set of frozen items, if a set made from that copy has the original's order, which depends on how the
// original was built. Otherwise null.
Ref OrderedCopy(PyObject* set) {
  const Ref order = ContentsOf(set);
  Ref copy = order && IsFrozen(order.get()) ? Ref::Steal(PySet_New(set)) : Ref();
  const Ref made = copy ? ContentsOf(Ref::Steal(PySet_New(copy.get())).get()) : Ref();
  return made && std::ranges::equal(ItemsOf(made), ItemsOf(order)) ? copy : Ref();
}

// Gives an exception the context that raising it in the caller's `except` block would.
PyObject* LinkToHandled(PyObject* /*self*/, PyObject* exception) {
  PyException_SetContext(exception, PyErr_GetHandledException());
  Py_RETURN_NONE;
}

}  // namespace

Maybe<Register> Rebuilder::Build(Value value) {
  if (const auto found = built_.find(value); found != built_.end()) return found->second.second;
  const Nesting nesting = CD_TRY(Nesting::Enter(t_));
  const Register result = CD_TRY(Create(value));
  built_.try_emplace(value, Own(value), result);
  return result;
}

Maybe<std::vector<Register>> Rebuilder::BuildAll(std::span<PyObject* const> values) {
  std::vector<Register> registers;
  registers.reserve(values.size());
  for (PyObject* value : values) registers.push_back(CD_TRY(Build(value)));
  return registers;
}

Register Rebuilder::Load(SourceId id) {
  if (const auto found = loads_.find(id); found != loads_.end()) return found->second;
  const guards::Source& source = t_.guards.source(id);
  Register result;
  if (source.kind == guards::Source::Kind::kConstant && !LeadsToPythonClass(source.object.get())) {
    result = replay_.Constant(source.object.get());
  } else if (source.kind == guards::Source::Kind::kInstanceDict) {  // It may not exist yet.
    result = replay_.Call(InstanceDictFunction(), {Load(source.parent)});
  } else {
    result = Replay::Loaded(static_cast<int32_t>(loaded_.size()));
    loaded_.push_back(id);
  }
  return loads_[id] = result;
}

Failure Rebuilder::CannotRebuild(Value value) {
  const Object* object = AsObject(value);
  const Heap::Origin* origin = t_.heap.OriginOf(value);
  const int64_t birth = object != nullptr ? object->birth : origin != nullptr ? origin->birth : 0;
  return t_.Break(Reason::kEscapingValue,
                  absl::StrCat("A ", (object != nullptr ? object->type() : Py_TYPE(value))->tp_name), birth);
}

Maybe<Register> Rebuilder::Create(Value value) {
  if (IsMeasured(value)) {
    return replay_.Call(bridge::TorchAttr("_C.TensorBase.item"), {CD_TRY(Build(CD_TRY(TensorOfMeasured(t_, value))))});
  }
  if (Object* object = AsObject(value)) {
    if (object->existed()) return Load(object->source);
    const Register result = CD_TRY(CreateObject(*object));
    unfilled_.emplace_back(Own(value), result);
    return result;
  }
  if (const Heap::Origin* origin = t_.heap.OriginOf(value); origin != nullptr && origin->owner) {
    const Ref owner = origin->owner;
    const Register built = CD_TRY(Build(owner));
    return AsObject(owner)->dict.get() == value ? replay_.Call(InstanceDictFunction(), {built}) : built;
  }
  return IsFrozen(value) ? replay_.Constant(value) : CreateRaw(value);
}

Maybe<Register> Rebuilder::CreateRaw(PyObject* raw) {
  PyTypeObject* type = Py_TYPE(raw);
  if (PyTuple_Check(raw) || type == &PyFrozenSet_Type) {
    const Register items = replay_.Tuple(CD_TRY(BuildAll(ItemsOf(CD_TRY(ContentsOf(raw))))));
    if (type == &PyFrozenSet_Type) CD_TRY(FillPending());  // It hashes its items at once.
    return type == &PyTuple_Type ? items : replay_.Call(bridge::AsObject(type), {items});
  }
  if (type == &PyByteArray_Type) {
    return replay_.Call(bridge::AsObject(type), {replay_.Constant(CD_TRY(Ref::Steal(PyBytes_FromObject(raw))).get())});
  }
  if (type == &PySlice_Type) {
    const auto* slice = reinterpret_cast<PySliceObject*>(raw);
    return replay_.Call(bridge::AsObject(type), CD_TRY(BuildAll(std::array{slice->start, slice->stop, slice->step})));
  }
  if (IsMutableContainer(type)) {
    const Register empty = type == &PyList_Type   ? replay_.List({})
                           : type == &PyDict_Type ? replay_.NewDict()
                                                  : replay_.Call(bridge::AsObject(type), {});
    unfilled_.emplace_back(Own(raw), empty);
    return empty;
  }
  if (const char* method = ViewMethod(type)) {
    PyObject* dict = *bridge::PointerAddress(raw, bridge::kViewedMapping.offset);
    return replay_.Call(MethodOf(PyODict_Check(dict) ? &PyODict_Type : &PyDict_Type, method), {CD_TRY(Build(dict))});
  }
  if (type == &PyDictProxy_Type) {
    PyObject* mapping = *bridge::PointerAddress(raw, bridge::kViewedMapping.offset);
    return replay_.Call(bridge::AsObject(type), {CD_TRY(Build(mapping))});
  }
  if (HasFaithfulReduce(type)) return CreateFromReduce(raw);
  const Ref adopted = CD_TRY(Force(t_, raw));  // Such as a class in a tuple that C code made.
  return adopted.get() != raw ? Build(adopted) : CannotRebuild(raw);
}

Maybe<Register> Rebuilder::CreateFromReduce(PyObject* raw) {
  const Ref recipe = CD_TRY(bridge::CallMethod(raw, "__reduce__"));
  // Making a `zip` or the like calls `__iter__` on what it wraps, which only a builtin iterator ignores.
  const auto is_users_iterator = [](PyObject* part) {
    return AsObject(part) != nullptr && !IsImmutable(AsObject(part)->type()) &&
           bridge::LookupInType(AsObject(part)->type(), CD_NAME("__next__")) != nullptr;
  };
  if (std::ranges::any_of(ItemsOf(ItemsOf(recipe)[1]), is_users_iterator)) return CannotRebuild(raw);
  const Register made = replay_.Call(ItemsOf(recipe)[0], CD_TRY(BuildAll(ItemsOf(ItemsOf(recipe)[1]))));
  if (ItemsOf(recipe).size() > 2 && ItemsOf(recipe)[2] != Py_None) {
    // An iterator clamps its position to its list, which is not filled yet.
    const Register state = CD_TRY(Build(ItemsOf(recipe)[2]));
    PyObject* set_state = MethodOf(Py_TYPE(raw), "__setstate__");
    last_.emplace_back([this, set_state, made, state] { replay_.Call(set_state, {made, state}); });
  }
  return made;
}

Maybe<Register> Rebuilder::CreateObject(Object& object) {
  std::vector<PyObject*> parts;
  std::ranges::transform(object.parts, std::back_inserter(parts), &Ref::get);
  if (object.maker) return replay_.Call(object.maker.get(), CD_TRY(BuildAll(parts)));
  switch (object.kind) {
    case Kind::kTensor:
      outputs_.push_back(object.payload.get());
      return Replay::Output(static_cast<int32_t>(outputs_.size() - 1));
    case Kind::kBound: {
      if (object.type() == &PyMethod_Type)
        return replay_.Call(bridge::AsObject(&PyMethod_Type), CD_TRY(BuildAll(parts)));
      PyTypeObject* descriptor = TypeOf(t_, parts[0]);
      const Ref owner = Constant(t_, TypeOf(t_, parts[1]));
      parts.insert(descriptor == &PyClassMethodDescr_Type ? parts.begin() + 1 : parts.end(),
                   descriptor == &PyClassMethodDescr_Type ? Py_None : owner.get());
      return replay_.Call(MethodOf(descriptor, "__get__"), CD_TRY(BuildAll(parts)));
    }
    case Kind::kInstance:
      return CreateInstance(object);
    case Kind::kGenerator:
      CannotRebuild(object.self());
      if (t_.report) t_.report->interrupted.push_back(Own(reinterpret_cast<PyObject*>(object.frame->code->object)));
      return Failure{};
    default:
      return CannotRebuild(object.self());
  }
}

Maybe<Register> Rebuilder::CreateInstance(Object& object) {
  if (object.type() == &PyFunction_Type) return CreateFunction(object);
  if (object.type() == &PyCell_Type) return replay_.Call(bridge::AsObject(&PyCell_Type), {});
  if (object.raised && (t_.cut >= 0 || !AvoidsBreaks(t_))) return CannotRebuild(object.self());
  std::vector<Register> arguments = {CD_TRY(Build(Constant(t_, object.type())))};
  PyTypeObject* base = AllocatingBase(object.type());
  if (object.payload && !IsMutableContainer(base) && !PyExceptionClass_Check(base)) {
    const Ref contents = IsPlainValue(object.payload.get()) ? object.payload : CD_TRY(ContentsOf(object.payload.get()));
    arguments.push_back(CD_TRY(Build(contents)));
    if (base == &PyFrozenSet_Type) CD_TRY(FillPending());
  }
  if (base == ExceptionGroupType()) {
    for (const char* name : {"message", "exceptions"}) {
      arguments.push_back(CD_TRY(Build(CD_TRY(bridge::GetAttr(object.payload.get(), name)))));
    }
  }
  const Register made = replay_.Call(MethodOf(base, "__new__"), arguments);
  if (object.raised && !Ref::Steal(PyException_GetContext(object.payload.get()))) {
    replay_.Call(bridge::CFunction<"link_to_handled", LinkToHandled, METH_O>(), std::vector{made});
  }
  return made;
}

Maybe<Register> Rebuilder::CreateFunction(Object& function) {
  std::vector<Register> arguments;
  for (const char* name : {"__code__", "__globals__", "__name__", "__defaults__", "__closure__"}) {
    // The name and the defaults are stored later, since the defaults may lead back to the function.
    const bool now = name != std::string_view("__name__") && name != std::string_view("__defaults__");
    const Ref value = now ? CD_TRY(ReadField(t_, function.self(), MethodOf(&PyFunction_Type, name))) : None();
    arguments.push_back(CD_TRY(Build(value)));
  }
  return replay_.Call(bridge::AsObject(&PyFunction_Type), arguments);
}

Done Rebuilder::FillPending() {
  while (!unfilled_.empty()) {
    const auto [value, target] = std::move(unfilled_.front());
    unfilled_.pop_front();
    CD_TRY(Fill(value, target));
  }
  return kDone;
}

Done Rebuilder::Fill(Value value, Register target) {
  Object* object = AsObject(value);
  if (object == nullptr) return FillContainer(value, target);
  if (object->kind ==
      Kind::kConstant) {  // A class of the trace's, which must be whole before its instances are hashed.
    std::vector<std::function<void()>> waiting = std::exchange(late_, {});
    if (object->dict) CD_TRY(StoreDictChanges(*AsObject(object->dict), target));
    for (const auto& step : std::exchange(late_, std::move(waiting))) step();
    return kDone;
  }
  if (object->payload && IsMutableContainer(Py_TYPE(object->payload.get())))
    CD_TRY(FillContainer(object->payload.get(), target));
  if (object->payload && PyExceptionInstance_Check(object->payload.get())) CD_TRY(FillException(*object, target));
  const auto holds_dict = [object](const Object::Field& field) { return field.value.get() == object->dict.get(); };
  if (object->dict && std::ranges::none_of(object->fields, holds_dict) && PyDict_GET_SIZE(object->dict.get()) > 0) {
    CD_TRY(FillContainer(object->dict.get(), replay_.Call(InstanceDictFunction(), {target})));
  }
  return object->maker ? Done(kDone) : StoreFields(*object, target);
}

Done Rebuilder::FillContainer(PyObject* raw, Register target) {
  PyTypeObject* type = Py_TYPE(raw);
  const Ref contents = CD_TRY(ContentsOf(raw));
  const std::vector<Register> items = CD_TRY(BuildAll(ItemsOf(contents)));
  if (type == Types().defaultdict) {
    const Register factory = CD_TRY(Build(CD_TRY(bridge::GetAttr(raw, "default_factory"))));
    replay_.Call(MethodOf(type, "__init__"), {target, factory});
  }
  if (type == Types().deque) {
    const Register limit = CD_TRY(Build(CD_TRY(bridge::GetAttr(raw, "maxlen"))));
    replay_.Call(MethodOf(type, "__init__"), {target, replay_.Tuple(items), limit});
    return kDone;
  }
  if (items.empty()) return kDone;
  if (const Ref copy = type == &PySet_Type ? OrderedCopy(raw) : Ref()) {
    replay_.Call(MethodOf(type, "update"), {target, replay_.Constant(copy.get())});
    return kDone;
  }
  const bool is_dict = PyDict_Check(raw);
  auto fill = [this, type, is_dict, target, items] {
    if (!is_dict)
      replay_.Call(MethodOf(type, type == &PyList_Type ? "extend" : "update"), {target, replay_.Tuple(items)});
    for (size_t i = 0; is_dict && i < items.size(); i += 2) replay_.SetItem(target, items[i], items[i + 1]);
  };
  const bool hashes_objects =
      type != &PyList_Type && !IsFrozen(is_dict ? CD_TRY(guards::KeysOf(raw)).get() : contents.get());
  if (hashes_objects) {
    late_.emplace_back(std::move(fill));
  } else {
    fill();
  }
  return kDone;
}

Done Rebuilder::FillException(Object& exception, Register target) {
  PyObject* payload = exception.payload.get();
  std::vector<PyObject*> fields = {MethodOf(Py_TYPE(payload), "args"), MethodOf(Py_TYPE(payload), "__cause__"),
                                   MethodOf(Py_TYPE(payload), "__context__")};
  for (PyObject* base : ItemsOf(Py_TYPE(payload)->tp_mro)) {  // Such as `errno`, and last `__suppress_context__`.
    for (const PyMemberDef* member = bridge::AsType(base)->tp_members; member != nullptr && member->name != nullptr;
         ++member) {
      if ((member->flags & Py_READONLY) == 0) fields.push_back(MethodOf(bridge::AsType(base), member->name));
    }
  }
  for (PyObject* field : fields) {
    const Ref value = CD_TRY(bridge::CallMethod(field, "__get__", {payload}));
    if (value.get() != Py_None)
      replay_.Call(CD_TRY(bridge::GetAttr(field, "__set__")).get(), {target, CD_TRY(Build(value))});
  }
  return kDone;
}

Done Rebuilder::StoreFields(Object& object, Register target) {
  for (const auto& [descriptor, value] : std::vector(object.fields)) {
    if (!object.existed() && object.type() == &PyFunction_Type) {
      const std::optional<bridge::PointerField> field = bridge::AsPointerField(descriptor);
      if ((field && field->immutable) || descriptor == CD_FIELD(&PyFunction_Type, "__code__")) continue;
    }
    if (const Object* owner = t_.heap.Find(bridge::AsObject(PyDescr_TYPE(descriptor)));
        owner != nullptr && !owner->existed()) {  // The class is made anew, with other slots.
      if (!value) continue;
      const Register name = replay_.Constant(PyDescr_NAME(descriptor));
      replay_.Call(MethodOf(&PyBaseObject_Type, "__setattr__"), {target, name, CD_TRY(Build(value))});
      continue;
    }
    PyTypeObject* kind = Py_TYPE(descriptor);
    std::vector<Register> arguments = {Load(t_.guards.Constant(descriptor)), target};
    if (value) {
      arguments.push_back(CD_TRY(Build(value)));
    } else if (!object.existed()) {
      continue;
    } else {  // It may have been set only in the trace, and deleting an empty field raises.
      replay_.Call(MethodOf(kind, "__set__"), {arguments[0], target, replay_.Constant(Py_None)});
    }
    replay_.Call(MethodOf(kind, value ? "__set__" : "__delete__"), arguments);
  }
  return kDone;
}

// A null `value` deletes.
Done Rebuilder::StoreItem(Register dict, const Object* existing, Value key, Value value) {
  std::vector<Register> operands = {dict, CD_TRY(Build(key))};
  if (value != nullptr) operands.push_back(CD_TRY(Build(value)));
  const bool of_class = existing->owner && PyType_IsSubtype(AsObject(existing->owner)->type(), &PyType_Type) != 0;
  if (of_class) operands[0] = CD_TRY(Build(existing->owner));  // A class must hear of a change to its dict.
  late_.emplace_back([this, of_class, operands] {
    const bool deletes = operands.size() == 2;
    if (of_class) {
      replay_.Call(MethodOf(&PyType_Type, deletes ? "__delattr__" : "__setattr__"), operands);
    } else if (deletes) {
      replay_.DeleteItem(operands[0], operands[1]);
    } else {
      replay_.SetItem(operands[0], operands[1], operands[2]);
    }
  });
  return kDone;
}

Done Rebuilder::StoreDictChanges(Object& object, Register target) {
  if (!object.payload) {
    for (const auto& [key, value] : object.writes.writes()) CD_TRY(StoreItem(target, &object, key, value));
    for (size_t i = 0; i < object.appended.size(); i += 2) {
      CD_TRY(StoreItem(target, &object, object.appended[i], object.appended[i + 1]));
    }
    return kDone;
  }
  // Keys that are still in their old order stay. The others are deleted, and stored again at the end.
  const Ref contents = CD_TRY(ContentsOf(object.payload.get()));
  const std::span before = ItemsOf(object.snapshot);
  const std::span after = ItemsOf(contents);
  size_t kept = 0;
  for (size_t i = 0; i < before.size(); i += 2) {
    if (kept < after.size() && before[i] == after[kept]) {
      if (before[i + 1] != after[kept + 1]) CD_TRY(StoreItem(target, &object, before[i], after[kept + 1]));
      kept += 2;
    } else {
      CD_TRY(StoreItem(target, &object, before[i], nullptr));
    }
  }
  for (size_t i = kept; i < after.size(); i += 2) CD_TRY(StoreItem(target, &object, after[i], after[i + 1]));
  return kDone;
}

Done Rebuilder::StoreChanges(Object& object) {
  const Register target = Load(object.source);
  PyTypeObject* base = PayloadType(object.type());
  if (base != nullptr && PyType_IsSubtype(base, &PyDict_Type) != 0) return StoreDictChanges(object, target);
  if (object.consumed > 0) {
    static PyObject* const next = bridge::Import("builtins", "next").release();
    const Register none = replay_.Constant(Py_None);
    for (Py_ssize_t i = 0; i < object.consumed; ++i) replay_.Call(next, {target, none});
    return kDone;
  }
  const auto call_later = [&](const char* method, std::initializer_list<PyObject*> arguments) -> Done {
    std::vector<Register> registers = CD_TRY(BuildAll(std::span(arguments.begin(), arguments.end())));
    registers.insert(registers.begin(), target);
    late_.emplace_back([this, call = MethodOf(base, method), registers] { replay_.Call(call, registers); });
    return kDone;
  };
  const char* add = base == &PySet_Type ? "update" : "extend";
  if (!object.payload) return call_later(add, {CD_TRY(bridge::NewTuple(object.appended)).get()});

  // Change no more than the program did, since the caller may be iterating over the container.
  const Ref contents = CD_TRY(ContentsOf(object.payload.get()));
  const std::span before = ItemsOf(object.snapshot);
  const std::span after = ItemsOf(contents);
  if (base == &PySet_Type) {
    CD_TRY(call_later("difference_update", {CD_TRY(Without(before, after)).get()}));
    return call_later(add, {CD_TRY(Without(after, before)).get()});
  }
  if (before.size() != after.size()) {
    CD_TRY(call_later("clear", {}));
    return call_later(add, {contents.get()});
  }
  for (size_t i = 0; i < after.size(); ++i) {
    if (before[i] != after[i])
      CD_TRY(call_later("__setitem__", {CD_TRY(Ref::Steal(PyLong_FromSize_t(i))).get(), after[i]}));
  }
  return kDone;
}

// Two objects that differed in the trace may be one on another call. That matters if either is written or compared.
void Rebuilder::GuardAliases(const std::vector<Object*>& changed) {
  absl::flat_hash_set<const Object*> marked(changed.begin(), changed.end());
  for (const Object* object : changed) {
    if (object->real.get() == guards::AbsentDict()) marked.insert(AsObject(object->owner));
  }
  struct Group {
    std::vector<SourceId> marked;
    std::vector<SourceId> rest;
  };
  absl::flat_hash_map<PyTypeObject*, size_t> group_of;
  std::vector<Group> groups;
  for (const Ref& value : t_.heap.remembered()) {
    const Object& object = *AsObject(value);
    if (!object.existed() || object.kind == Kind::kConstant) continue;
    const auto [entry, added] = group_of.try_emplace(object.type(), groups.size());
    Group& group = added ? groups.emplace_back() : groups[entry->second];
    (object.compared || marked.contains(&object) ? group.marked : group.rest).push_back(object.source);
  }
  for (const Group& group : groups) t_.guards.ExpectDistinct(group.marked, group.rest);
}

Done Rebuilder::Finish() {
  std::vector<Object*> changed;
  for (size_t i = 0; i < t_.heap.remembered().size(); ++i) {  // Building may remember more.
    Object& object = *AsObject(t_.heap.remembered()[i]);
    const bool of_local_class = object.owner && !AsObject(object.owner)->existed();
    if (!object.existed() || of_local_class) continue;
    const bool contents_changed = CD_TRY(IsChanged(object));
    if (contents_changed) CD_TRY(StoreChanges(object));
    if (!object.fields.empty()) CD_TRY(StoreFields(object, Load(object.source)));
    NameMutations(t_, object, contents_changed);
    NoteCarriedTensors(t_, object);
    if (contents_changed || !object.fields.empty()) changed.push_back(&object);
  }
  for (const auto& [function, arguments] : t_.deferred_calls) {
    std::vector<Register> registers;
    registers.reserve(arguments.size());
    for (const Ref& argument : arguments) registers.push_back(CD_TRY(Build(argument)));
    last_.emplace_back([this, call = function.get(), registers] { replay_.Call(call, registers); });
  }
  CD_TRY(FillPending());
  for (const auto& step : late_) step();
  for (const auto& step : last_) step();
  GuardAliases(changed);
  return kDone;
}

}  // namespace dynamo::tracer
