#include "oracle/ops/python_text.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <variant>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/overload.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace dynamo::oracle::ops {
namespace {

namespace aten = graph::aten;

constexpr std::string_view kImports = R"(from math import inf, nan

import torch

from oracle.ops.check import check

aten = torch.ops.aten


)";

std::string Name(Variable variable) { return variable.valid() ? absl::StrCat("t", variable.index) : "None"; }

std::string Names(absl::Span<const Variable> variables) {
  return absl::StrJoin(variables, ", ", [](std::string* out, Variable variable) { out->append(Name(variable)); });
}

std::string List(IntSpan ints) { return absl::StrCat("[", absl::StrJoin(ints, ", "), "]"); }

std::string Literal(graph::Scalar number) {
  if (number.dtype() == graph::DType::kBool) return number.AsInt() != 0 ? "True" : "False";
  const std::string digits = number.ToString();
  const bool looks_whole = digits.find_first_not_of("-0123456789") == std::string::npos;
  return IsFloat(number.dtype()) && looks_whole ? digits + ".0" : digits;
}

std::string Expression(const aten::Argument& argument) {
  return std::visit(absl::Overload{
                        [](Variable variable) { return Name(variable); },
                        [](const aten::TensorList& list) { return absl::StrCat("[", Names(list), "]"); },
                        [](graph::Scalar number) { return Literal(number); },
                        [](const graph::Sizes& sizes) { return List(ToInts(sizes)); },
                        [](graph::DType dtype) { return TorchName(dtype); },
                        [](aten::MemoryFormat format) { return std::string(TorchName(format)); },
                        [](const std::string& text) { return absl::StrCat("\"", text, "\""); },
                        [](const auto& /*none*/) { return std::string("None"); },
                    },
                    argument);
}

// The sizes that grow are read from the inputs, into variables that have these names.
using SizeNames = absl::btree_map<std::string, std::string>;

std::string SizeExpression(const aten::Argument& argument, const SizeNames& names) {
  const auto named = [&](const std::string& digits) { return names.contains(digits) ? names.at(digits) : digits; };
  const auto* sizes = std::get_if<graph::Sizes>(&argument);
  if (sizes == nullptr) return named(Expression(argument));
  const auto append = [&](std::string* out, std::int64_t size) { out->append(named(absl::StrCat(size))); };
  return absl::StrCat("[", absl::StrJoin(ToInts(*sizes), ", ", append), "]");
}

// Leaves out the defaults that it can.
std::vector<std::string> ArgumentList(const Step& step, const SizeNames& names) {
  std::vector<std::string> reversed;
  bool positional_follows = false;
  for (auto i = std::ssize(step.arguments) - 1; i >= 0; --i) {
    const Parameter& parameter = step.schema->parameters[i];
    const std::string value =
        parameter.takes_sizes ? SizeExpression(step.arguments[i], names) : Expression(step.arguments[i]);
    if (!positional_follows && parameter.default_value && Expression(*parameter.default_value) == value) continue;
    positional_follows = !parameter.keyword_only;
    reversed.push_back(parameter.keyword_only ? absl::StrCat(parameter.name, "=", value) : value);
  }
  return {reversed.rbegin(), reversed.rend()};
}

std::string Statement(const Step& step, const SizeNames& names) {
  const bool unpacks = step.schema->returns_sequence && !step.rejected;
  return absl::StrCat("        ", unpacks ? "[" : "", Names(step.results), unpacks ? "]" : "", " = aten.",
                      step.schema->name, absl::StrContains(step.schema->name, '.') ? "" : ".default", "(",
                      absl::StrJoin(ArgumentList(step, names), ", "), ")\n");
}

std::string InputsFunction(std::string_view name, const TestCase& test) {
  absl::btree_map<int, std::int64_t> lengths;
  std::string tensors;
  for (const Input& input : test.inputs) {
    const std::int64_t extent = graph::StorageExtent(ToSizes(input.sizes), ToSizes(input.strides)).constant();
    lengths[input.memory] = std::max(lengths[input.memory], input.offset + extent);
    absl::StrAppend(&tensors, "            m", input.memory, ".as_strided(", List(input.sizes), ", ",
                    List(input.strides), ", ", input.offset, input.is_view ? ")" : ").data",
                    input.requires_grad ? ".requires_grad_(),\n" : ",\n");
  }
  std::string text = absl::StrCat("    def ", name, "(memory):\n");
  for (const auto& [number, length] : lengths) {
    const Memory& memory = test.memories[number];
    absl::StrAppend(&text, "        m", number, " = memory(", TorchName(memory.dtype), ", ", length, ", ",
                    memory.values, ", seed=", memory.seed, ")\n");
  }
  return absl::StrCat(text, "        return [\n", tensors, "        ]\n");
}

std::string GraphFunction(const TestCase& test) {
  std::vector<Variable> parameters;
  std::ranges::transform(test.inputs, std::back_inserter(parameters), &Input::variable);
  std::string text = absl::StrCat("    def graph(", Names(parameters), "):\n");
  SizeNames names;
  for (const Input& input : test.inputs) {
    for (int dim = 0; const std::int64_t size : input.sizes) {
      const std::string name = absl::StrCat("n", size);
      if (test.dynamic && test.growth.contains(size) && names.try_emplace(absl::StrCat(size), name).second) {
        absl::StrAppend(&text, "        ", name, " = ", Name(input.variable), ".size(", dim, ")\n");
      }
      ++dim;
    }
  }
  for (const Step& step : test.steps) text += Statement(step, names);
  return absl::StrCat(text, "        return [", Names(test.outputs), "]\n");
}

}  // namespace

std::string ToPython(const TestCase& test) {
  const std::optional<TestCase> grown = Grown(test);
  return absl::StrCat(kImports, "def test_graph():\n", InputsFunction("inputs", test), "\n",
                      grown ? InputsFunction("larger", *grown) + "\n" : "", GraphFunction(test),
                      "\n    check(graph, inputs", grown ? ", larger" : "", test.dynamic ? ", dynamic=True" : "",
                      test.isa.empty() ? "" : absl::StrCat(", isa=\"", test.isa, "\""),
                      test.threads == 1 ? "" : absl::StrCat(", threads=", test.threads),
                      test.guard_pages.empty() ? "" : absl::StrCat(", guard_pages=\"", test.guard_pages, "\""), ")\n");
}

std::string TorchName(graph::DType dtype) {
  using enum graph::DType;
  if (dtype == kBool) return "torch.bool";
  if (dtype == kBF16) return "torch.bfloat16";
  if (dtype == kF8E5M2 || dtype == kF8E4M3FN) return dtype == kF8E5M2 ? "torch.float8_e5m2" : "torch.float8_e4m3fn";
  const char letter = graph::Name(dtype).front();
  const std::string_view integer = letter == 'u' ? "uint" : "int";
  const std::string_view inexact = letter == 'f' ? "float" : "complex";
  return absl::StrCat("torch.", letter == 'u' || letter == 'i' ? integer : inexact, 8 * ByteSize(dtype));
}

std::string_view TorchName(aten::MemoryFormat format) {
  constexpr std::string_view kNames[] = {"torch.contiguous_format", "torch.preserve_format", "torch.channels_last",
                                         "torch.channels_last_3d"};
  return kNames[static_cast<int>(format)];
}

}  // namespace dynamo::oracle::ops
