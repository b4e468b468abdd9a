#pragma once

#include <Python.h>

#include <span>
#include <vector>

#include "bridge/python/ref.h"

namespace dynamo::side_effects {

// Holds back the writes that a trace makes to a dict that existed before it, and lets later reads see them. Only the
// keys that are written are known, so the rest of the dict may differ from call to call. Applying writes() in order
// gives the contents and the key order that the original writes would have. Keys must hash without running Python
// code. Needs the GIL.
class DictWrites {
 public:
  struct Write {
    bridge::Ref key;
    bridge::Ref value;  // Null deletes the key, which is then present.
  };

  // The last write to `key`, or null if it has none.
  const Write* Find(PyObject* key) const;

  // `value` may be null, to delete. Returns false with an exception set if memory runs out.
  bool Record(PyObject* key, bridge::Ref value);

  std::span<const Write> writes() const { return writes_; }
  bool empty() const { return writes_.empty(); }

 private:
  std::vector<Write> writes_;
  bridge::Ref last_write_;  // A dict from each key to its position in `writes_`.
};

}  // namespace dynamo::side_effects
