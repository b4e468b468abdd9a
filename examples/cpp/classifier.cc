// Builds softmax(x W + b) as a graph, compiles it in this process, and runs it. There is no Python and no PyTorch.
#include <array>
#include <cstdio>
#include <utility>

#include "codegen/compile.h"
#include "graph/builder.h"

namespace {

namespace graph = dynamo::graph;

constexpr int kRows = 2;
constexpr int kFeatures = 4;
constexpr int kClasses = 3;

absl::StatusOr<graph::Graph> Classifier() {
  graph::Builder b;
  const graph::ValueId x = b.Input({graph::DType::kF32, {kRows, kFeatures}});
  const graph::ValueId weight = b.Input({graph::DType::kF32, {kFeatures, kClasses}});
  const graph::ValueId bias = b.Input({graph::DType::kF32, {kClasses}});
  const auto spread = [&](graph::ValueId value) { return b.Expand(value, {kRows, kClasses}); };
  const auto by_row = [&](graph::ReduceKind kind, graph::ValueId value) {
    return spread(b.Reduce(kind, value, {1}, /*keep_dims=*/true));
  };

  const graph::ValueId logits = b.Add(b.Matmul(x, weight), spread(bias));
  const graph::ValueId powers = b.Unary(graph::ScalarOp::kExp, b.Sub(logits, by_row(graph::ReduceKind::kMax, logits)));
  b.Output(b.Div(powers, by_row(graph::ReduceKind::kSum, powers)));
  return std::move(b).Finish();
}

int Fail(const absl::Status& status) {
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return 1;
}

}  // namespace

int main() {
  const absl::StatusOr<graph::Graph> classifier = Classifier();
  if (!classifier.ok()) return Fail(classifier.status());
  const auto plan = dynamo::codegen::Compile(*classifier);
  if (!plan.ok()) return Fail(plan.status());
  std::fputs((*plan)->Describe().c_str(), stdout);

  std::array<float, 8> x = {1, 0, 2, -1, 0.5, 1, 0, 1};
  std::array<float, 12> weight = {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 0};
  std::array<float, kClasses> bias = {0, 0.5, -1};
  std::array<std::array<float, kClasses>, kRows> probabilities{};
  void* const inputs[] = {x.data(), weight.data(), bias.data()};
  void* const outputs[] = {probabilities.data()};
  if ((*plan)->Run(inputs, outputs) != dynamo::codegen::RunStatus::kOk) return 1;
  for (const auto& row : probabilities) std::printf("%.4f %.4f %.4f\n", row[0], row[1], row[2]);
}
