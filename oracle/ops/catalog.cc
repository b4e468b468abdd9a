#include "oracle/ops/catalog.h"

#include <algorithm>
#include <utility>

#include "graph/aten/op_table.h"

namespace dynamo::oracle::ops {
namespace {

// The families that meet in fusion, memory planning and the templates.
constexpr std::string_view kCommonFamilies[] = {
    "add",    "mul",      "sub",         "relu",        "where",
    "copy",   "_to_copy", "sum",         "amax",        "_softmax",
    "cat",    "slice",    "select",      "view",        "permute",
    "expand", "mm",       "addmm",       "bmm",         "constant_pad_nd",
    "index",  "gather",   "convolution", "convolution", "_scaled_dot_product_flash_attention_for_cpu"};

}  // namespace

std::string_view Schema::family() const {
  std::string_view family = std::string_view(name).substr(0, name.find('.'));
  if (family.ends_with('_') && !family.ends_with("__")) family.remove_suffix(1);
  return family;
}

bool Schema::Has(std::string_view parameter) const {
  return std::ranges::count(parameters, parameter, &Parameter::name) != 0;
}

Catalog::Catalog(std::vector<Schema> schemas) : schemas_(std::move(schemas)) {
  // A grouped product leaves the rows past its last offset unwritten.
  std::erase_if(schemas_, [](const Schema& schema) {
    return graph::aten::FindOp(schema.name) == nullptr || schema.name == "_grouped_mm";
  });
  std::ranges::sort(schemas_, {},
                    [](const Schema& schema) { return std::pair(schema.family(), std::string_view(schema.name)); });
}

std::span<const Schema> Catalog::Family(std::string_view family) const {
  return std::ranges::equal_range(schemas_, family, {}, &Schema::family);
}

const Schema& Catalog::Pick(Random& random) const {
  std::span<const Schema> choices = random.OneIn(3) ? Family(random.PickFrom(kCommonFamilies)) : schemas();
  if (choices.empty()) choices = schemas();
  const Schema* schema = nullptr;
  for (int attempt = 0; attempt < 3; ++attempt) {
    schema = &choices[random.Below(std::ssize(choices))];
    if (!(schema->is_in_place() || schema->is_out()) || random.OneIn(3)) break;
  }
  return *schema;
}

const Schema* Catalog::FunctionalForm(const Schema& out) const {
  const std::span<const Parameter> operands = std::span(out.parameters).first(out.parameters.size() - 1);
  for (const Schema& schema : Family(out.family())) {
    if (std::ranges::equal(schema.parameters, operands, {}, &Parameter::type, &Parameter::type)) return &schema;
  }
  return nullptr;
}

}  // namespace dynamo::oracle::ops
