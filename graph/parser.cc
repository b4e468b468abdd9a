#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "graph/attributes.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "graph/text.h"
#include "graph/type_rules.h"
#include "graph/verifier.h"

namespace dynamo::graph {
namespace {

// Limits on an expression, so that no text can exhaust the stack or multiply out without end.
constexpr int kMaxNesting = 200;
constexpr std::int64_t kMaxComplexity = 1000;
// Printing an atom opens up to three levels of nesting.
constexpr int kMaxAtomDepth = (kMaxNesting / 3) - 1;

// Whether the printed form can be read. A saturated term cannot: it has lost its value, and may simplify differently.
bool ReadsBack(Size size, int depth = 0) {
  const auto is_exact = [](std::int64_t number) {
    return number >= Size::kMinConstant && number < std::numeric_limits<std::int64_t>::max();
  };
  return std::ranges::all_of(size.terms(), [&](const Term& term) {
    return is_exact(size.offset()) && is_exact(term.coefficient) && depth < kMaxAtomDepth &&
           ReadsBack(term.atom->lhs, depth + 1) && ReadsBack(term.atom->rhs, depth + 1);
  });
}

template <std::size_t... kPositions>
std::optional<Op> OpFromName(std::string_view name, std::index_sequence<kPositions...> /*positions*/) {
  if (std::optional<ScalarOp> scalar = ScalarOpFromName(name)) return op::Pointwise{*scalar};
  const auto* found = std::ranges::find(kPrimitiveNames, name);
  if (name.empty() || found == std::end(kPrimitiveNames)) return std::nullopt;
  const Op defaults[] = {Op(std::in_place_index<kPositions>)...};
  return defaults[found - kPrimitiveNames];
}

// Reads one line at a time. After the first error the rest of the line is dropped, so every loop ends.
class Parser {
 public:
  absl::StatusOr<Graph> Parse(std::string_view text) && {
    int number = 0;
    for (std::string_view line : absl::StrSplit(text, '\n')) {
      ++number;
      rest_ = absl::StripAsciiWhitespace(line.substr(0, line.find('#')));
      if (rest_.empty()) continue;
      ReadLine();
      if (!rest_.empty()) Expected("the end of the line");
      if (!error_.empty()) return absl::InvalidArgumentError(absl::StrCat("line ", number, ": ", error_));
    }
    return std::move(graph_);
  }

 private:
  void Fail(std::string_view message) {
    if (error_.empty()) error_ = message;
    rest_ = {};
  }
  void Expected(std::string_view what) { Fail(absl::StrCat("expected ", what, " at `", rest_.substr(0, 24), "`")); }
  bool Passes(const absl::Status& status) {
    if (!status.ok()) Fail(status.message());
    return error_.empty();
  }

  void Skip(std::size_t count) { rest_ = absl::StripLeadingAsciiWhitespace(rest_.substr(count)); }
  bool Accept(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    Skip(token.size());
    return true;
  }
  void Expect(std::string_view token) {
    if (!Accept(token)) Expected(absl::StrCat("`", token, "`"));
  }
  std::string_view Word() {
    std::size_t length = 0;
    while (length < rest_.size() && (absl::ascii_isalnum(rest_[length]) || rest_[length] == '_')) ++length;
    if (length == 0) Expected("a name");
    const std::string_view word = rest_.substr(0, length);
    Skip(length);
    return word;
  }
  template <typename T>
  T Number() {
    T value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error == std::errc()) {
      Skip(end - rest_.data());
    } else {
      Expected("a number");
    }
    return value;
  }
  void List(std::string_view open, std::string_view close, absl::FunctionRef<void()> read_item) {
    Expect(open);
    if (Accept(close)) return;
    do {
      read_item();
    } while (Accept(","));
    Expect(close);
  }

  Size Sum() {
    Size sum = Term();
    while (true) {
      if (Accept("+")) {
        sum = Limited(sum + Term());
      } else if (Accept("-")) {
        sum = Limited(sum - Term());
      } else {
        return sum;
      }
    }
  }
  Size Term() {
    Size term = Factor();
    while (true) {
      if (Accept("*")) {
        const Size factor = Factor();
        if (std::ssize(term.terms()) * std::ssize(factor.terms()) > kMaxComplexity) Fail("the expression is too large");
        term = error_.empty() ? Limited(term * factor) : 0;
      } else if (Accept("//")) {
        term = Limited(FloorDiv(term, Factor()));
      } else if (Accept("%")) {
        term = Limited(Mod(term, Factor()));
      } else {
        return term;
      }
    }
  }
  Size Factor() {
    if (nesting_ == kMaxNesting) Fail("the expression is nested too deeply");
    ++nesting_;
    const Size factor = Primary();
    --nesting_;
    return factor;
  }
  Size Primary() {
    if (Accept("-")) return Limited(-Factor());
    if (!rest_.empty() && absl::ascii_isdigit(rest_[0])) return Number<std::int64_t>();
    if (Accept("(")) {
      const Size inner = Sum();
      Expect(")");
      return inner;
    }
    if (const bool is_min = Accept("min("); is_min || Accept("max(")) {
      const Size a = Sum();
      Expect(",");
      const Size b = Sum();
      Expect(")");
      return Limited(is_min ? Min(a, b) : Max(a, b));
    }
    if (Accept("c")) {
      const auto dim = Number<std::size_t>();
      if (dim < domain_.size()) return Coordinate(static_cast<int>(dim), domain_[dim]);
      Fail(absl::StrCat("there is no coordinate c", dim, " here"));
    } else if (Accept("s")) {
      if (auto symbol = symbols_.find(Number<int>()); symbol != symbols_.end()) return symbol->second;
      Fail("the symbol is not declared");
    }
    Expected("an integer expression");
    return 0;
  }
  Size Limited(Size size) {
    if (size.complexity() <= kMaxComplexity && ReadsBack(size)) return size;
    Fail("the expression is too large");
    return 0;
  }

