// The tensor IR: a functional graph in SSA form over a few primitives.
//
// A value has a dtype and sizes, and no layout. Strides, counted in elements and never negative, exist only at the
// border: on inputs, outputs, write-backs and opaque calls. Nothing broadcasts or converts implicitly.

#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "graph/dtype.h"
#include "graph/scalar.h"
#include "graph/size.h"

namespace dynamo::graph {

// A position in one of a graph's stores. Positions are dense, so a side table can be a vector.
template <typename Tag>
struct Id {
  std::int32_t index = -1;

  bool valid() const { return index >= 0; }
  friend auto operator<=>(const Id&, const Id&) = default;
  template <typename H>
  friend H AbslHashValue(H state, Id id) {
    return H::combine(std::move(state), id.index);
  }
};
using ValueId = Id<struct ValueTag>;
using NodeId = Id<struct NodeTag>;
using ValueIds = absl::InlinedVector<ValueId, 3>;
using ValueSpan = absl::Span<const ValueId>;

// Dimension numbers, never negative.
using Dims = absl::InlinedVector<int, 6>;
using DimSpan = absl::Span<const int>;

struct TensorType {
  DType dtype = DType::kF32;
  Sizes sizes;

  int rank() const { return static_cast<int>(sizes.size()); }
  Size elements() const { return Product(sizes); }
  friend bool operator==(const TensorType&, const TensorType&) = default;
};

enum class ReduceKind : std::uint8_t {
  kSum,  // Integers, f32, f64. A float sum is at least as accurate as eager's cascade, in any order.
  kProd,
  kMin,  // Bools, integers, f32, f64. NaN if any element is.
  kMax,
  kAny,  // Bools.
  kAll,
  kArgMin,  // As kMin, but gives the i64 position of the first NaN, or else of the first least element.
  kArgMax,
};
std::string_view Name(ReduceKind kind);

// The primitives. Each comment starts with the node's operands. There is one result unless it says otherwise.
namespace op {

// (). The contents, before any write-back, of the caller's tensor number `index`. Its pointer addresses its first
// element. Inputs may overlap themselves and each other, unless they are written back to.
struct Input {
  int index = 0;
  Sizes strides;
  bool operator==(const Input&) const = default;
};

// (). Every element is `value`, which has the result's dtype.
struct Constant {
  Scalar value;
  bool operator==(const Constant&) const = default;
};

// (). An i64 tensor: each element is `expression` of its own Coordinates().
struct Iota {
  Size expression;
  bool operator==(const Iota&) const = default;
};

// (operands...), all with the result's sizes.
struct Pointwise {
  ScalarOp op = ScalarOp::kCast;
  bool operator==(const Pointwise&) const = default;
};

// (source). result[c] = source[coordinates(c)]: one expression per source dimension, in the result's Coordinates().
// Every view, broadcast, flip, repeat and sliding window is one of these. The expressions stay in bounds.
struct Reindex {
  Sizes coordinates;
  bool operator==(const Reindex&) const = default;
};

// (source). Adds low[d] elements before and high[d] after each dimension d. Neither is negative.
struct Pad {
  Sizes low;
  Sizes high;
  Scalar value;
  bool operator==(const Pad&) const = default;
};

// (pieces...), which differ only in the size of `dim`.
struct Concat {
  int dim = 0;
  bool operator==(const Concat&) const = default;
};

// (source, indices...). As Reindex, but the coordinate in source dimension indexed_dims[k] is read from indices[k], an
// i64 tensor with the result's sizes, and clamped into bounds. `coordinates` holds 0 for those dimensions.
struct Gather {
  Sizes coordinates;
  Dims indexed_dims;  // Ascending.
  bool operator==(const Gather&) const = default;
};

// (base, updates, indices...). A copy of `base` into which the elements of `updates` are stored or added, one at a time
// in row-major order. Each goes where Gather would have read it: `coordinates` are in the Coordinates() of `updates`,
// and the indices have its sizes. With no indices, this overwrites a view. Adding needs integers, f32 or f64.
struct Scatter {
  Sizes coordinates;
  Dims indexed_dims;  // Ascending.
  bool accumulate = false;
  bool operator==(const Scatter&) const = default;
};

// (source). Drops `dims`. Positions count row-major over `dims`. Min, max and their positions need an element.
struct Reduce {
  ReduceKind kind = ReduceKind::kSum;
  Dims dims;  // Ascending, and not empty.
  bool operator==(const Reduce&) const = default;
};

// (source). The inclusive running kSum or kProd along `dim`. As in eager, f32 accumulates in f64.
struct Scan {
  ReduceKind kind = ReduceKind::kSum;
  int dim = 0;
  bool operator==(const Scan&) const = default;
};

// (bool condition), no result. Unless every element is true the run fails by status, before any outside write.
struct Check {
  bool operator==(const Check&) const = default;
};

// (a [B..., M, K], b [B..., K, N]) -> [B..., M, N], in f32 or f64.
struct Matmul {
  bool operator==(const Matmul&) const = default;
};

// (input [N, C, spatial...], weight [O, C / groups, window...]) -> [N, O, spatial...], in f32 or f64. The lists have an
// entry for each of the one or more spatial dimensions, and both ends are padded with zeros.
struct Convolution {
  Sizes stride;
  Sizes padding;
  Sizes dilation;
  std::int64_t groups = 1;
  bool operator==(const Convolution&) const = default;
};

// (q [B, H, M, D], k [B, G, N, D], v [B, G, N, E], optional mask [B, H, M, N]) -> [B, H, M, E], all f32 or all f64:
// softmax(scale * q k' + mask) v. Head h uses key and value head h / (H / G). If `causal`, row m sees columns n <= m.
// A row whose scores are all -inf gives zeros.
struct Attention {
  double scale = 1;
  bool causal = false;
  bool operator==(const Attention&) const = default;
};

// (operands...) -> any number of results, of any dtype. The host runs the function it knows as `id`. The function
// does not write to its operands, and may fail the run.
struct Call {
  std::int64_t id = 0;
  std::vector<Sizes> operand_strides;  // The layout each operand must be passed in. It may overlap itself.
  std::vector<Sizes> result_strides;   // The layout each result arrives in.
  bool has_effects = false;            // Runs even if unused, once, in program order among such calls.
  bool writes_outside = false;         // Its effects cannot be undone if the run fails later. Implies has_effects.
  bool operator==(const Call&) const = default;
};

}  // namespace op

using Op =
    std::variant<op::Input, op::Constant, op::Iota, op::Pointwise, op::Reindex, op::Pad, op::Concat, op::Gather,
                 op::Scatter, op::Reduce, op::Scan, op::Check, op::Matmul, op::Convolution, op::Attention, op::Call>;

struct Node {
  Op op;
  ValueIds operands;
  ValueIds results;

