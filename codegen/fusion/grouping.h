// Fusion's decisions: for each future kernel, which elements of which values it computes, loads and stores.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/fusion/schedule.h"
#include "codegen/passes/layout.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// A strided tensor within a buffer. The offset and the strides count elements.
struct View {
  int buffer = 0;
  graph::Size offset = 0;
  graph::Sizes strides;
};

// A position in Grouping::uses.
using UseId = int32_t;
using UseIds = absl::InlinedVector<UseId, 3>;

// A group's need for `value[index]`.
struct Use {
  int group = 0;
  graph::ValueId value;
  graph::Sizes index;
  // The element is needed only where none of these is negative. Elsewhere the index may be out of bounds.
  graph::Sizes guard;
  // The loops around it, outermost first, as far as the last that the index or the guard depends on.
  graph::Sizes scope;

  // Whether the group computes the element from `operands`, rather than loading it from the value's home.
  bool computed = false;
  UseIds operands;
  graph::Sizes reduced;                           // For a reduction, its loops.
  absl::InlinedVector<graph::Sizes, 1> branches;  // For a pad or a concat, the guard that selects each operand.
  std::optional<View> source;                     // Where a gather's source is; or what to load, if not the home.
};

struct GroupSink {
  Sink::Kind kind = Sink::Kind::kStore;
  UseId use = 0;
  graph::Sizes loops;
  View view;
  graph::Sizes coordinates;  // Within the view.
  // For a scatter: its result, and the indices that stand for the coordinates of its indexed dimensions.
  graph::ValueId scatter;
  UseIds indices;
};

struct Group {
  std::optional<graph::NodeId> call;  // If set, the group is this opaque call and nothing else.
  std::optional<UseId> head;          // The use that a template computes, making the rest its epilogue.
  std::vector<View> operands;         // Of the call or the template.

  graph::Sizes domain;
  graph::Sizes ordered;
  std::vector<GroupSink> sinks;
  int size = 0;  // A measure of its code.
  int reductions = 0;
};

struct Grouping {
  std::vector<Buffer> buffers;
  std::vector<Use> uses;
  std::vector<Group> groups;  // The last runs first.
  // By value. A value that has none is never in memory.
  std::vector<std::optional<View>> homes;
};

// The bounds of `index` as conditions for a guard, without those that always hold. Nothing if one never holds.
std::optional<graph::Sizes> BoundsGuard(graph::SizeSpan index, graph::SizeSpan sizes);

// If `use` visits each element of its value exactly once as the loops of its scope run, each loop's variable in terms
// of the value's Coordinates().
std::optional<graph::Sizes> InvertUse(const graph::Graph& graph, const Use& use);

// The value that a template reads as its operand `k`. It widens weights of 16 bits by itself, so that is what a cast
// starts from.
graph::ValueId OperandInMemory(const graph::Graph& graph, const graph::Node& node, size_t k);

}  // namespace dynamo::codegen
