#pragma once

#include <Python.h>

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tracer/state/object.h"

namespace dynamo::tracer {

// The Objects of one trace, and which of them stands for which real or raw object. Objects are reference counted;
// the heap's destructor empties the survivors, which breaks their cycles and releases everything of the user's.
class Heap {
 public:
  explicit Heap(Tracer& tracer) : tracer_(tracer) {}
  ~Heap();
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  Ref New(Object::Kind kind, PyTypeObject* type);

  // The one Object for the real object or the stand-in at this address, or null.
  Object* Find(PyObject* address) const;
  // Makes `object` the one for `address`, which it must keep alive. Null gives it no address.
  void Remember(PyObject* address, Value object);
  // Makes a remembered `object` the one for a second address too.
  void Alias(PyObject* address, Object& object) { by_address_[address] = &object; }
  // Those that Remember() was given, in order.
  std::span<const Ref> remembered() const { return remembered_; }

  // The lazy value of each source, so that reading one twice gives one value.
  Ref& LazyOf(guards::SourceId source);

  // What is known of a raw object that has an identity.
  struct Origin {
    Ref raw;
    Ref owner;          // The Object that it is the payload or the `__dict__` of, or the lazy value it was made from.
    int64_t birth = 0;  // For an iterator or the like: the step that made it.
  };
  const Origin* OriginOf(PyObject* raw) const;
  void SetOrigin(PyObject* raw, Value owner);

 private:
  friend void DestroyObject(PyObject* self);

  Tracer& tracer_;
  Object* live_ = nullptr;
  absl::flat_hash_map<PyObject*, Object*> by_address_;
  std::vector<Ref> remembered_;
  std::vector<Ref> lazies_;
  absl::flat_hash_map<PyObject*, Origin> origins_;
};

// The `tp_dealloc` of ObjectType().
void DestroyObject(PyObject* self);

}  // namespace dynamo::tracer
