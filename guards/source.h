// Sources: paths from a frame to a value, such as `self._modules['fc'].__dict__`.
#pragma once

#include <Python.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "bridge/python/layout.h"
#include "bridge/python/ref.h"

namespace dynamo::guards {

// An index into the table that made the source. A source's parents have lower ids than it has.
enum class SourceId : int32_t { kNone = -1 };

struct Source {
  enum class Kind : uint8_t {
    kFunction,       // The frame's function.
    kLocal,          // The frame's value number `index`.
    kConstant,       // `object`.
    kItem,           // The entry `object` of the dict `parent`; null if absent.
    kElement,        // Element `index` of the list or tuple `parent`.
    kInstanceDict,   // The `__dict__` of `parent`; an empty dict stands for one that does not exist yet.
    kPointer,        // The pointer at offset `index` in `parent`; may be null.
    kTypeAttribute,  // The attribute `object` of the class `parent` or its bases; null if absent.
    kCall,           // `object(*arguments)`; null if that raises.
    kLast = kCall,
  };

  Kind kind = Kind::kConstant;
  bool immutable = false;  // For kPointer: the same parent always gives the same object.
  SourceId parent = SourceId::kNone;
  Py_ssize_t index = 0;
  bridge::Ref object;
  std::vector<SourceId> arguments;
  std::string label;  // A variable's or attribute's name. For kCall, a pattern with `{}` for each argument.
};

// The values that sources start from. All are borrowed.
struct FrameValues {
  PyObject* function = nullptr;
  PyObject* const* locals = nullptr;
};

// What kInstanceDict gives for an object whose dict has not been created. Never write to it.
PyObject* AbsentDict();

// Loads any source but a kCall from its parent's value, running no Python code. Borrowed; null if there is no value.
// The parent has the type that it had when the source was made: a check on it always comes first.
inline PyObject* LoadDirect(const Source& source, PyObject* parent, FrameValues frame) {
  switch (source.kind) {
    case Source::Kind::kFunction:
      return frame.function;
    case Source::Kind::kLocal:
      return frame.locals[source.index];
    case Source::Kind::kConstant:
      return source.object.get();
    case Source::Kind::kItem:
      return PyDict_GetItem(parent, source.object.get());
    case Source::Kind::kElement:
      return source.index < Py_SIZE(parent) ? PySequence_Fast_GET_ITEM(parent, source.index) : nullptr;
    case Source::Kind::kInstanceDict: {
      PyObject** slot = bridge::InstanceDictSlot(parent);
      return slot == nullptr || *slot == nullptr ? AbsentDict() : *slot;
    }
    case Source::Kind::kPointer:
      return *bridge::PointerAddress(parent, source.index);
    case Source::Kind::kTypeAttribute:
      return bridge::LookupInType(bridge::AsType(parent), source.object.get());
    case Source::Kind::kCall:
      break;
  }
  return nullptr;
}

// Spells a source as the user would, for messages.
std::string NameOf(std::span<const Source> sources, SourceId id);

}  // namespace dynamo::guards
