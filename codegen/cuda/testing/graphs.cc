#include "codegen/cuda/testing/graphs.h"

#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "graph/size_context.h"
#include "graph/text.h"

namespace dynamo::codegen::cuda::testing {
namespace {

constexpr int kSymbols = 4;
constexpr graph::Range kRange = graph::SizeContext::kSizeRange;

graph::Graph Parsed(const std::string& text) {
  absl::StatusOr<graph::Graph> graph = graph::Parse(text);
  CHECK(graph.ok()) << graph.status();
  return *std::move(graph);
}

}  // namespace

graph::Graph SymbolicGraph(std::string_view text) {
  std::string whole;
  for (int k = 0; k < kSymbols; ++k)
    absl::StrAppend(&whole, "symbol s", k, " min=", kRange.min, " max=", kRange.max, "\n");
  return Parsed(absl::StrCat(whole, text));
}

graph::Graph ConcreteGraph(std::string_view text, const std::vector<int64_t>& sizes) {
  std::string concrete(text);
  for (size_t k = 0; k < sizes.size(); ++k)
    absl::StrReplaceAll({{absl::StrCat("s", k), absl::StrCat(sizes[k])}}, &concrete);
  return Parsed(concrete);
}

Options WithHints(Options options, const std::vector<int64_t>& hints) {
  options.hints = hints;
  for (int k = 0; k < std::ssize(hints); ++k)
    options.symbols.push_back(graph::Size::Symbol(graph::kSizeFamily, k, kRange));
  return options;
}

}  // namespace dynamo::codegen::cuda::testing
