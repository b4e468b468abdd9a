#include "tracer/state/heap.h"

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

PyTypeObject& ObjectType() {
  static PyTypeObject type{};
  return type;
}

void DestroyObject(PyObject* self) {
  Object* object = AsObject(self);
  if (object->tracer != nullptr) {
    (object->previous != nullptr ? object->previous->next : object->tracer->heap.live_) = object->next;
    if (object->next != nullptr) object->next->previous = object->previous;
  }
  // A queue instead of recursion, since a traced linked list may be longer than the C stack is deep.
  thread_local std::vector<Object*> doomed;
  thread_local bool draining = false;
  doomed.push_back(object);
  if (draining) return;
  draining = true;
  while (!doomed.empty()) {
    const Object* next = doomed.back();
    doomed.pop_back();
    delete next;
  }
  draining = false;
}

Heap::~Heap() {
  std::vector<Ref> survivors;
  for (Object* object = live_; object != nullptr; object = object->next) {
    object->tracer = nullptr;
    survivors.push_back(Own(object->self()));
  }
  for (const Ref& survivor : survivors) {
    Object& object = *AsObject(survivor);
    const Object contents = std::move(object);  // The header is plain data, and stays.
  }
}

Ref Heap::New(Object::Kind kind, PyTypeObject* type) {
  auto* object = new Object{.kind = kind,
                            .tracer = &tracer_,
                            .birth = tracer_.step,
                            .class_object = Own(bridge::AsObject(type)),
                            .next = live_};
  if (live_ != nullptr) live_->previous = object;
  live_ = object;
  return Ref::Steal(PyObject_Init(object->self(), &ObjectType()));
}

Object* Heap::Find(PyObject* address) const {
  const auto found = by_address_.find(address);
  return found == by_address_.end() ? nullptr : found->second;
}

void Heap::Remember(PyObject* address, Value object) {
  if (address != nullptr) by_address_[address] = AsObject(object);
  remembered_.push_back(Own(object));
}

Ref& Heap::LazyOf(guards::SourceId source) {
  const auto index = static_cast<size_t>(source);
  if (index >= lazies_.size()) lazies_.resize(2 * index + 1);
  return lazies_[index];
}

const Heap::Origin* Heap::OriginOf(PyObject* raw) const {
  const auto found = origins_.find(raw);
  return found == origins_.end() ? nullptr : &found->second;
}

void Heap::SetOrigin(PyObject* raw, Value owner) {
  origins_.try_emplace(raw, Origin{Own(raw), Own(owner), tracer_.step});
}

}  // namespace dynamo::tracer
