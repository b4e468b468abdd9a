#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "bridge/python/layout.h"
#include "bridge/python/ref.h"
#include "guards/guard_set.h"
#include "guards/weak_constants.h"

namespace dynamo::guards {

// A GuardSet as a flat program that loads each source once, runs the checks, and gathers the values that compiled code
// needs. Needs the GIL; several threads may use one program.
//
// Most of what a model reads sits in dicts and classes that never change. So after a pass the program is *sealed*: each
// step whose outcome follows from an unchanged dict or class is replaced by a comparison of that dict's or class's
// version. When a version differs, the whole program runs, and is sealed again if it passes. Tensors are read on every
// call, since nothing reports `weight.data = ...`. The program keeps alive nothing that it loads, nor the classes and
// code objects that it expects: when one of those dies, it fails for good.
class GuardProgram {
 public:
  // `gathered` are the sources whose values Evaluate() hands out.
  GuardProgram(GuardSet guards, std::vector<SourceId> gathered);
  GuardProgram(GuardProgram&&) = default;
  GuardProgram(const GuardProgram& other);  // The copy starts unsealed.
  GuardProgram& operator=(GuardProgram other) noexcept;

  // Whether all checks pass. If so, writes a new reference for each gathered source to `out`. Leaves no error set.
  bool Evaluate(FrameValues frame, PyObject** out);

  // Why Evaluate() fails on `frame`, or empty if it does not.
  std::string ExplainFailure(FrameValues frame) const;

  // Every failure but those that follow from another, each with its origin as in DescribeWithOrigins().
  std::vector<std::string> ExplainAllFailures(FrameValues frame) const;

  // One line for each check.
  std::vector<std::string> Describe() const;
  // The same lines, each followed by "  # file:line" where its origin is known.
  std::vector<std::string> DescribeWithOrigins() const;

  // Whether it fails for good, because an object that it expects has died.
  bool expired() const { return weak_->expired(); }

  size_t check_count() const { return conditions_.size() + checks_.size() - gathered_.size(); }
  size_t gathered_count() const { return gathered_.size(); }

 private:
  struct Step {
    enum class Kind : uint8_t {
      kLoad,         // Source number `index`.
      kCheck,        // Check number `index`.
      kWords,        // Sealed only: the next `index` of `words_` hold.
      kDictVersion,  // Sealed only: the dict that source `index` just loaded has the version that it had.
    };
    Kind kind;
    int32_t index;
  };
  struct DictHistory {
    uint64_t version = 0;
    int changes = 0;
  };
  enum class Verdict : uint8_t { kPass, kFail, kStale };
  class Sealer;

  void Schedule(SourceId id, std::vector<bool>& scheduled);
  // Returns false if a source that this one needs has no value. `owned` keeps the results of calls alive.
  bool Load(int32_t id, FrameValues frame, PyObject** values, std::vector<bridge::Ref>& owned) const;
  // Returns the step that failed, or null.
  const Step* RunAll(FrameValues frame, PyObject** values, std::vector<bridge::Ref>& owned) const;
  Verdict RunSealed(FrameValues frame, std::vector<bridge::Ref>& owned);
  void Gather(PyObject* const* values, PyObject** out) const;
  std::string OriginOf(const Check& check) const;

  std::vector<Source> sources_;
  std::vector<Check> checks_;
  std::vector<std::pair<std::string, Condition>> conditions_;
  std::vector<Origin> origins_;
  std::vector<SourceId> gathered_;
  std::vector<Check> usable_;  // Those of kind kUsable, which are no steps.
  std::vector<Step> steps_;
  std::unique_ptr<WeakConstants> weak_;  // It points into `sources_` and `checks_`.

  bool sealed_ = false;
  bool busy_ = false;  // A call into Python let another evaluation in, which must leave the sealed state alone.
  std::vector<Step> sealed_steps_;
  std::vector<bridge::Word> words_;
  std::vector<std::pair<PyObject*, const bridge::TensorFacts*>> pinned_tensors_;
  std::vector<PyObject*> sealed_values_;  // Borrowed, and valid only once the words before their use have held.
  std::vector<DictHistory> history_;      // By source.
};

}  // namespace dynamo::guards
