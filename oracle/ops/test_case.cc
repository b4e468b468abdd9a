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
