#include "oracle/ops/draft.h"

#include <algorithm>
#include <vector>

#include "oracle/ops/sizes.h"

namespace dynamo::oracle::ops {

Variable Draft::NewInput(Random& random, const Type& type, const std::string& given_values) {
  // Eager's threads race on memory that is both read and written.
  const bool may_race = test.threads > 1 && budget > 2000;
  Input input{.variable = scope.NextVariable(),
              .memory = static_cast<int>(test.memories.size()),
              .sizes = type.sizes,
              .strides = RandomStrides(random, type.sizes, !may_race),
              .offset = random.OneIn(4) ? random.Between(1, 9) : 0,
              .is_view = random.OneIn(4)};
  const Input* other = test.inputs.empty() ? nullptr : &test.inputs[random.Below(std::ssize(test.inputs))];
  if (other != nullptr && test.memories[other->memory].dtype == type.dtype && given_values.empty() && !may_race &&
      random.OneIn(5)) {
    input.memory = other->memory;
    if (other->sizes == input.sizes && random.OneIn(2)) input.strides = other->strides;
    if (random.OneIn(3)) input.offset = other->offset + random.Below(Elements(other->sizes) + 2);
  } else {
    test.memories.push_back({type.dtype, given_values.empty() ? values : given_values, random.Below(100)});
  }
  scope.AddInput(input, type.dtype);
  return test.inputs.emplace_back(std::move(input)).variable;
}

Variable Draft::Obtain(Random& random, const Type& type, const std::string& given_values) {
  std::vector<Variable> fitting = scope.variables();
  std::erase_if(fitting,
                [&](Variable other) { return scope.dtype(other) != type.dtype || scope.sizes(other) != type.sizes; });
  const bool reuse = !fitting.empty() && random.OneIn(fitting.size() > 1 && given_values.empty() ? 2 : 6);
  return reuse ? random.PickFrom(fitting) : NewInput(random, type, given_values);
}

std::optional<Variable> Draft::Recent(Random& random) const {
  if (test.steps.empty()) return std::nullopt;
  const std::vector<Variable>& latest = test.steps.back().results;
  if (!latest.empty() && !random.OneIn(3)) return random.OneIn(3) ? random.PickFrom(latest) : latest.front();
  const std::vector<Variable> all = scope.variables();
  return all.empty() ? std::nullopt : std::optional(random.PickFrom(all));
}

graph::DType RandomDType(Random& random) {
  return random.OneIn(3) ? graph::DType::kF32 : random.PickFrom(graph::kComputableDTypes);
}

}  // namespace dynamo::oracle::ops
