// Folding keeps every value, and the parser survives any damage to printed graphs.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "graph/builder.h"
#include "graph/testing/rewrites.h"
#include "graph/text.h"
#include "graph/verifier.h"
#include "oracle/generator.h"
#include "oracle/random.h"

namespace dynamo::graph {
namespace {

using oracle::Random;

std::uint64_t Seed() { return *rc::gen::noShrink(rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint64_t>())); }
int Between(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

constexpr DType kDTypes[] = {DType::kBool, DType::kU8,   DType::kI8,  DType::kI32, DType::kI64,
                             DType::kF16,  DType::kBF16, DType::kF32, DType::kF64};

// Adds nodes as they are, most of them on or just beside a rule for folding. Every value is an output.
class UnfoldedGraph {
 public:
  UnfoldedGraph(std::uint64_t seed, int steps) : random_(seed), side_(random_.Between(1, 3)), square_{side_, side_} {
    const DType dtype = random_.PickFrom(kDTypes);
    for (int input = 0; input < 2; ++input) Add(op::Input{input, ContiguousStrides(square_)}, {}, {dtype, square_});
    for (int step = 0; step < steps; ++step) AddStep();
  }

  const Graph& graph() const { return graph_; }

 private:
  // An invalid node is left out, and the first input stands for it.
  ValueId Add(const Op& op, ValueSpan operands, const TensorType& type) {
    if (!VerifyNode(graph_, op, operands, {type}).ok()) return {0};
    const ValueId value = graph_.node(graph_.AddNode(op, operands, {type})).result();
    graph_.AddOutput({value, ContiguousStrides(type.sizes)});
    if (type.sizes == square_) squares_.push_back(value);
    return value;
  }

  Scalar Number(DType dtype) {
    return Scalar::FromDouble(random_.Pick({0.0, -0.0, 1.0, -1.0, 0.1, std::numeric_limits<double>::infinity()}))
        .CastTo(dtype);
  }
  ValueId Constant(const TensorType& type) { return Add(op::Constant{Number(type.dtype)}, {}, type); }

  Sizes Rearrangement() {
    const Sizes c = Coordinates(square_);
    return random_.Pick<Sizes>({c, c, {c[1], c[0]}, {side_ - 1 - c[0], c[1]}, {0, c[1]}, {Mod(c[0] + 1, side_), c[1]}});
  }

  void AddStep() {
    const ValueId x = random_.OneIn(2) ? squares_.back() : random_.PickFrom(squares_);
    const ValueId y = random_.PickFrom(squares_);
    const TensorType type = graph_.type(x);
    const op::Pointwise cast{ScalarOp::kCast};
    switch (random_.Below(10)) {
      case 0:
        Add(cast, {Add(cast, {x}, {random_.PickFrom(kDTypes), square_})}, type);
        break;
      case 1:
        Add(op::Pointwise{ScalarOp::kSelect}, {Constant({DType::kBool, square_}), x, y}, type);
        break;
      case 2:
      case 3:
        Add(op::Reindex{Rearrangement()}, {x}, type);
        break;
      case 4:
        Add(op::Iota{Dot(Rearrangement(), {3, 1})}, {}, {DType::kI64, square_});
        break;
      case 5:
        Add(op::Scatter{Rearrangement(), {}, random_.OneIn(2)}, {x, y}, type);
        break;
      case 6:
        AddUsesOfNothing(x);
        break;
      default: {
        using enum ScalarOp;
        const op::Pointwise binary{random_.Pick({kAdd, kSub, kMul, kDiv, kAnd, kOr})};
        const ValueId constant = Constant(type);
        Add(binary, random_.OneIn(2) ? ValueIds{x, constant} : ValueIds{constant, x}, type);
      }
    }
  }

  void AddUsesOfNothing(ValueId x) {
    const TensorType type = graph_.type(x);
    const ValueId empty = Constant({type.dtype, {0, side_}});
    Add(op::Concat{0}, {empty, x}, type);
    Add(op::Pad{{0, 0}, {0, 0}, Number(type.dtype)}, {x}, type);
    Add(op::Pad{{side_, 0}, {0, 0}, Number(type.dtype)}, {empty}, type);
    Add(op::Scatter{{0, 0}, {}, false}, {x, empty}, type);
    Add(op::Matmul{}, {Constant({type.dtype, {side_, 0}}), empty}, type);
    for (const ReduceKind kind : {ReduceKind::kSum, ReduceKind::kProd, ReduceKind::kAny, ReduceKind::kAll}) {
      Add(op::Reduce{kind, {0}}, {empty}, {type.dtype, {side_}});
    }
  }

  Random random_;
  Size side_;
  Sizes square_;
  Graph graph_;
  std::vector<ValueId> squares_;
};

absl::StatusOr<Graph> Folded(const Graph& graph) {
  Builder builder;
  std::vector<ValueId> values;
  for (const Node& node : graph.nodes()) {
    ValueIds operands;
    for (const ValueId operand : node.operands) operands.push_back(values[operand.index]);
    values.push_back(builder.Clone(graph, node, operands)[0]);
  }
  for (const Output& output : graph.outputs()) builder.Output(values[output.value.index], output.strides);
  return std::move(builder).Finish();
}

RC_GTEST_PROP(Folding, KeepsEveryValue, ()) {
  const Graph graph = UnfoldedGraph(Seed(), Between(1, 12)).graph();
  const absl::StatusOr<Graph> folded = Folded(graph);
  RC_LOG() << ToString(graph);
  RC_ASSERT(folded.status().ToString() == "OK");
  RC_ASSERT(CheckRewrite(graph, *folded, Between(0, 99)).ToString() == "OK");
}

using Tokens = std::vector<std::string>;

// Runs of digits, runs of letters, and each other character.
Tokens Split(std::string_view text) {
  Tokens tokens;
  const auto kind = [](char c) { return absl::ascii_isdigit(c) ? 1 : absl::ascii_isalpha(c) || c == '_' ? 2 : 0; };
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i == 0 || kind(text[i]) == 0 || kind(text[i]) != kind(text[i - 1])) tokens.emplace_back();
    tokens.back() += text[i];
  }
  return tokens;
}

