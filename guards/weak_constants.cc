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

// The objects that checks of identity expect, and the bases of those that are classes. Some come twice.
std::vector<PyObject*> ExpectedObjects(std::span<const Check> checks) {
  std::vector<PyObject*> objects;
  for (const Check& check : checks) {
    if (check.kind != Check::Kind::kType && check.kind != Check::Kind::kIs) continue;
    PyObject* expected = check.expected.get();
    if (PyCode_Check(expected)) objects.push_back(expected);
    if (!IsCollectableClass(expected)) continue;
    std::ranges::copy_if(ItemsOf(bridge::AsType(expected)->tp_mro), std::back_inserter(objects), IsCollectableClass);
  }
  return objects;
}

// Gives a check of a resolution order a tuple of its own, which the garbage collector does not look into.
bool TakeOwnTuple(Check& check) {
  if (check.kind != Check::Kind::kEquals || !PyTuple_CheckExact(check.expected.get())) return false;
  if (std::ranges::none_of(ItemsOf(check.expected.get()), IsCollectableClass)) return false;
  Ref copy = bridge::NewTuple(ItemsOf(check.expected.get()));
  if (!copy) return false;
  PyObject_GC_UnTrack(copy.get());
  check.expected = std::move(copy);
  return true;
}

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
  for (PyObject* object : expected) {
    if (positions.contains(object)) continue;
    Ref watcher = Ref::Steal(PyWeakref_NewRef(object, callback.get()));
    if (!watcher) continue;
    positions[object] = watched_.size();
    if (PyType_Check(object))
      positions[bridge::TypeDict(bridge::AsType(object))] = watched_.size();  // It goes with it.
    watched_.push_back({.watcher = std::move(watcher)});
  }
  std::vector<Ref> given_up;  // Released last, since that may be an object's end.
  const auto weaken = [&](PyObject* object, Mention mention) {
    const auto found = positions.find(object);
    if (found == positions.end()) return;
    watched_[found->second].mentions.push_back(mention);
    given_up.push_back(Ref::Steal(object));
  };
  for (Source& source : sources) {
    if (source.kind == Source::Kind::kConstant) weaken(source.object.get(), {&source.object});
  }
  for (Check& check : checks) {
    if (check.kind == Check::Kind::kType || check.kind == Check::Kind::kIs) {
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
}

void WeakConstants::Forget(Watched& watched) {
  for (const Mention& mention : std::exchange(watched.mentions, {})) mention.Replace(StandIn());
}

PyObject* WeakConstants::OnDeath(PyObject* capsule, PyObject* /*watcher*/) {
  auto* self = static_cast<WeakConstants*>(PyCapsule_GetContext(capsule));
  if (self == nullptr) Py_RETURN_NONE;
  self->expired_ = true;
  for (Watched& watched : self->watched_) {
    if (PyWeakref_GET_OBJECT(watched.watcher.get()) == Py_None) Forget(watched);
  }
  Py_RETURN_NONE;
}

}  // namespace dynamo::guards
