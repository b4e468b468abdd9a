#include "codegen/loops/dependences.h"

namespace dynamo::codegen {

Dependences::Dependences(const LoopNest& nest) : nest_(nest), users_(nest.exprs.size()) {
  for (ExprId input : SinkInputs(nest)) ++users_[input];
  variables_.reserve(nest.exprs.size());
  for (const Expr& expr : nest.exprs) {
    graph::Sizes variables;
    const auto add = [&](graph::SizeSpan more) {
      for (graph::Size variable : more) {
        if (!Contains(variables, variable) && !Contains(expr.loops, variable)) variables.push_back(variable);
      }
    };
    add(expr.index.Variables());
    add(expr.access.index.Variables());
    for (ExprId input : expr.Inputs()) {
      add(Of(input));
      ++users_[input];
    }
    variables_.push_back(std::move(variables));
  }
}

void Dependences::Traverse(absl::Span<const ExprId> roots, absl::FunctionRef<bool(ExprId)> enter) const {
  std::vector<bool> reached(nest_.exprs.size());
  for (ExprId root : roots) reached[root] = true;
  for (auto id = static_cast<ExprId>(reached.size()); id-- > 0;) {
    if (!reached[id] || !enter(id)) continue;
    for (ExprId input : nest_.exprs[id].Inputs()) reached[input] = true;
  }
}

std::vector<ExprId> SinkInputs(const LoopNest& nest) {
  std::vector<ExprId> inputs;
  for (const Sink& sink : nest.sinks) {
    inputs.push_back(sink.value);
    if (sink.access.offset != kNoExpr) inputs.push_back(sink.access.offset);
  }
  return inputs;
}

}  // namespace dynamo::codegen
