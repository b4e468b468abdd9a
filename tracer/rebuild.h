#pragma once

#include <Python.h>

#include <deque>
#include <functional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "side_effects/replay.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// Turns the end state of a trace into a Replay. Only what can be reached from a result or from a changed existing
// object is built, once each, so aliasing and cycles survive and dead tensors are not outputs of the graph.
class Rebuilder {
 public:
  using Register = side_effects::Replay::Register;

  Rebuilder(Tracer& tracer, side_effects::Replay& replay) : t_(tracer), replay_(replay) {}

  // Breaks at the step that made a value if it cannot be rebuilt. Where a break is an error, an exception that was
  // raised is rebuilt without its traceback instead.
  Maybe<Register> Build(Value value);

  // Fills the new objects, applies the writes to existing ones and guards that those have no unknown alias. Call it
  // once, after every Build().
  Done Finish();

  // What Replay::Loaded() and Replay::Output() number: sources, and the recorder's stand-ins.
  std::vector<guards::SourceId>& loaded() { return loaded_; }
  const std::vector<PyObject*>& outputs() const { return outputs_; }

 private:
  Maybe<std::vector<Register>> BuildAll(std::span<PyObject* const> values);
  Register Load(guards::SourceId source);
  Maybe<Register> Create(Value value);
  Maybe<Register> CreateRaw(PyObject* raw);
  Maybe<Register> CreateFromReduce(PyObject* raw);
  Maybe<Register> CreateObject(Object& object);
  Maybe<Register> CreateInstance(Object& object);
  Maybe<Register> CreateFunction(Object& function);
  Failure CannotRebuild(Value value);

  Done FillPending();
  Done Fill(Value value, Register target);
  Done FillContainer(PyObject* raw, Register target);
  Done FillException(Object& exception, Register target);
  Done StoreFields(Object& object, Register target);
  Done StoreItem(Register dict, const Object* existing, Value key, Value value);
  Done StoreChanges(Object& object);
  Done StoreDictChanges(Object& object, Register target);
  void GuardAliases(const std::vector<Object*>& changed);

  Tracer& t_;
  side_effects::Replay& replay_;

  std::vector<guards::SourceId> loaded_;
  std::vector<PyObject*> outputs_;
  absl::flat_hash_map<guards::SourceId, Register> loads_;
  absl::flat_hash_map<PyObject*, std::pair<Ref, Register>> built_;
  std::deque<std::pair<Ref, Register>> unfilled_;
  // Steps that wait until every new object has its attributes: those that hash objects, and stores to existing ones.
  std::vector<std::function<void()>> late_;
  std::vector<std::function<void()>> last_;  // The positions of new iterators, and the deferred calls.
};

}  // namespace dynamo::tracer
