#pragma once

#include <Python.h>

#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// The state of all that a function could reach, taken before it is traced. A body of `torch.cond` or the like runs any
// number of times, so it may change only what it creates itself.
class OuterState {
 public:
  // Covers every existing object, and whatever the trace made that those or `roots` lead to.
  static Maybe<OuterState> Take(Tracer& t, std::span<const Ref> roots);

  // Names something that is no longer as it was, or is empty. What has been changed and put back does not count.
  Maybe<std::string> FindChange(Tracer& t) const;

 private:
  struct Saved {
    Ref value;
    std::vector<Ref> contents;
    std::vector<side_effects::DictWrites::Write> writes;
    std::vector<Object::Field> fields;
    Py_ssize_t position = 0;  // Of an iterator or a generator.
    bool has_payload = false;
  };

  static Maybe<Saved> Save(Value value);
  static Maybe<bool> IsAsSaved(Tracer& t, Value value, const Saved& saved);
  static Maybe<bool> HasSavedWrites(Tracer& t, Object& dict, const Saved& saved);
  static Maybe<bool> HasSavedFields(Tracer& t, Object& object, const Saved& saved);

  absl::flat_hash_map<PyObject*, Saved> saved_;
  size_t deferred_calls_ = 0;
};

}  // namespace dynamo::tracer
