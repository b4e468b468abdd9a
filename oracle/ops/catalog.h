// PyTorch's schemas for the ops that have a row, and a random choice among them.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/aten/program.h"
#include "oracle/random.h"

namespace dynamo::oracle::ops {

struct Parameter {
  std::string name;
  std::string type;  // As PyTorch prints it, without an outer Optional: "Tensor", "number", "List[int]", ...
  bool optional = false;
  bool keyword_only = false;
  bool takes_sizes = false;  // Its integers may be symbolic.
  int length = 0;            // The N of `int[N]`.
  std::optional<graph::aten::Argument> default_value;
};

struct Schema {
  std::string name;  // As in Call::name.
  std::vector<Parameter> parameters;
  bool returns_sequence = false;
  bool takes_numbers = false;  // Whether Python accepts a number where the schema says Tensor.

  // The name without its overload and the mark of an in-place op.
  std::string_view family() const;
  bool Has(std::string_view parameter) const;
  bool is_in_place() const { return name.substr(family().size()).starts_with('_'); }
  bool is_out() const { return !parameters.empty() && parameters.back().name == "out"; }
};

class Catalog {
 public:
  // Keeps the schemas that have a row.
  explicit Catalog(std::vector<Schema> schemas);

  // Sorted by family.
  std::span<const Schema> schemas() const { return schemas_; }
  // Favours the ops that models are made of, and functional forms.
  const Schema& Pick(Random& random) const;
  // The form that returns what `out` writes, or null.
  const Schema* FunctionalForm(const Schema& out) const;

 private:
  std::span<const Schema> Family(std::string_view family) const;

  std::vector<Schema> schemas_;
};

}  // namespace dynamo::oracle::ops
