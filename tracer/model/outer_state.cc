#include "tracer/model/outer_state.h"

#include <algorithm>
#include <iterator>

#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/library_types.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

bool IsContainer(PyObject* raw) {
  return PyList_Check(raw) || PyDict_Check(raw) || PySet_Check(raw) || Py_IS_TYPE(raw, Types().deque);
}

Done AppendContents(PyObject* raw, std::vector<Ref>& contents) {
  if (raw == nullptr || !IsContainer(raw)) return kDone;
  const Ref items = CD_TRY(ContentsOf(raw));
  std::ranges::transform(ItemsOf(items), std::back_inserter(contents), Own);
  return kDone;
}

// Adds the traced values that `value` holds directly.
void AppendReferents(Value value, std::vector<Ref>& referents) {
  const Object* object = AsObject(value);
  if (object == nullptr) {
    PyObject* raw = value;
    const bool is_real = PyType_Check(raw) || PyModule_Check(raw) || PyFunction_Check(raw) || PyCFunction_Check(raw);
    if (is_real || PyObject_IS_GC(raw) == 0) return;
    constexpr visitproc kAppend = [](PyObject* referent, void* list) {
      static_cast<std::vector<Ref>*>(list)->push_back(Own(referent));
      return 0;
    };
    Py_TYPE(raw)->tp_traverse(raw, kAppend, &referents);
    return;
  }
  referents.insert(referents.end(), {object->resolved, object->dict});
  if (object->kind == Object::Kind::kInstance) referents.push_back(object->payload);
  for (const auto* list : {&object->parts, &object->appended})
    referents.insert(referents.end(), list->begin(), list->end());
  for (const auto& write : object->writes.writes()) referents.push_back(write.value);
  for (const Object::Field& field : object->fields) referents.push_back(field.value);
  if (const Frame* frame = object->frame.get()) {
    for (const auto* list : {&frame->slots, &frame->stack})
      referents.insert(referents.end(), list->begin(), list->end());
  }
}

Maybe<bool> AreSame(Tracer& t, const Ref& a, const Ref& b) { return a && b ? Is(t, a, b) : a.get() == b.get(); }

}  // namespace

Maybe<OuterState> OuterState::Take(Tracer& t, std::span<const Ref> roots) {
  OuterState state;
  state.deferred_calls_ = t.deferred_calls.size();
  std::vector<Ref> pending(roots.begin(), roots.end());
  std::ranges::copy_if(t.heap.remembered(), std::back_inserter(pending),
                       [](const Ref& value) { return AsObject(value)->existed(); });
  while (!pending.empty()) {
    const Ref value = std::move(pending.back());
    pending.pop_back();
    if (!value || IsPlainValue(value.get()) || state.saved_.contains(value.get())) continue;
    state.saved_.emplace(value.get(), CD_TRY(Save(value)));
    AppendReferents(value, pending);
  }
  return state;
}

Maybe<OuterState::Saved> OuterState::Save(Value value) {
  Saved saved{.value = Own(value)};
  const Object* object = AsObject(value);
  if (object == nullptr) {
    CD_TRY(AppendContents(value, saved.contents));
    if (PyIter_Check(value) != 0) saved.position = PyObject_LengthHint(value, 0);
    return saved;
  }
  // An object's payload and `__dict__` are saved in their own right, but either may not have been made yet.
  saved.contents = object->appended;
  if (!object->existed()) CD_TRY(AppendContents(object->dict.get(), saved.contents));
  saved.writes.assign(object->writes.writes().begin(), object->writes.writes().end());
  saved.fields = object->fields;
  saved.position = object->consumed;
  saved.has_payload = static_cast<bool>(object->snapshot);
  if (const Frame* frame = object->frame.get()) {
    saved.position = frame->next;
    saved.contents.insert(saved.contents.end(), frame->slots.begin(), frame->slots.end());
  }
  return saved;
}

Maybe<bool> OuterState::HasSavedWrites(Tracer& t, Object& dict, const Saved& saved) {
  side_effects::DictWrites now = std::exchange(dict.writes, {});
  for (const auto& [key, value] : saved.writes) CD_TRY(Check(dict.writes.Record(key.get(), value) ? 0 : -1));
  bool same = true;
  for (const auto& write : now.writes()) {
    same = same && CD_TRY(AreSame(t, CD_TRY(DictFind(t, dict.self(), write.key)), now.Find(write.key.get())->value));
  }
  dict.writes = std::move(now);
  return same;
}

Maybe<bool> OuterState::HasSavedFields(Tracer& t, Object& object, const Saved& saved) {
  std::vector<Object::Field> now = std::exchange(object.fields, saved.fields);
  bool same = true;
  for (const auto& [descriptor, value] : now) {
    same = same && CD_TRY(AreSame(t, CD_TRY(ReadField(t, object.self(), descriptor)), value));
  }
  object.fields = std::move(now);
  return same;
}

Maybe<bool> OuterState::IsAsSaved(Tracer& t, Value value, const Saved& saved) {
  Object* object = AsObject(value);
  if (object != nullptr && object->snapshot && !saved.has_payload) {
    if (saved.writes.empty() && saved.contents.empty()) return !CD_TRY(IsChanged(*object));
    return t.Break(Reason::kUnsupportedConstruct, "a nested graph that reads all of a container changed before it");
  }
  const Saved now = CD_TRY(Save(value));
  if (now.position != saved.position || now.contents.size() != saved.contents.size()) return false;
  for (size_t i = 0; i < now.contents.size(); ++i) {
    if (!CD_TRY(AreSame(t, now.contents[i], saved.contents[i]))) return false;
  }
  return object == nullptr || (CD_TRY(HasSavedWrites(t, *object, saved)) && CD_TRY(HasSavedFields(t, *object, saved)));
}

Maybe<std::string> OuterState::FindChange(Tracer& t) const {
  if (t.deferred_calls.size() != deferred_calls_) return std::string("the state of the process");
  for (const auto& [value, saved] : saved_) {
    if (!CD_TRY(IsAsSaved(t, value, saved))) return Describe(t, value);
  }
  for (size_t i = 0; i < t.heap.remembered().size(); ++i) {  // Comparing may remember more.
    const Ref value = t.heap.remembered()[i];
    const bool first_seen_inside = AsObject(value)->existed() && !saved_.contains(value.get());
    if (first_seen_inside && !CD_TRY(IsAsSaved(t, value, {}))) return Describe(t, value);
  }
  return std::string();
}

}  // namespace dynamo::tracer
