#include "oracle/ops/test_case.h"

#include <algorithm>
#include <variant>

namespace dynamo::oracle::ops {

namespace aten = graph::aten;

void Scope::AddInput(const Input& input, graph::DType dtype) {
  tensors_[input.variable] = program_.AddInput(dtype, ToSizes(input.sizes), ToSizes(input.strides));
}

std::vector<aten::Argument> Scope::Resolve(const Step& step) const {
  std::vector<aten::Argument> arguments = step.arguments;
  const auto resolve = [&](Variable& variable) {
    if (variable.valid()) variable = tensors_.at(variable);
  };
  for (aten::Argument& argument : arguments) {
    if (auto* variable = std::get_if<Variable>(&argument)) resolve(*variable);
    if (auto* list = std::get_if<aten::TensorList>(&argument)) std::ranges::for_each(*list, resolve);
  }
  return arguments;
}

aten::Inference Scope::Infer(const Step& step) const {
  return aten::Infer(*aten::FindOp(step.schema->name), program_, Resolve(step), graph::DType::kF32);
}

void Scope::AddStep(const Step& step, const aten::Inference& inference) {
  const aten::Call& call = program_.AddCall({.name = step.schema->name, .arguments = Resolve(step)}, inference.results);
  for (int k = 0; k < std::ssize(step.results); ++k) {
    tensors_[step.results[k]] = call.results[k];
    if (inference.results[k].kind != aten::Result::Kind::kRestrided) continue;
    const auto former = std::get<aten::TensorId>(call.arguments[inference.results[k].argument]);
    for (auto& [variable, id] : tensors_) {
      if (id == former) id = call.results[k];
    }
  }
}

std::vector<Variable> Scope::variables() const {
  std::vector<Variable> variables;
  variables.reserve(tensors_.size());
  for (const auto& [variable, id] : tensors_) variables.push_back(variable);
  return variables;
}

std::optional<Scope> ScopeAfter(const TestCase& test, size_t count) {
  Scope scope;
  for (const Input& input : test.inputs) scope.AddInput(input, test.memories[input.memory].dtype);
  for (const Step& step : std::span(test.steps).first(count)) {
    const aten::Inference inference = scope.Infer(step);
    if ((inference.verdict != aten::Inference::Verdict::kOk) != step.rejected) return std::nullopt;
    if (step.rejected) continue;
    if (inference.results.size() != step.results.size()) return std::nullopt;
    scope.AddStep(step, inference);
  }
  return scope;
}

void Resize(Input& input, std::int64_t from, std::int64_t to) {
  const graph::Size extent = graph::StorageExtent(ToSizes(input.sizes), ToSizes(input.strides));
  const bool scales = to > from || extent == Elements(input.sizes);
  for (size_t dim = 0; dim < input.sizes.size(); ++dim) {
    if (input.sizes[dim] != from) continue;
    input.sizes[dim] = to;
    const std::int64_t span = input.strides[dim] * from;
    for (std::int64_t& stride : input.strides) {
      if (scales && span > 0 && stride >= span) stride = (stride + from - 1) / from * to;
    }
  }
}

bool HasInputOfSize(const TestCase& test, std::int64_t size) {
  return std::ranges::any_of(test.inputs,
                             [&](const Input& input) { return std::ranges::count(input.sizes, size) != 0; });
}

std::optional<TestCase> Grown(const TestCase& test) {
  TestCase grown = test;
  bool changed = false;
  for (auto entry = test.growth.rbegin(); entry != test.growth.rend(); ++entry) {  // So that none grows twice.
    const auto [from, to] = *entry;
    if (!test.dynamic || !HasInputOfSize(test, from)) continue;
    changed = true;
    for (Input& input : grown.inputs) Resize(input, from, to);
    for (Step& step : grown.steps) {
      for (size_t i = 0; i < step.arguments.size(); ++i) {
        if (!step.schema->parameters[i].takes_sizes) continue;
        if (auto* list = std::get_if<graph::Sizes>(&step.arguments[i]))
          std::ranges::replace(*list, graph::Size(from), to);
        auto* number = std::get_if<graph::Scalar>(&step.arguments[i]);
        if (number != nullptr && number->AsInt() == from) *number = graph::Scalar::FromInt(to);
      }
    }
  }
  return changed && ScopeAfter(grown, grown.steps.size()) ? std::optional(grown) : std::nullopt;
}

std::vector<Variable> Operands(const Step& step) {
  std::vector<Variable> operands;
  for (const aten::Argument& argument : step.arguments) {
    std::ranges::copy(aten::TensorsIn(argument), std::back_inserter(operands));
  }
  return operands;
}

bool IsOperand(const TestCase& test, Variable variable) {
  return std::ranges::any_of(test.steps,
                             [&](const Step& step) { return std::ranges::count(Operands(step), variable) != 0; });
}

std::int64_t Elements(IntSpan sizes) { return graph::Product(ToSizes(sizes)).constant(); }

Ints RowMajorStrides(IntSpan sizes) { return ToInts(graph::ContiguousStrides(ToSizes(sizes))); }

graph::Sizes ToSizes(IntSpan ints) { return {ints.begin(), ints.end()}; }

}  // namespace dynamo::oracle::ops
