#pragma once

#include <Python.h>

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "guards/check.h"
#include "guards/source.h"

namespace dynamo::guards {

// Collects the sources that a trace reads and the checks that it relies on. Asking twice for the same source or check
// gives one. Checks run in the order given, so check an object's type before making a source that looks inside it.
// Owns a reference to each constant and expected value, and to nothing that a source loads. Needs the GIL.
class GuardSet {
 public:
  struct Parts {
    std::vector<Source> sources;
    std::vector<Check> checks;
    std::vector<std::pair<std::string, Condition>> conditions;  // Each with its description.
    std::vector<Origin> origins;
  };
  struct Place {
    PyCodeObject* code = nullptr;  // Null if unknown. It is not kept.
    int line = 0;
  };

  // Refuses an index that is out of range, and a part that lacks what its kind needs. The frame has `local_count`
  // values. Offsets, functions and the order of checks are taken on trust. Add nothing to the result.
  static absl::StatusOr<GuardSet> FromParts(Parts parts, size_t local_count);
  const Parts& parts() const { return parts_; }

  // Each check that is added from now on has the origin that `locator` gives then. An empty one ends that.
  void SetLocator(std::function<Place()> locator) { locator_ = std::move(locator); }

  SourceId Function(std::string_view name);
  SourceId Local(Py_ssize_t index, std::string_view name);
  SourceId Constant(PyObject* object);

  SourceId Item(SourceId dict, PyObject* key);
  SourceId Element(SourceId sequence, Py_ssize_t index);
  SourceId InstanceDict(SourceId owner);
  // `label` is ".attribute", or the name of a closure variable.
  SourceId Pointer(SourceId owner, bridge::PointerField field, std::string_view label);
  SourceId TypeAttribute(PyTypeObject* type, PyObject* name);
  // `function` must have no effect that a program could see. It may run Python code only if all its arguments are
  // constants: such calls are made first, before any borrowed value is loaded. `pattern` is like "len({})".
  SourceId Call(PyObject* function, std::vector<SourceId> arguments, std::string_view pattern);

  void ExpectPresent(SourceId source, bool present);
  void ExpectType(SourceId source, PyTypeObject* type);
  void ExpectIs(SourceId source, PyObject* object);
  void ExpectEquals(SourceId source, PyObject* constant);
  void ExpectLength(SourceId source, Py_ssize_t length);
  void ExpectKeys(SourceId dict, PyObject* keys);
  void ExpectTensor(SourceId source, bridge::TensorFacts facts);
  void ExpectSame(SourceId source, SourceId other);
  // No object of `marked` is also another of `marked` or one of `rest`.
  void ExpectDistinct(std::span<const SourceId> marked, std::span<const SourceId> rest);
  // `symbols` has an int for each of the symbols of `facts`.
  void ExpectSizes(std::vector<SourceId> symbols, SizeFacts facts);
  // Keeps one condition for each `description`.
  void Expect(std::string description, Condition condition);

  // Removes the checks and conditions at these positions, and keeps evaluation safe without them. Where a remaining
  // load or one of `gathered` relies on an object's type, a weaker check stays. One of `graph_inputs` that no longer
  // has its facts is gathered as None. A check of sizes stays whole, since kernels rely on it. Add nothing afterwards.
  void Drop(std::span<const size_t> checks, std::span<const size_t> conditions, std::span<const SourceId> gathered,
            std::span<const SourceId> graph_inputs);

  std::string NameOf(SourceId id) const { return guards::NameOf(parts_.sources, id); }
  const Source& source(SourceId id) const { return parts_.sources[static_cast<size_t>(id)]; }

 private:
  friend class GuardProgram;

  SourceId Intern(Source::Kind kind, SourceId parent, Py_ssize_t index, PyObject* object, std::string_view label = {});
  // Returns null if the source already has a check of this kind.
  Check* Add(Check::Kind kind, SourceId source, PyObject* expected = nullptr, SourceId other = SourceId::kNone);

  int32_t CurrentOrigin();

  Parts parts_;
  std::function<Place()> locator_;
  absl::flat_hash_map<std::pair<std::string, int>, int32_t> known_origins_;
  absl::flat_hash_map<std::tuple<Source::Kind, SourceId, Py_ssize_t, PyObject*>, SourceId> known_sources_;
  absl::flat_hash_map<std::pair<PyObject*, std::vector<SourceId>>, SourceId> known_calls_;
  absl::flat_hash_set<std::tuple<Check::Kind, SourceId, SourceId>> known_checks_;
  absl::flat_hash_set<std::string> known_conditions_;
};

}  // namespace dynamo::guards
