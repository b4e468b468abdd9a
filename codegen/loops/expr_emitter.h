// Emits a nest's expressions and sinks at one point of its loops.
#pragma once

#include <utility>

#include "absl/container/inlined_vector.h"
#include "codegen/fusion/loop_nest.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen {

// A point within loops. A loop's body works on a copy of the scope around it.
struct Scope {
  // The one loop, if any, that runs in vectors. Its variable is bound to its value in lane 0.
  struct Vector {
    graph::Size variable;
    int lanes = 1;
    kernel::Value mask;
    graph::Range range;  // Of the variable, in the lanes that the mask sets.
  };

  absl::InlinedVector<std::pair<graph::Size, kernel::Value>, 6> variables;
  Vector vector;
  // By expression, those known here. One that is the same in every lane is a scalar.
  kernel::Values values;

  void Bind(graph::Size variable, kernel::Value value) { variables.emplace_back(variable, value); }
  // Absent if no loop around this point has `variable`.
  kernel::Value Find(graph::Size variable) const;
  bool in_vector() const { return vector.lanes > 1; }
  // `value` with this scope's number of lanes.
  kernel::Value Widen(kernel::Value value) const;
};

// Declares the nest's arguments as the kernel's buffers. The nest and the builder must outlive this.
class ExprEmitter {
 public:
  ExprEmitter(const LoopNest& nest, kernel::Builder& builder);

  Scope OutermostScope() const { return {.values = kernel::Values(nest_.exprs.size())}; }
  // The reductions and the template result that `id` needs must be known in `scope`.
  kernel::Value Evaluate(ExprId id, Scope& scope);
  // Gives `value` to a sink. A running sink stores it as it is.
  void Consume(const Sink& sink, kernel::Value value, Scope& scope);
  // Evaluates, then consumes, each sink that has `depth` loops and is not a running one.
  void EmitSinks(size_t depth, Scope& scope);
  // The element that `access`, which has no offset, reaches in lane 0.
  kernel::Value Pointer(const Access& access, const Scope& scope);
  // The element that `access` reaches, outside any vector loop.
  kernel::Value Element(const Access& access, Scope& scope) { return Locate(access, scope).pointer; }

 private:
  // The elements of an access: lane i is at `pointer + offsets[i]` if there are offsets, else `pointer + i * stride`.
  struct Elements {
    kernel::Value pointer;
    graph::Size stride = 0;
    kernel::Value offsets;
  };

  kernel::Value Compute(const Expr& expr, Scope& scope);
  kernel::Value Apply(const Expr& expr, Scope& scope);
  kernel::Value NonNegative(graph::Size index, const Scope& scope);
  Elements Locate(const Access& access, Scope& scope);
  kernel::Value Load(const Elements& elements, kernel::Value guard, const Scope& scope);
  // `index` in every lane, in the narrowest type that holds it; or as a scalar i64 if the lanes agree.
  kernel::Value IndexInLanes(graph::Size index, const Scope& scope);
  // `index` as `dtype`, with `lanes` added to the vector variable if that is given.
  kernel::Value Index(graph::Size index, const Scope& scope, graph::DType dtype, kernel::Value lanes = {});

  const LoopNest& nest_;
  kernel::Builder& b_;
  kernel::Values pointers_;
};

}  // namespace dynamo::codegen
