// What one fused kernel computes, before any target has decided how to run it.
//
// A loop variable is a graph::Size symbol whose range is the loop's. Variables are named by nesting depth and extent,
// so sibling loops share them. In a softmax, `exp(x[i, j] - max)` is therefore one expression, used both by the loop
// that sums over j and by the loop that stores over j, and a scheduler can see that it need only be computed once.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "codegen/passes/layout.h"
#include "graph/graph.h"

namespace dynamo::codegen {

// The variable of a loop at `depth`; the constant 0 if `extent` is 1.
graph::Size LoopVariable(int depth, graph::Size extent);
graph::Sizes Extents(graph::SizeSpan variables);
graph::Size IterationCount(graph::SizeSpan variables);
// For choices that affect only speed.
inline int64_t TypicalExtent(graph::Size variable) { return HintOf(ExtentOf(variable)); }
inline int64_t TypicalIterations(graph::SizeSpan variables) { return HintOf(IterationCount(variables)); }
bool Contains(graph::SizeSpan variables, graph::Size variable);

// A position in LoopNest::exprs.
using ExprId = int32_t;
inline constexpr ExprId kNoExpr = -1;

// An element of one of the nest's arguments, `index + offset` elements from its pointer.
struct Access {
  int argument = 0;
  graph::Size index;
  ExprId offset = kNoExpr;  // An i64 that depends on data, if there is one.

  friend bool operator==(const Access&, const Access&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Access& self) {
    return H::combine(std::move(state), self.argument, self.index, self.offset);
  }
};

// One scalar for each value of the variables that it depends on.
struct Expr {
  enum class Kind : uint8_t {
    kConstant,        // `constant`.
    kIndex,           // `index`, as an i64.
    kNonNegative,     // Whether `index >= 0`.
    kLoad,            // The element at `access`. With an operand, memory is only touched where that is true.
    kApply,           // `op` of the operands.
    kReduce,          // The operand, folded with `op` over `loops`.
    kTemplateResult,  // The result of the nest's template.
  };

  Kind kind = Kind::kConstant;
  graph::DType dtype{};
  graph::ScalarOp op{};
  graph::Scalar constant;
  graph::Size index;
  Access access;
  absl::InlinedVector<ExprId, 3> operands;
  graph::Sizes loops;  // Outermost first.

  // The operands, and the offset of a load.
  absl::InlinedVector<ExprId, 3> Inputs() const;

  friend bool operator==(const Expr&, const Expr&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Expr& self) {
    return H::combine(std::move(state), self.kind, self.dtype, self.op, self.constant, self.index, self.access,
                      self.operands);
  }
};

// What becomes of a value.
struct Sink {
  enum class Kind : uint8_t {
    kStore,
    kAdd,             // Adds it to the element.
    kRunningSum,      // Stores its sum over the ordered loops so far.
    kRunningProduct,  // Likewise.
    kCheck,           // Fails the run unless it is true. Has no access.
  };

  Kind kind = Kind::kStore;
  ExprId value = kNoExpr;
  Access access;
  graph::Sizes loops;  // The leading part of the domain that it runs in.

  bool is_running() const { return kind == Kind::kRunningSum || kind == Kind::kRunningProduct; }

  friend bool operator==(const Sink&, const Sink&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Sink& self) {
    return H::combine(std::move(state), self.kind, self.value, self.access, self.loops);
  }
};

// A matmul, convolution or attention, which brings its own loops.
struct Template {
  struct Operand {
    Access first;  // Its index is fixed.
    graph::Sizes sizes;
    graph::Sizes strides;

    friend bool operator==(const Operand&, const Operand&) = default;
  };

  std::variant<graph::op::Matmul, graph::op::Convolution, graph::op::Attention> op;
  std::vector<Operand> operands;

  friend bool operator==(const Template&, const Template&) = default;
};

// A plain value that names no buffer, so the nests of equal layers are equal.
struct LoopNest {
  struct Argument {
    graph::DType dtype{};
    bool may_change = false;  // Whether the nest writes this memory, through this argument or another.

    friend bool operator==(const Argument&, const Argument&) = default;
  };

  std::vector<Argument> arguments;
  // Outermost first. With a template, these are the coordinates of its result, and the rest of the nest is its
  // epilogue: no reductions, and every sink a store over the whole domain.
  graph::Sizes domain;
  // The variables of the domain whose iterations depend on each other. The rest may run in any order, or at once.
  graph::Sizes ordered;
  std::optional<Template> head;
  std::vector<Expr> exprs;  // Each after its inputs.
  std::vector<Sink> sinks;

  bool Has(Expr::Kind kind) const;
  bool Has(Sink::Kind kind) const;
  void ForEachIndex(absl::FunctionRef<void(graph::Size& index)> visit);
  // Visits the domain, and the loops of each reduction and sink.
  void ForEachLoopList(absl::FunctionRef<void(graph::Sizes& loops)> visit);

  friend bool operator==(const LoopNest&, const LoopNest&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const LoopNest& self) {
    return H::combine(std::move(state), self.domain, self.exprs, self.sinks);
  }
};

// One line, such as "loops [8, 64] { load*2 add exp store }". A template's operands appear as sizes/strides.
std::string Describe(const LoopNest& nest);

// Roughly how many simple vector instructions `op` takes.
int OpCost(graph::ScalarOp op, graph::DType dtype);

}  // namespace dynamo::codegen
