// A test of a few ATen calls, and a way to build one in which the op table has accepted each call.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "graph/aten/op_table.h"
#include "graph/aten/program.h"
#include "graph/dtype.h"
#include "oracle/ops/catalog.h"
#include "oracle/tensor.h"

namespace dynamo::oracle::ops {

// A Python variable of the test. Unlike a Program's ids, these stay as they are while a case shrinks.
using Variable = graph::aten::TensorId;

// A storage, just long enough for the inputs that lie in it.
struct Memory {
  graph::DType dtype = graph::DType::kF32;
  std::string values;  // A Python expression for the `values` of memory.py.
  int seed = 0;
};

struct Input {
  Variable variable;
  int memory = 0;
  Ints sizes;
  Ints strides;
  std::int64_t offset = 0;
  bool is_view = false;  // Whether autograd knows it as a view of the whole memory.
  bool requires_grad = false;
};

struct Step {
  const Schema* schema = nullptr;
  std::vector<graph::aten::Argument> arguments;  // Their tensors are variables.
  std::vector<Variable> results;
  bool rejected = false;  // The row does not accept the call. Its one variable holds whatever it returns.
};

struct TestCase {
  std::vector<Memory> memories;
  std::vector<Input> inputs;
  std::vector<Step> steps;
  std::vector<Variable> outputs;
  std::string isa;  // Empty for the widest.
  int threads = 1;
  std::string guard_pages;  // A value for CDYNAMO_GUARD_PAGES.
  bool dynamic = false;     // Whether it is compiled with symbolic sizes.
  // For a further call of a dynamic case: what some of the inputs' sizes grow to, there and in the steps' arguments.
  absl::btree_map<std::int64_t, std::int64_t> growth;
};

// Follows the tensors of a case as its inputs and steps are added.
class Scope {
 public:
  void AddInput(const Input& input, graph::DType dtype);
  // Requires that the step's variables are defined.
  graph::aten::Inference Infer(const Step& step) const;
  // `inference` is Infer(step), which has accepted it and has a result for each of its variables.
  void AddStep(const Step& step, const graph::aten::Inference& inference);

  bool Defines(Variable variable) const { return tensors_.contains(variable); }
  graph::DType dtype(Variable variable) const { return tensor(variable).dtype; }
  Ints sizes(Variable variable) const { return ToInts(tensor(variable).layout.sizes); }
  Ints strides(Variable variable) const { return ToInts(tensor(variable).layout.strides); }
  // In ascending order.
  std::vector<Variable> variables() const;
  Variable NextVariable() const { return {tensors_.empty() ? 0 : tensors_.rbegin()->first.index + 1}; }

 private:
  const graph::aten::Tensor& tensor(Variable variable) const { return program_.tensor(tensors_.at(variable)); }
  std::vector<graph::aten::Argument> Resolve(const Step& step) const;

  graph::aten::Program program_;
  absl::btree_map<Variable, graph::aten::TensorId> tensors_;
};

// The tensors after the first `count` steps. Nothing if one of those does not get its verdict or its results.
std::optional<Scope> ScopeAfter(const TestCase& test, size_t count);

// Keeps the order of the strides, and packs them again if they were packed.
void Resize(Input& input, std::int64_t from, std::int64_t to);
bool HasInputOfSize(const TestCase& test, std::int64_t size);
// The case at the sizes of `growth`. Nothing if those are no others, or if the steps do not allow them.
std::optional<TestCase> Grown(const TestCase& test);

std::vector<Variable> Operands(const Step& step);
// Whether a step of the case takes `variable`.
bool IsOperand(const TestCase& test, Variable variable);

std::int64_t Elements(IntSpan sizes);
Ints RowMajorStrides(IntSpan sizes);
graph::Sizes ToSizes(IntSpan ints);

}  // namespace dynamo::oracle::ops