  template <typename T>
  bool Is() const {
    return std::holds_alternative<T>(op);
  }
  // Null if the node is another primitive.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&op);
  }
  // The first result. Requires one.
  ValueId result() const { return results.front(); }
  // Whether the node must run even if nothing uses its results: a check, or a call with effects.
  bool HasEffects() const;
};

// The caller allocates a fresh buffer with these strides, which do not overlap, and the run fills it with `value`.
struct Output {
  ValueId value;
  Sizes strides;
};

// Stores value[c] at `offset + Dot(c, strides)` elements from the pointer of input number `input`, which has the same
// dtype. The region lies within the input's StorageExtent() and does not overlap itself. Write-backs take effect in
// order, as if after every node has run: all reads of inputs see the old contents.
struct WriteBack {
  int input = 0;
  ValueId value;
  Size offset;
  Sizes strides;
};

// Nodes in program order, each after those it reads. A plain value: copy it freely, and share it between threads while
// nobody adds to it. Adding invalidates references into it, but not ids. The Add methods check nothing; build graphs
// with Builder, or run Verify() afterwards.
class Graph {
 public:
  // Appends a node and makes a value for each result. Inputs must come in the order of their numbers.
  NodeId AddNode(Op op, ValueSpan operands, absl::Span<const TensorType> results);
  void AddOutput(Output output) { outputs_.push_back(std::move(output)); }
  void AddWriteBack(WriteBack write_back) { write_backs_.push_back(std::move(write_back)); }

  int num_nodes() const { return static_cast<int>(nodes_.size()); }
  int num_values() const { return static_cast<int>(values_.size()); }
  std::span<const Node> nodes() const { return nodes_; }
  const Node& node(NodeId id) const { return nodes_[id.index]; }

  const TensorType& type(ValueId id) const { return values_[id.index].type; }
  DType dtype(ValueId id) const { return type(id).dtype; }
  const Sizes& sizes(ValueId id) const { return type(id).sizes; }
  NodeId producer_id(ValueId id) const { return values_[id.index].producer; }
  const Node& producer(ValueId id) const { return node(producer_id(id)); }

  // The results of the Input nodes, by input number.
  std::span<const ValueId> inputs() const { return inputs_; }
  const Sizes& input_strides(int input) const { return std::get<op::Input>(producer(inputs_[input]).op).strides; }
  std::span<const Output> outputs() const { return outputs_; }
  std::span<const WriteBack> write_backs() const { return write_backs_; }

 private:
  struct Value {
    TensorType type;
    NodeId producer;
  };

  std::vector<Node> nodes_;
  std::vector<Value> values_;
  std::vector<ValueId> inputs_;
  std::vector<Output> outputs_;
  std::vector<WriteBack> write_backs_;
};

// A copy without the nodes that no output, write-back or effect needs. Inputs all stay. Ids are renumbered.
Graph RemoveDeadNodes(const Graph& graph);

}  // namespace dynamo::graph
