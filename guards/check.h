// Checks: the facts about sources that compiled code relies on.
#pragma once

#include <Python.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bridge/python/ref.h"
#include "bridge/torch/tensor_facts.h"
#include "graph/size_context.h"
#include "guards/source.h"

namespace dynamo::guards {

// A fact about the process rather than about a source. `holds` may run Python code, and leaves no error set.
struct Condition {
  std::function<bool()> holds;
  std::function<std::string()> explain;  // Why it does not hold now.
  // What it takes to make the two functions again: a stable name, and a tuple, or null if there are no arguments.
  std::string kind = {};
  bridge::Ref arguments = {};
};

// The line of the user's code that first relied on a check.
struct Origin {
  std::string file;
  int line = 0;
};

struct SizeFacts {
  std::vector<graph::Size> symbols;  // s0, s1, ..., whose ranges count too.
  std::vector<graph::Condition> conditions;
};

struct Check {
  enum class Kind : uint8_t {
    kPresent,
    kAbsent,
    kType,      // Its exact type is `expected`.
    kIs,        // It is `expected`.
    kEquals,    // SameConstant() to `expected`.
    kLength,    // A list, tuple or dict of `length` items.
    kKeys,      // A dict whose keys, in order, are the tuple `expected`.
    kTensor,    // Has `facts`.
    kSame,      // It is `others[0]`.
    kDistinct,  // Each of the first `length` of `others` is none of the rest of them. Has no `source`.
    // What is left of checks that were dropped; see GuardSet::Drop().
    kLayout,  // Its memory is laid out as that of an instance of `expected` is.
    kUsable,  // Its exact type is `expected` and it has `facts`. If not, it is gathered as None, and nothing fails.
    kSizes,   // `others` are ints, and as the values of the symbols they satisfy `sizes`. Has no `source`.
    kLast = kSizes,
  };

  Kind kind = Kind::kPresent;
  SourceId source = SourceId::kNone;
  bridge::Ref expected;
  Py_ssize_t length = 0;
  std::vector<SourceId> others;
  std::shared_ptr<const bridge::TensorFacts> facts;
  int32_t origin = -1;  // A position in the table of origins, if known.
  std::shared_ptr<const SizeFacts> sizes = nullptr;

  bool has_source() const { return kind != Kind::kDistinct && kind != Kind::kSizes; }
};

// Whether no program could tell two immutable values apart but by `is`. Stricter than `==`: 1, 1.0 and True differ,
// as do 0.0 and -0.0, and a NaN is the same as itself.
bool SameConstant(PyObject* a, PyObject* b);

// The keys or the values of a dict, or of an OrderedDict in its own order, as a tuple. Ignores a subclass's overrides.
bridge::Ref KeysOf(PyObject* dict);
bridge::Ref ValuesOf(PyObject* dict);

// Whether `check` holds, given the value of each source by id. Leaves no error set.
bool Holds(const Check& check, PyObject* const* values);

// What `check` requires, such as "type(x) is list".
std::string Describe(const Check& check, std::span<const Source> sources);

// Why `check` does not hold, naming the variable.
std::string Explain(const Check& check, std::span<const Source> sources, PyObject* const* values);

}  // namespace dynamo::guards
