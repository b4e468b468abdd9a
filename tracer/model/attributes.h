// Attribute lookup, descriptors and instance state, as `object`, `type`, modules and `super` implement them.
// Names are raw strings.
#pragma once

#include <Python.h>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// The attribute of `type` or its bases, with no descriptor applied. Null if there is none.
Maybe<Ref> Lookup(Tracer& t, PyTypeObject* type, PyObject* name);

Ref GetAttr(Tracer& t, Value owner, PyObject* name);
// Null where GetAttr() raises AttributeError.
Maybe<Ref> FindAttr(Tracer& t, Value owner, PyObject* name);
// A null `value` deletes.
Done SetAttr(Tracer& t, Value owner, PyObject* name, Value value);

// What the C implementation `slot` of `__getattribute__` or `__setattr__` does, past any override.
Ref GetAttrWith(Tracer& t, const void* slot, Value owner, PyObject* name);
Done SetAttrWith(Tracer& t, const void* slot, Value owner, PyObject* name, Value value);

// `attribute.__get__(instance, type)` if it is a descriptor, else `attribute`. `instance` may be null.
Ref Bind(Tracer& t, Value attribute, Value instance, PyTypeObject* type);
// `descriptor.__set__(instance, value)`, or `__delete__` if `value` is null.
Done Assign(Tracer& t, Value descriptor, Value instance, Value value);

// The same, for a descriptor whose `__get__` or `__set__` is that of the C type `kind`.
Ref BindWith(Tracer& t, const PyTypeObject* kind, Value attribute, Value instance, PyTypeObject* type);
Done AssignWith(Tracer& t, const PyTypeObject* kind, Value descriptor, Value instance, Value value);

Ref NewMethod(Tracer& t, Value function, Value self);
Ref NewSuper(Tracer& t, Value type, Value self);

}  // namespace dynamo::tracer