  void Read(int& value) { value = Number<int>(); }
  void Read(std::int64_t& value) { value = Number<std::int64_t>(); }
  void Read(double& value) { value = Number<double>(); }
  void Read(Size& value) { value = Sum(); }
  void Read(bool& value) {
    value = Accept("true");
    if (!value && !Accept("false")) Expected("true or false");
  }
  void Read(ReduceKind& kind) {
    const std::string_view name = Word();
    for (int i = 0; i <= static_cast<int>(ReduceKind::kArgMax); ++i) {
      kind = static_cast<ReduceKind>(i);
      if (Name(kind) == name) return;
    }
    Fail(absl::StrCat("`", name, "` is not a reduction"));
  }
  void Read(Scalar& value) {
    if (dtype_ == DType::kBool) {
      bool truth = false;
      Read(truth);
      value = Scalar::FromBool(truth);
    } else if (IsFloat(dtype_)) {
      value = Scalar::FromDouble(dtype_ == DType::kF64 ? Number<double>() : Number<float>(), dtype_);
    } else {
      const auto number = Number<std::int64_t>();
      value = Scalar::FromInt(number, dtype_);
      if (value.AsInt() != number) Fail(absl::StrCat(number, " does not fit in ", Name(dtype_)));
    }
  }
  template <typename Items>
  void Read(Items& items) {
    List("[", "]", [&] { Read(items.emplace_back()); });
  }
  template <typename Field>
  void Attribute(std::string_view name, Field& field) {
    Expect(name);
    Expect("=");
    Read(field);
  }

  ValueId Operand() {
    Expect("%");
    const std::string_view name = Word();
    if (auto value = values_.find(name); value != values_.end()) return value->second;
    Fail(absl::StrCat("%", name, " is not defined"));
    return {};
  }

  void ReadLine() {
    domain_.clear();
    if (Accept("symbol ")) {
      Expect("s");
      const int index = Number<int>();
      Range range;
      Attribute("min", range.min);
      Attribute("max", range.max);
      if (range.min > range.max || !symbols_.emplace(index, Size::Symbol(kSizeFamily, index, range)).second) {
        Fail("a symbol is declared once, with a range that is not empty");
      }
    } else if (Accept("output(")) {
      Output output{Operand(), {}};
      Expect(")");
      Attribute("strides", output.strides);
      if (Passes(VerifyOutput(graph_, output))) graph_.AddOutput(std::move(output));
    } else if (Accept("write_back(")) {
      WriteBack write{0, Operand(), 0, {}};
      Expect(")");
      Attribute("input", write.input);
      Attribute("offset", write.offset);
      Attribute("strides", write.strides);
      if (Passes(VerifyWriteBack(graph_, write))) graph_.AddWriteBack(std::move(write));
    } else {
      ReadNode();
    }
  }

  void ReadResults(std::vector<std::string_view>& names, std::vector<TensorType>& types) {
    do {
      Expect("%");
      names.push_back(Word());
      Expect(":");
      const std::string_view dtype_name = Word();
      const std::optional<DType> dtype = DTypeFromName(dtype_name);
      if (!dtype) return Fail(absl::StrCat("`", dtype_name, "` is not a dtype"));
      types.emplace_back().dtype = *dtype;
      Read(types.back().sizes);
      if (!HasSmallProduct(types.back().sizes)) Fail("the product of the sizes is too large an expression");
    } while (Accept(","));
    Expect("=");
  }

  void ReadNode() {
    std::vector<std::string_view> names;
    std::vector<TensorType> types;
    if (rest_.starts_with("%")) ReadResults(names, types);
    const std::string_view name = Word();
    std::optional<Op> op = OpFromName(name, std::make_index_sequence<std::variant_size_v<Op>>());
    if (!op) return Fail(absl::StrCat("`", name, "` is not an operation"));
    ValueIds operands;
    List("(", ")", [&] { operands.push_back(Operand()); });
    if (!error_.empty()) return;

    if (!types.empty()) {
      dtype_ = types[0].dtype;
      const bool scatters = std::holds_alternative<op::Scatter>(*op) && operands.size() > 1;
      domain_ = scatters ? graph_.sizes(operands[1]) : types[0].sizes;
    }
    ForEachAttribute(*op, [this](std::string_view attribute, auto& field) { Attribute(attribute, field); });
    const auto* input = std::get_if<op::Input>(&*op);
    if (input != nullptr && input->index != std::ssize(graph_.inputs())) Fail("inputs are numbered in order");
    if (!error_.empty() || !Passes(VerifyNode(graph_, *op, operands, types))) return;

    const Node& node = graph_.node(graph_.AddNode(*std::move(op), operands, types));
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (!values_.emplace(names[i], node.results[i]).second) Fail(absl::StrCat("%", names[i], " is defined twice"));
    }
  }

  Graph graph_;
  absl::flat_hash_map<std::string_view, ValueId> values_;
  absl::flat_hash_map<int, Size> symbols_;
  std::string error_;

  // The state of the current line.
  std::string_view rest_;      // What is unread, with no leading space.
  Sizes domain_;               // The sizes that its coordinates range over.
  DType dtype_ = DType::kI64;  // The dtype of its scalars.
  int nesting_ = 0;
};

}  // namespace

absl::StatusOr<Graph> Parse(std::string_view text) { return Parser().Parse(text); }

}  // namespace dynamo::graph
