#pragma once

#include <Python.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "bridge/python/ref.h"
#include "tracer/break_reason.h"

namespace dynamo::tracer {

// What the attempts at one frame hand on to the next. It holds real objects only.
struct Lessons {
  // A call of a function under `assume_constant_result`, which no later attempt makes again.
  struct ConstantCall {
    bridge::Ref function;
    bridge::Ref result;
  };
  std::vector<ConstantCall> constant_calls;  // In program order.

  // The functions under `allow_in_graph` whose bodies could not be traced, each with the obstacle.
  std::vector<std::pair<bridge::Ref, BreakReport>> opaque;
  // The names of the sizes and ints that must not be symbolic, since a function of PyTorch needs them as numbers.
  absl::flat_hash_set<std::string> constant_sizes;
  bool retry = false;  // The attempt stopped only to add to these, so the next may get further.

  std::vector<bridge::Ref> entered;  // Code objects, in order of first entry.
  absl::flat_hash_set<PyObject*> is_entered;
};

}  // namespace dynamo::tracer
