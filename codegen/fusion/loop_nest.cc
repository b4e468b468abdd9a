#include "codegen/fusion/loop_nest.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace dynamo::codegen {
namespace {

using graph::ScalarOp;
using graph::Size;

constexpr char kLoopFamily = 'i';

std::string DescribeTemplate(const Template& head) {
  std::string text = std::holds_alternative<graph::op::Matmul>(head.op)        ? "matmul"
                     : std::holds_alternative<graph::op::Convolution>(head.op) ? "convolution"
                                                                               : "attention";
  for (const Template::Operand& operand : head.operands) {
    absl::StrAppend(&text, " ", absl::StrJoin(operand.sizes, "x"), "/", absl::StrJoin(operand.strides, ","));
  }
  return absl::StrCat(text, " ->");
}

std::string_view Name(Sink::Kind kind) {
  switch (kind) {
    case Sink::Kind::kStore:
      return "store";
    case Sink::Kind::kAdd:
      return "accumulate";
    case Sink::Kind::kCheck:
      return "check";
    default:
      return "scan";
  }
}

}  // namespace

Size LoopVariable(int depth, Size extent) { return Size::Variable(kLoopFamily, depth, extent); }

graph::Sizes Extents(graph::SizeSpan variables) {
  graph::Sizes extents;
  for (Size variable : variables) extents.push_back(ExtentOf(variable));
  return extents;
}

Size IterationCount(graph::SizeSpan variables) { return graph::Product(Extents(variables)); }

bool Contains(graph::SizeSpan variables, Size variable) {
  return std::ranges::find(variables, variable) != variables.end();
}

absl::InlinedVector<ExprId, 3> Expr::Inputs() const {
  absl::InlinedVector<ExprId, 3> inputs = operands;
  if (access.offset != kNoExpr) inputs.push_back(access.offset);
  return inputs;
}

bool LoopNest::Has(Expr::Kind kind) const { return std::ranges::find(exprs, kind, &Expr::kind) != exprs.end(); }
bool LoopNest::Has(Sink::Kind kind) const { return std::ranges::find(sinks, kind, &Sink::kind) != sinks.end(); }

void LoopNest::ForEachIndex(absl::FunctionRef<void(Size&)> visit) {
  for (Expr& expr : exprs) {
    if (expr.kind == Expr::Kind::kLoad) visit(expr.access.index);
    if (expr.kind == Expr::Kind::kIndex || expr.kind == Expr::Kind::kNonNegative) visit(expr.index);
  }
  for (Sink& sink : sinks) visit(sink.access.index);
}

void LoopNest::ForEachLoopList(absl::FunctionRef<void(graph::Sizes&)> visit) {
  visit(domain);
  for (Expr& expr : exprs) {
    if (expr.kind == Expr::Kind::kReduce) visit(expr.loops);
  }
  for (Sink& sink : sinks) visit(sink.loops);
}

std::string Describe(const LoopNest& nest) {
  std::vector<std::pair<std::string, int>> counts;
  const auto count = [&](std::string_view name) {
    const auto known = std::ranges::find(counts, name, &std::pair<std::string, int>::first);
    ++(known == counts.end() ? counts.emplace_back(name, 0) : *known).second;
  };
  for (const Expr& expr : nest.exprs) {
    if (expr.kind == Expr::Kind::kLoad) count(expr.access.offset == kNoExpr ? "load" : "gather");
    if (expr.kind == Expr::Kind::kApply) count(graph::Name(expr.op));
    if (expr.kind == Expr::Kind::kReduce)
      count(absl::StrCat("reduce_", graph::Name(expr.op), graph::ToString(Extents(expr.loops))));
  }
  for (const Sink& sink : nest.sinks) count(Name(sink.kind));
  const auto append_count = [](std::string* out, const std::pair<std::string, int>& entry) {
    absl::StrAppend(out, entry.first, entry.second > 1 ? absl::StrCat("*", entry.second) : "");
  };
  return absl::StrCat(nest.head ? DescribeTemplate(*nest.head) : "loops", " ", graph::ToString(Extents(nest.domain)),
                      " { ", absl::StrJoin(counts, " ", append_count), " }");
}

int OpCost(ScalarOp op, graph::DType dtype) {
  switch (op) {
    case ScalarOp::kDiv:
    case ScalarOp::kSqrt:
      return 5;
    case ScalarOp::kRsqrt:
      return 10;
    case ScalarOp::kFloorDiv:
    case ScalarOp::kTruncDiv:
    case ScalarOp::kFloorMod:
    case ScalarOp::kTruncMod:
    case ScalarOp::kPow:
      return 60;
    default:
      if (op < ScalarOp::kExp) return 1;
      return dtype == graph::DType::kF64 ? 40 : 16;  // The transcendental functions.
  }
}

}  // namespace dynamo::codegen