constexpr std::string_view kSymbols =
    "symbol s0 min=0 max=9\n"
    "symbol s1 min=1 max=9223372036854775807\n"
    "symbol s2 min=-9223372036854775808 max=9223372036854775807\n"
    "symbol s3 min=2 max=4611686018427387904\n";

std::string Repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

std::string Expression(Random& random, int depth) {
  if (depth == 0) {
    return random.Pick({"0", "1", "2", "3", "12", "-1", "c0", "c0", "c1", "s0", "s1", "s2", "s3", "2147483648",
                        "72057594037927936", "4611686018427387904", "-4611686018427387905", "9223372036854775807"});
  }
  const std::string a = Expression(random, random.Below(depth));
  const std::string b = Expression(random, depth - 1);
  if (random.OneIn(6)) return absl::StrCat(random.Pick({"min(", "max("}), a, ", ", b, ")");
  return absl::StrCat("(", a, random.Pick({" + ", " - ", " * ", " * ", " // ", " % "}), b, ")");
}

std::string InPlaceOfNumber(Random& random) {
  const int many = random.Pick({3, 60, 150, 400, 5000});
  switch (random.Below(12)) {
    case 0:
      return Repeated(random.Pick({"(", "-", "[", "min(1, "}), many) + "1" + Repeated(")", many);
    case 1:  // A long list, or a long chain of operators.
      return "s1" + Repeated(random.Pick({", ", " * ", " // ", " % "}) + Expression(random, random.Below(3)), many);
    case 2:
      return random.Pick({"nan", "-nan", "-inf", "1e999", "1e-999", "0x10", "1.5", "99999999999999999999", "+1"});
    default:
      return Expression(random, random.Below(5));
  }
}

void Damage(Random& random, Tokens& tokens) {
  std::size_t at = random.Below(std::ssize(tokens));
  switch (random.Below(12)) {
    case 0:
      return tokens.resize(at + 1);
    case 1:
      return tokens[at].clear();
    case 2:
      return tokens[at].swap(tokens[random.Below(std::ssize(tokens))]);
    case 3:
      tokens[at] = random.PickFrom(tokens);
      return;
    case 4:
      tokens[at] += static_cast<char>(random.Below(256));
      return;
    default:
      break;
  }
  const auto is_number = [&](std::size_t i) {
    return i > 0 && absl::ascii_isdigit(tokens[i][0]) &&
           (tokens[i - 1] == " " || tokens[i - 1] == "[" || tokens[i - 1] == "=");
  };
  while (at + 1 < tokens.size() && !is_number(at)) ++at;
  // Changing a size everywhere keeps the types in agreement, so that the later rules are reached.
  const bool everywhere = random.OneIn(2);
  const std::string old = tokens[at];
  const std::string replacement = InPlaceOfNumber(random);
  for (std::size_t i = tokens.size(); i-- > 0;) {
    if (i == at || (everywhere && tokens[i] == old && is_number(i))) tokens[i] = replacement;
  }
}

void RequireErrorOrReadableGraph(const std::string& text) {
  const absl::StatusOr<Graph> graph = Parse(text);
  if (!graph.ok() && absl::IsInvalidArgument(graph.status()) && graph.status().message().starts_with("line ")) return;
  absl::Status status = graph.ok() ? Verify(*graph) : graph.status();
  if (status.ok()) status = Parse(ToString(*graph)).status();
  if (!status.ok()) RC_FAIL(absl::StrCat(status.message(), " for\n", text));
}

RC_GTEST_PROP(Text, ADamagedGraphIsRefusedOrReadsBack, ()) {
  Random random(Seed());
  const Tokens tokens = Split(ToString(oracle::RandomGraph(random.Bits(), Between(1, 6)).value()));
  for (int round = 0; round < 10; ++round) {
    Tokens damaged = tokens;
    for (int count = random.Pick({1, 1, 2, 3}); count > 0; --count) Damage(random, damaged);
    RequireErrorOrReadableGraph(absl::StrCat(kSymbols, absl::StrJoin(damaged, "")));
  }
}

RC_GTEST_PROP(Text, AnyExpressionIsRefusedOrReadsBack, ()) {
  Random random(Seed());
  for (int round = 0; round < 10; ++round) {
    const std::string expression = random.OneIn(4) ? InPlaceOfNumber(random) : Expression(random, random.Between(3, 8));
    RequireErrorOrReadableGraph(absl::StrCat(kSymbols, "%0: i64[100, s1] = iota() expression=", expression));
    RequireErrorOrReadableGraph(absl::StrCat(kSymbols, "%0: i64[", expression, "] = iota() expression=c0"));
  }
}

}  // namespace
}  // namespace dynamo::graph
