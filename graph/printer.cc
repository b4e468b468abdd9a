#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "graph/attributes.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "graph/text.h"

namespace dynamo::graph {
namespace {

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(graph) {}

  std::string Print() {
    std::string body;
    for (const Node& node : graph_.nodes()) body += Line(node);
    for (const WriteBack& write : graph_.write_backs()) {
      absl::StrAppend(&body, "write_back(", Text(write.value), ") input=", write.input);
      absl::StrAppend(&body, " offset=", Text(write.offset));
      absl::StrAppend(&body, " strides=", Text(write.strides), "\n");
    }
    for (const Output& output : graph_.outputs()) {
      absl::StrAppend(&body, "output(", Text(output.value), ") strides=", Text(output.strides), "\n");
    }
    std::string declarations;
    for (Size symbol : symbols_) {
      absl::StrAppend(&declarations, "symbol ", symbol, " min=", symbol.range().min, " max=", symbol.range().max, "\n");
    }
    return declarations + body;
  }

 private:
  std::string Line(const Node& node) {
    std::string line;
    for (ValueId result : node.results) {
      absl::StrAppend(&line, line.empty() ? "" : ", ", Text(result), ": ", Name(graph_.dtype(result)),
                      Text(graph_.sizes(result)));
    }
    absl::StrAppend(&line, line.empty() ? "" : " = ", OpName(node.op), "(", Join(node.operands), ")");
    ForEachAttribute(node.op, [&](std::string_view name, const auto& field) {
      absl::StrAppend(&line, " ", name, "=", Text(field));
    });
    return line + "\n";
  }

  static std::string Text(ValueId value) { return absl::StrCat("%", value.index); }
  static std::string Text(bool value) { return value ? "true" : "false"; }
  static std::string Text(int value) { return std::to_string(value); }
  static std::string Text(std::int64_t value) { return std::to_string(value); }
  static std::string Text(double value) { return Scalar::FromDouble(value).ToString(); }
  static std::string Text(const Scalar& value) { return value.ToString(); }
  static std::string Text(ReduceKind kind) { return std::string(Name(kind)); }

  std::string Text(Size size) {
    for (Size symbol : size.Symbols()) {
      if (symbol.AsAtom()->family == kSizeFamily && std::ranges::count(symbols_, symbol.AsAtom(), &Size::AsAtom) == 0) {
        symbols_.push_back(symbol);
      }
    }
    return size.ToString();
  }

  template <typename List>
  std::string Text(const List& list) {
    return absl::StrCat("[", Join(list), "]");
  }

  template <typename List>
  std::string Join(const List& list) {
    return absl::StrJoin(list, ", ", [this](std::string* out, const auto& item) { *out += this->Text(item); });
  }

  const Graph& graph_;
  std::vector<Size> symbols_;  // The size symbols printed so far.
};

}  // namespace

std::string ToString(const Graph& graph) { return Printer(graph).Print(); }

std::string ToString(const TensorType& type) { return absl::StrCat(Name(type.dtype), ToString(type.sizes)); }

}  // namespace dynamo::graph
