#include "oracle/ops/shrinker.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <variant>

#include "absl/container/btree_set.h"
#include "absl/functional/function_ref.h"
#include "oracle/ops/python_text.h"

namespace dynamo::oracle::ops {
namespace {

namespace aten = graph::aten;

// Those of its results that later steps take become inputs, and its operands become outputs.
void RemoveStep(TestCase& test, size_t position) {
  const Scope scope = ScopeAfter(test, position + 1).value_or(Scope());
  const Step step = test.steps[position];
  test.steps.erase(test.steps.begin() + static_cast<int>(position));
  for (Variable result : step.results) {
    std::erase(test.outputs, result);
    if (!IsOperand(test, result)) continue;
    test.inputs.push_back({result, static_cast<int>(test.memories.size()), scope.sizes(result), scope.strides(result)});
    test.inputs.back().requires_grad =
        IsFloat(scope.dtype(result)) && std::ranges::any_of(test.inputs, &Input::requires_grad);
    test.memories.push_back({scope.dtype(result), test.memories.empty() ? "\"normal\"" : test.memories[0].values, 0});
  }
  for (Variable operand : Operands(step)) {
    const bool is_input = std::ranges::count(test.inputs, operand, &Input::variable) != 0;
    if (!is_input && std::ranges::count(test.outputs, operand) == 0) test.outputs.push_back(operand);
  }
}

void ReplaceSize(TestCase& test, std::int64_t from, std::int64_t to) {
  if (const auto entry = test.growth.extract(from); entry && to > 1) test.growth[to] = entry.mapped() - from + to;
  for (Input& input : test.inputs) Resize(input, from, to);
  for (Step& step : test.steps) {
    for (aten::Argument& argument : step.arguments) {
      if (auto* list = std::get_if<graph::Sizes>(&argument)) std::ranges::replace(*list, graph::Size(from), to);
    }
  }
}

class Shrinker {
 public:
  explicit Shrinker(const TestCase& test) : test_(test), text_(ToPython(test)) {}

  std::vector<TestCase> Run() && {
    for (size_t i = test_.steps.size(); i-- > 0;) Try([&](TestCase& test) { RemoveStep(test, i); });
    for (Variable output : test_.outputs) Try([&](TestCase& test) { std::erase(test.outputs, output); });
    Try([](TestCase& test) { test.threads = 1; });
    Try([](TestCase& test) { test.isa.clear(); });
    Try([](TestCase& test) { test.guard_pages.clear(); });
    Try([](TestCase& test) { test.dynamic = false; });
    for (const auto& entry : test_.growth) Try([&](TestCase& test) { test.growth.erase(entry.first); });
    SimplifyInputs();
    ShrinkSizes();
    UseDefaults();
    return std::move(smaller_);
  }

 private:
  void Try(absl::FunctionRef<void(TestCase&)> change) {
    TestCase test = test_;
    change(test);
    std::erase_if(test.inputs, [&](const Input& input) { return !IsOperand(test, input.variable); });
    if (ToPython(test) != text_ && ScopeAfter(test, test.steps.size())) smaller_.push_back(std::move(test));
  }

  void SimplifyInputs() {
    for (size_t i = 0; i < test_.inputs.size(); ++i) {
      const Input& input = test_.inputs[i];
      Try([&](TestCase& test) { test.inputs[i].strides = RowMajorStrides(input.sizes); });
      Try([&](TestCase& test) { test.inputs[i].offset = 0; });
      Try([&](TestCase& test) { test.inputs[i].is_view = false; });
      Try([&](TestCase& test) { test.inputs[i].requires_grad = false; });
      Try([&](TestCase& test) { test.memories[input.memory].values = "\"small\""; });
      if (std::ranges::count(test_.inputs, input.memory, &Input::memory) == 1) continue;
      Try([&](TestCase& test) {
        test.inputs[i].memory = static_cast<int>(test.memories.size());
        test.memories.push_back(test_.memories[input.memory]);
      });
    }
  }

  void ShrinkSizes() {
    absl::btree_set<std::int64_t, std::greater<>> sizes;
    for (const Input& input : test_.inputs) sizes.insert(input.sizes.begin(), input.sizes.end());
    for (std::int64_t size : sizes) {
      for (std::int64_t less : absl::btree_set<std::int64_t>{1, 2, size / 2, size * 3 / 4, size - 1}) {
        if (less > 0 && less < size) Try([&](TestCase& test) { ReplaceSize(test, size, less); });
      }
    }
  }

  void UseDefaults() {
    for (size_t position = 0; position < test_.steps.size(); ++position) {
      const std::vector<Parameter>& parameters = test_.steps[position].schema->parameters;
      for (size_t i = 0; i < parameters.size(); ++i) {
        if (!parameters[i].default_value && !parameters[i].optional) continue;
        const aten::Argument plain = parameters[i].default_value.value_or(aten::Argument());
        Try([&](TestCase& test) { test.steps[position].arguments[i] = plain; });
      }
    }
  }

  const TestCase& test_;
  const std::string text_;
  std::vector<TestCase> smaller_;
};

}  // namespace

std::vector<TestCase> SmallerCases(const TestCase& test) { return Shrinker(test).Run(); }

}  // namespace dynamo::oracle::ops
