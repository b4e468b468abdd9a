#include "codegen/cpu/loops/streams.h"

namespace dynamo::codegen::cpu {

std::vector<Access> StreamedAccesses(const LoopNest& nest, graph::Size vector_axis) {
  std::vector<Access> accesses;
  const auto consider = [&](const Access& access) {
    if (access.offset != kNoExpr || vector_axis.is_constant() || access.index.CoefficientOf(vector_axis) != 1) return;
    const graph::Size row = access.index - vector_axis;
    graph::Size rest = row;
    for (graph::Size axis : nest.domain) {
      if (!axis.is_constant()) rest = rest.Substitute(axis, 0);
    }
    if (rest != row && rest.is_fixed()) accesses.push_back(access);
  };
  for (const Sink& sink : nest.sinks) {
    if (sink.kind != Sink::Kind::kCheck) consider(sink.access);
  }
  for (const Expr& expr : nest.exprs) {
    if (expr.kind == Expr::Kind::kLoad && expr.operands.empty()) consider(expr.access);
  }
  return accesses;
}

}  // namespace dynamo::codegen::cpu
