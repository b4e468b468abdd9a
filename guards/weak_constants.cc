#include "guards/weak_constants.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"

namespace dynamo::guards {
namespace {

using bridge::Ref;

bool IsCollectableClass(PyObject* object) {
  return PyType_Check(object) && PyType_HasFeature(bridge::AsType(object), Py_TPFLAGS_HEAPTYPE) != 0 &&
         PyType_HasFeature(bridge::AsType(object), Py_TPFLAGS_IMMUTABLETYPE) == 0;
}

std::span<PyObject* const> ItemsOf(PyObject* tuple) {
  return {PySequence_Fast_ITEMS(tuple), static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

// Null if memory has run out.
PyObject* StandIn() {
  static PyObject* const type = PyObject_CallFunction(bridge::AsObject(&PyType_Type), "s(){}", "<collected>");
  return type;
}

// The class that `object` is, describes a field of, or is an instance of.
PyObject* ClassBehind(PyObject* object) {
  if (PyType_Check(object)) return object;
  const bool is_field = Py_IS_TYPE(object, &PyMemberDescr_Type) || Py_IS_TYPE(object, &PyGetSetDescr_Type);
  return bridge::AsObject(is_field ? PyDescr_TYPE(object) : Py_TYPE(object));
}

bool LeadsToCollectableClass(PyObject* object) { return IsCollectableClass(ClassBehind(object)); }

bool ExpectsIdentity(const Check& check) { return check.kind == Check::Kind::kType || check.kind == Check::Kind::kIs; }

// The code objects and classes without which no value could pass the checks. Some come twice.
std::vector<PyObject*> ExpectedObjects(std::span<const Check> checks) {
  std::vector<PyObject*> objects;
  for (const Check& check : checks) {
    if (!ExpectsIdentity(check)) continue;
    PyObject* expected = check.expected.get();
    if (PyCode_Check(expected)) objects.push_back(expected);
    if (!LeadsToCollectableClass(expected)) continue;
    PyObject* bases = bridge::AsType(ClassBehind(expected))->tp_mro;
    std::ranges::copy_if(ItemsOf(bases), std::back_inserter(objects), IsCollectableClass);
  }
  return objects;
}

// Gives a check of a resolution order or of keys a tuple of its own, which the garbage collector does not look into.
bool TakeOwnTuple(Check& check) {
  if (check.kind != Check::Kind::kEquals && check.kind != Check::Kind::kKeys) return false;
  if (!PyTuple_CheckExact(check.expected.get())) return false;
  if (std::ranges::none_of(ItemsOf(check.expected.get()), LeadsToCollectableClass)) return false;
  Ref copy = bridge::NewTuple(ItemsOf(check.expected.get()));
  if (!copy) return false;
  PyObject_GC_UnTrack(copy.get());
  check.expected = std::move(copy);
  return true;
}

// Notes `position` for each attribute of `type` that could lead back to it.
void AddAttributes(PyObject* type, size_t position, absl::flat_hash_map<PyObject*, size_t>& positions) {
  PyObject* value = nullptr;
  for (Py_ssize_t i = 0; PyDict_Next(bridge::TypeDict(bridge::AsType(type)), &i, nullptr, &value) != 0;) {
    if (PyObject_IS_GC(value) != 0) positions.try_emplace(value, position);
  }
}

// What a class keeps for guards: a dict with a list for each WeakConstants, or null. It is in a field of the class that
// CPython traverses and releases, but never fills.
PyObject*& ShelfOf(PyObject* type) { return bridge::AsType(type)->tp_cache; }

}  // namespace

void WeakConstants::Mention::Replace(PyObject* object) const {
  if (index >= 0) {
    PyTuple_SET_ITEM(ref->get(), index, Py_NewRef(object));
  } else {
    std::ignore = ref->release();
    *ref = Ref::Borrow(object);
  }
}

WeakConstants::WeakConstants(std::span<Source> sources, std::span<Check> checks) {
  const std::vector<PyObject*> expected = ExpectedObjects(checks);
  if (expected.empty()) return;
  static PyMethodDef definition = {"on_death", OnDeath, METH_O, nullptr};
  capsule_ = Ref::Steal(PyCapsule_New(this, nullptr, nullptr));
  const Ref callback = capsule_ ? Ref::Steal(PyCFunction_New(&definition, capsule_.get())) : Ref();
  if (!callback || StandIn() == nullptr) {
    bridge::DropException();
    return;
  }
  PyCapsule_SetContext(capsule_.get(), this);

  absl::flat_hash_map<PyObject*, size_t> positions;
  absl::flat_hash_map<PyObject*, size_t> attributes;
  for (PyObject* object : expected) {
    if (positions.contains(object)) continue;
    Ref watcher = Ref::Steal(PyWeakref_NewRef(object, callback.get()));
    if (!watcher) continue;
    positions[object] = watched_.size();
    if (PyType_Check(object)) {
      positions[bridge::TypeDict(bridge::AsType(object))] = watched_.size();  // It goes with it.
      AddAttributes(object, watched_.size(), attributes);
    }
    watched_.push_back({.watcher = std::move(watcher)});
  }
  // The watched object that `object` is, or that has agreed to keep it.
  const auto find_keeper = [&](PyObject* object) -> Watched* {
    if (const auto found = positions.find(object); found != positions.end()) return &watched_[found->second];
    auto found = attributes.find(object);
    const bool is_attribute = found != attributes.end();
    if (!is_attribute) found = positions.find(ClassBehind(object));
    if (!is_attribute && found == positions.end()) return nullptr;
    Watched& keeper = watched_[found->second];
    return Entrust(bridge::Referent(keeper.watcher.get()), object) ? &keeper : nullptr;
  };
  std::vector<Ref> given_up;  // Released last, since that may be an object's end.
  const auto weaken = [&](PyObject* object, Mention mention) {
    Watched* keeper = object != nullptr ? find_keeper(object) : nullptr;
    if (keeper == nullptr) return;
    keeper->mentions.push_back(mention);
    given_up.push_back(Ref::Steal(object));
  };
  for (Source& source : sources) {
    if (source.kind == Source::Kind::kConstant || source.kind == Source::Kind::kItem)
      weaken(source.object.get(), {&source.object});
  }
  for (Check& check : checks) {
    if (ExpectsIdentity(check)) {
      weaken(check.expected.get(), {&check.expected});
    } else if (TakeOwnTuple(check)) {
      for (Py_ssize_t i = 0; PyObject* item : ItemsOf(check.expected.get())) weaken(item, {&check.expected, i++});
    }
  }
  bridge::DropException();
}

WeakConstants::~WeakConstants() {
  if (capsule_) PyCapsule_SetContext(capsule_.get(), nullptr);  // A collection may have the callback queued.
  for (Watched& watched : watched_) Forget(watched);
  for (const Watched& watched : watched_) {
    PyObject* object = bridge::Referent(watched.watcher.get());
    if (!PyType_Check(object) || ShelfOf(object) == nullptr || !PyDict_CheckExact(ShelfOf(object))) continue;
    const Ref shelf = Ref::Borrow(ShelfOf(object));
    if (PyDict_GetItem(shelf.get(), capsule_.get()) != nullptr) PyDict_DelItem(shelf.get(), capsule_.get());
  }
}

bool WeakConstants::Entrust(PyObject* keeper, PyObject* object) {
  PyObject*& shelf = ShelfOf(keeper);
  if (shelf == nullptr) shelf = PyDict_New();
  const Ref empty = shelf != nullptr && PyDict_CheckExact(shelf) ? Ref::Steal(PyList_New(0)) : Ref();
  PyObject* kept = empty ? PyDict_SetDefault(shelf, capsule_.get(), empty.get()) : nullptr;
  return kept != nullptr && PyList_Append(kept, object) == 0;
}

void WeakConstants::Forget(Watched& watched) {
  for (const Mention& mention : std::exchange(watched.mentions, {})) mention.Replace(StandIn());
}

PyObject* WeakConstants::OnDeath(PyObject* capsule, PyObject* /*watcher*/) {
  auto* self = static_cast<WeakConstants*>(PyCapsule_GetContext(capsule));
  if (self == nullptr) Py_RETURN_NONE;
  self->expired_ = true;
  for (Watched& watched : self->watched_) {
    if (bridge::Referent(watched.watcher.get()) == Py_None) Forget(watched);
  }
  Py_RETURN_NONE;
}

}  // namespace dynamo::guards
