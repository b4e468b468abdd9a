#include "side_effects/dict_writes.h"

namespace dynamo::side_effects {

using bridge::Ref;

const DictWrites::Write* DictWrites::Find(PyObject* key) const {
  PyObject* position = last_write_ ? PyDict_GetItem(last_write_.get(), key) : nullptr;
  return position == nullptr ? nullptr : &writes_[PyLong_AsSsize_t(position)];
}

bool DictWrites::Record(PyObject* key, Ref value) {
  // Storing twice needs only the last value, at the first store's place in the order.
  if (const Write* last = Find(key); last != nullptr && last->value && value) {
    writes_[last - writes_.data()].value = std::move(value);
    return true;
  }
  if (!last_write_) last_write_ = Ref::Steal(PyDict_New());
  const Ref position = bridge::NewInt(std::ssize(writes_));
  if (!last_write_ || !position || PyDict_SetItem(last_write_.get(), key, position.get()) < 0) return false;
  writes_.push_back({Ref::Borrow(key), std::move(value)});
  return true;
}

}  // namespace dynamo::side_effects
