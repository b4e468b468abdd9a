#include "codegen/cpu/loops/template_emitter.h"

#include <variant>
#include <vector>

#include "codegen/cpu/loops/streams.h"
#include "codegen/cpu/templates/attention.h"
#include "codegen/cpu/templates/convolution.h"
#include "codegen/cpu/templates/matmul.h"
#include "codegen/loops/expr_emitter.h"

namespace dynamo::codegen::cpu {
namespace {

namespace op = graph::op;

constexpr double kMultiplyAddsPerSecond = 5e10;

std::vector<int64_t> ToVector(IntSpan values) { return {values.begin(), values.end()}; }

ConvolutionProblem ProblemOf(const op::Convolution& convolution, const std::vector<StridedTensor>& operands,
                             graph::SizeSpan result_coordinates) {
  ConvolutionProblem problem = {.input = operands[0],
                                .weight = operands[1],
                                .stride = ToVector(Constants(convolution.stride)),
                                .padding = ToVector(Constants(convolution.padding)),
                                .dilation = ToVector(Constants(convolution.dilation)),
                                .groups = convolution.groups};
  problem.result_sizes = Extents(result_coordinates.subspan(2));
  return problem;
}

AttentionProblem ProblemOf(const op::Attention& attention, const std::vector<StridedTensor>& operands) {
  AttentionProblem problem = {.query = operands[0],
                              .key = operands[1],
                              .value = operands[2],
                              .causal = attention.causal,
                              .scale = attention.scale};
  if (operands.size() > 3) problem.mask = operands[3];
  return problem;
}

}  // namespace

void EmitTemplate(const LoopNest& nest, const Machine& machine, Packing* packing, kernel::Builder& builder) {
  const Memo memo = builder.Scratch(graph::DType::kI64, 1);  // It comes first, where ClearMemo expects it.
  ExprEmitter exprs(nest, builder);
  std::vector<StridedTensor> operands;
  for (const Template::Operand& operand : nest.head->operands) {
    operands.push_back({exprs.Pointer(operand.first, {}), operand.sizes, operand.strides});
  }

  const auto* convolution = std::get_if<op::Convolution>(&nest.head->op);
  const graph::Size vector_axis = convolution != nullptr ? nest.domain[1] : nest.domain.back();
  const auto epilogue = [&](const ResultVector& result) {
    Scope scope = exprs.OutermostScope();
    for (size_t d = 0; d < nest.domain.size(); ++d) scope.Bind(nest.domain[d], result.coordinates[d]);
    kernel::Value value = result.value;
    if (!vector_axis.is_constant()) {
      scope.vector = {vector_axis, value.lanes(), result.mask, vector_axis.range()};
    } else if (value.lanes() > 1) {
      value = builder.Extract(value, 0);
    }
    for (size_t id = 0; id < nest.exprs.size(); ++id) {
      if (nest.exprs[id].kind == Expr::Kind::kTemplateResult) scope.values[id] = value;
    }
    exprs.EmitSinks(nest.domain.size(), scope);
  };

  const auto prefetch = [&](const kernel::Values& coordinates) {
    Scope scope = exprs.OutermostScope();
    for (size_t d = 0; d < nest.domain.size(); ++d) scope.Bind(nest.domain[d], coordinates[d]);
    for (const Access& access : StreamedAccesses(nest, vector_axis)) builder.Prefetch(exprs.Pointer(access, scope), 2);
  };

  if (convolution != nullptr) {
    ConvolutionProblem problem = ProblemOf(*convolution, operands, nest.domain);
    problem.packing = packing;
    problem.prefetch = prefetch;
    problem.memo = memo;
    EmitConvolution(builder, problem, machine, epilogue);
  } else if (const auto* attention = std::get_if<op::Attention>(&nest.head->op)) {
    EmitAttention(builder, ProblemOf(*attention, operands), machine, epilogue);
  } else {
    EmitMatmul(builder, {operands[0], operands[1], packing, prefetch, memo}, machine, epilogue);
  }
}

double EstimateTemplateSeconds(const LoopNest& nest) {
  const Ints second = Hints(nest.head->operands[1].sizes);
  double for_each_result = 1;
  if (std::holds_alternative<op::Convolution>(nest.head->op)) {
    for (size_t d = 1; d < second.size(); ++d) for_each_result *= static_cast<double>(second[d]);
  } else {
    const double products = std::holds_alternative<op::Attention>(nest.head->op) ? 2 : 1;
    for_each_result = products * static_cast<double>(second[second.size() - 2]);
  }
  return static_cast<double>(TypicalIterations(nest.domain)) * for_each_result / kMultiplyAddsPerSecond;
}

}  // namespace dynamo::codegen::cpu
