#include "graph/type_rules.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "graph/attributes.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "graph/text.h"

namespace dynamo::graph {
namespace {

using TypeOr = absl::StatusOr<TensorType>;

// Far beyond any memory, and far enough below 2^63 that byte offsets cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

// Multiplying sums out takes time that is exponential in their number.
bool CanMultiply(Size a, Size b) {
  constexpr std::int64_t kMaxComplexity = 4000;
  return a.is_constant() || b.is_constant() || a.complexity() <= kMaxComplexity / b.complexity();
}

absl::Status Invalid(std::string_view rule) { return absl::InvalidArgumentError(rule); }

bool AreAscendingDims(DimSpan dims, int rank) {
  return dims.empty() || (dims.front() >= 0 && dims.back() < rank &&
                          std::ranges::adjacent_find(dims, std::greater_equal()) == dims.end());
}

// Whether every symbol of `expression` is a size, or a coordinate of a tensor with sizes `domain`.
bool IsFunctionOf(Size expression, SizeSpan domain) {
  return std::ranges::all_of(expression.terms(), [&](const Term& term) {
    const Atom& atom = *term.atom;
    if (atom.kind != Atom::Kind::kSymbol) return IsFunctionOf(atom.lhs, domain) && IsFunctionOf(atom.rhs, domain);
    if (atom.family == kSizeFamily) return true;
    return static_cast<std::size_t>(atom.index) < domain.size() &&
           atom.self == Coordinate(atom.index, domain[atom.index]);
  });
}

bool AreAtLeast(SizeSpan sizes, std::int64_t least) {
  return std::ranges::all_of(sizes, [&](Size size) {
    return size.range().max >= least && size.range().min <= kMaxElements && IsFunctionOf(size, {});
  });
}

// Ranges are exact for an affine expression over a static domain; of any other, only one wholly outside is certain.
bool LeavesBounds(Size coordinate, SizeSpan domain, Size extent) {
  const bool exact = Product(domain).is_constant() && std::ranges::all_of(coordinate.terms(), [](const Term& term) {
                       return term.atom->family == kCoordinateFamily;
                     });
  const Range range = coordinate.range();
  return (exact ? range.min : range.max) < 0 || (exact ? range.max : range.min) >= extent.range().max;
}

class Rules {
 public:
  Rules(const Graph& graph, ValueSpan operands, const TensorType& declared)
      : graph_(graph), operands_(operands), declared_(declared) {}

  TypeOr operator()(const op::Input& input) const {
    if (count() != 0) return WrongCount();
    if (!AreValidStrides(declared_.sizes, input.strides)) return Invalid("needs a valid stride for each dimension");
    return declared_;
  }

  TypeOr operator()(const op::Constant& constant) const {
    if (count() != 0) return WrongCount();
    if (!IsComputable(constant.value.dtype())) return WrongDType();
    return TensorType{constant.value.dtype(), declared_.sizes};
  }

  TypeOr operator()(const op::Iota& iota) const {
    if (count() != 0) return WrongCount();
    if (!IsFunctionOf(iota.expression, declared_.sizes)) return Invalid("uses a symbol that is not its coordinate");
    return TensorType{DType::kI64, declared_.sizes};
  }

  TypeOr operator()(const op::Pointwise& pointwise) const {
    const ScalarOpInfo& info = Info(pointwise.op);
    if (count() != info.arity) return WrongCount();
    TensorType result = operand(count() - 1);
    if (!Contains(info.operands, result.dtype)) return WrongDType();
    for (int i = 0; i < count(); ++i) {
      const bool is_condition = pointwise.op == ScalarOp::kSelect && i == 0;
      if (operand(i).dtype != (is_condition ? DType::kBool : result.dtype)) return WrongDType();
      if (operand(i).sizes != result.sizes) return WrongSizes();
    }
    if (info.result == ScalarOpInfo::Result::kBool) result.dtype = DType::kBool;
    if (info.result == ScalarOpInfo::Result::kDeclared) result.dtype = declared_.dtype;
    if (!IsComputable(result.dtype)) return WrongDType();
    return result;
  }

  TypeOr operator()(const op::Reindex& reindex) const {
    if (count() != 1) return WrongCount();
    if (absl::Status status = CheckAddressing(reindex.coordinates, {}, 1, declared_.sizes); !status.ok()) return status;
    return TensorType{operand(0).dtype, declared_.sizes};
  }

  TypeOr operator()(const op::Pad& pad) const {
    if (count() != 1) return WrongCount();
    TensorType result = operand(0);
    if (pad.value.dtype() != result.dtype) return WrongDType();
    if (pad.low.size() != result.sizes.size() || pad.high.size() != result.sizes.size() || !AreAtLeast(pad.low, 0) ||
        !AreAtLeast(pad.high, 0)) {
      return Invalid("needs two amounts, not negative, for each dimension");
    }
    for (int d = 0; d < result.rank(); ++d) result.sizes[d] += pad.low[d] + pad.high[d];
    return result;
  }

  TypeOr operator()(const op::Concat& concat) const {
    if (count() == 0) return WrongCount();
    TensorType result = operand(0);
    if (!AreAscendingDims({concat.dim}, result.rank())) return WrongDims();
    Size total = 0;
    for (int i = 0; i < count(); ++i) {
      if (operand(i).rank() != result.rank()) return WrongSizes();
      result.sizes[concat.dim] = operand(i).sizes[concat.dim];
      if (operand(i) != result) return Invalid("needs pieces that differ only along its dimension");
      total += result.sizes[concat.dim];
    }
    result.sizes[concat.dim] = total;
    return result;
  }

  TypeOr operator()(const op::Gather& gather) const {
    if (count() < 2) return WrongCount();
    const Sizes& sizes = operand(1).sizes;
    if (absl::Status status = CheckAddressing(gather.coordinates, gather.indexed_dims, 1, sizes); !status.ok()) {
      return status;
    }
    return TensorType{operand(0).dtype, sizes};
  }

  TypeOr operator()(const op::Scatter& scatter) const {
    if (count() < 2) return WrongCount();
    const DType dtype = operand(0).dtype;
    if (operand(1).dtype != dtype || (scatter.accumulate && !Contains(kIntegers | kFloats, dtype))) return WrongDType();
    if (absl::Status status = CheckAddressing(scatter.coordinates, scatter.indexed_dims, 2, operand(1).sizes);
        !status.ok()) {
      return status;
    }
    return operand(0);
  }

  TypeOr operator()(const op::Reduce& reduce) const {
    if (count() != 1) return WrongCount();
    const TensorType& source = operand(0);
    if (reduce.dims.empty() || !AreAscendingDims(reduce.dims, source.rank())) return WrongDims();
    const bool logical = reduce.kind == ReduceKind::kAny || reduce.kind == ReduceKind::kAll;
    const bool arithmetic = reduce.kind == ReduceKind::kSum || reduce.kind == ReduceKind::kProd;
    const bool position = reduce.kind == ReduceKind::kArgMin || reduce.kind == ReduceKind::kArgMax;
    if (source.dtype == DType::kBool ? arithmetic : logical || IsStorageOnly(source.dtype)) return WrongDType();
    TensorType result{position ? DType::kI64 : source.dtype, {}};
    for (int d = 0; d < source.rank(); ++d) {
      if (!std::ranges::binary_search(reduce.dims, d)) {
        result.sizes.push_back(source.sizes[d]);
      } else if (source.sizes[d] == 0 && !logical && !arithmetic) {
        return Invalid("has no value over an empty dimension");
      }
    }
    return result;
  }

  TypeOr operator()(const op::Scan& scan) const {
    if (count() != 1) return WrongCount();
    if (scan.kind != ReduceKind::kSum && scan.kind != ReduceKind::kProd) return Invalid("must be a sum or a product");
    if (!Contains(kIntegers | kFloats, operand(0).dtype)) return WrongDType();
    if (!AreAscendingDims({scan.dim}, operand(0).rank())) return WrongDims();
    return operand(0);
  }

  TypeOr operator()(const op::Matmul& /*matmul*/) const {
    if (count() != 2) return WrongCount();
    const int rank = operand(0).rank();
    if (!AreFloatsOfRank(rank)) return NotAlike();
    const Sizes& a = operand(0).sizes;
    const Sizes& b = operand(1).sizes;
    if (rank < 2 || a[rank - 1] != b[rank - 2] || !std::equal(a.begin(), a.end() - 2, b.begin())) return WrongSizes();
    TensorType result = operand(0);
    result.sizes.back() = b.back();
    return result;
  }

  TypeOr operator()(const op::Convolution& convolution) const {
    if (count() != 2) return WrongCount();
    const std::size_t spatial = convolution.stride.size();
    if (spatial == 0 || convolution.padding.size() != spatial || convolution.dilation.size() != spatial ||
        !AreAtLeast(convolution.stride, 1) || !AreAtLeast(convolution.padding, 0) ||
        !AreAtLeast(convolution.dilation, 1) || convolution.groups < 1) {
      return Invalid("needs a valid stride, padding and dilation for each spatial dimension, and at least one group");
    }
    if (!AreFloatsOfRank(static_cast<int>(spatial) + 2)) return NotAlike();
    const Sizes& input = operand(0).sizes;
    const Sizes& weight = operand(1).sizes;
    if (weight[1] * convolution.groups != input[1] || Mod(weight[0], convolution.groups) != 0) return WrongSizes();
    TensorType result{operand(0).dtype, {input[0], weight[0]}};
    for (std::size_t d = 0; d < spatial; ++d) {
      if (!CanMultiply(convolution.dilation[d], weight[d + 2])) return Invalid("has too large an expression");
      const Size window = (convolution.dilation[d] * (weight[d + 2] - 1)) + 1;
      const Size slack = input[d + 2] + (2 * convolution.padding[d]) - window;
      if (weight[d + 2] == 0 || slack.range().max < 0) return Invalid("needs a window that fits its padded input");
      result.sizes.push_back(FloorDiv(slack, convolution.stride[d]) + 1);
    }
    return result;
  }

  TypeOr operator()(const op::Attention& /*attention*/) const {
    if (count() != 3 && count() != 4) return WrongCount();
    if (!AreFloatsOfRank(4)) return NotAlike();
    const Sizes& q = operand(0).sizes;
    const Sizes& k = operand(1).sizes;
    const Sizes& v = operand(2).sizes;
    const bool heads_divide = q[1] == k[1] || (k[1] != 0 && Mod(q[1], k[1]) == 0);
    if (!heads_divide || q[0] != k[0] || q[3] != k[3] || !std::equal(k.begin(), k.end() - 1, v.begin()) ||
        (count() == 4 && operand(3).sizes != Sizes{q[0], q[1], q[2], k[2]})) {
      return WrongSizes();
    }
    return TensorType{operand(0).dtype, {q[0], q[1], q[2], v[3]}};
  }

  TypeOr operator()(const op::Check& /*check*/) const { return Invalid("has no result"); }
  TypeOr operator()(const op::Call& /*call*/) const { return Invalid("must declare its results"); }

 private:
  static absl::Status WrongCount() { return Invalid("has the wrong number of operands"); }
  static absl::Status WrongDType() { return Invalid("is not defined for these dtypes"); }
  static absl::Status WrongSizes() { return Invalid("has operands whose sizes do not match"); }
  static absl::Status WrongDims() { return Invalid("needs distinct, ascending dimensions within its operand's rank"); }
  static absl::Status NotAlike() { return Invalid("needs operands of the right rank, all f32 or all f64"); }

  int count() const { return static_cast<int>(operands_.size()); }
  const TensorType& operand(int i) const { return graph_.type(operands_[i]); }

  bool AreFloatsOfRank(int rank) const {
    return Contains(kFloats, operand(0).dtype) && std::ranges::all_of(operands_, [&](ValueId value) {
             return graph_.dtype(value) == operand(0).dtype && graph_.type(value).rank() == rank;
           });
  }

  // Checks a map from a tensor of sizes `domain` into the first operand. Index tensors start at `first_index`.
  absl::Status CheckAddressing(SizeSpan coordinates, DimSpan indexed_dims, int first_index, SizeSpan domain) const {
    const TensorType& target = operand(0);
    if (operands_.size() != first_index + indexed_dims.size()) return WrongCount();
    if (!AreAscendingDims(indexed_dims, target.rank())) return WrongDims();
    if (coordinates.size() != target.sizes.size()) return Invalid("needs a coordinate for each dimension");
    for (int i = first_index; i < count(); ++i) {
      if (operand(i).dtype != DType::kI64) return WrongDType();
      if (SizeSpan(operand(i).sizes) != domain) return WrongSizes();
    }
    const bool empty = Product(domain) == 0;
    for (int d = 0; d < target.rank(); ++d) {
      if (!IsFunctionOf(coordinates[d], domain)) return Invalid("uses a symbol that is not its coordinate");
      if (std::ranges::binary_search(indexed_dims, d) && coordinates[d] != 0) {
        return Invalid("needs the coordinate 0 in an indexed dimension");
      }
      if (!empty && LeavesBounds(coordinates[d], domain, target.sizes[d])) {
        return Invalid(absl::StrCat("reaches out of bounds with coordinate ", coordinates[d]));
      }
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  ValueSpan operands_;
  const TensorType& declared_;
};

}  // namespace

absl::StatusOr<TensorType> InferType(const Graph& graph, const Op& op, ValueSpan operands, const TensorType& declared) {
  if (!std::ranges::all_of(operands, [&](ValueId value) { return IsDefined(graph, value); })) {
    return Invalid(absl::StrCat(OpName(op), " reads an undefined value"));
  }
  const bool computable =
      std::ranges::all_of(operands, [&](ValueId value) { return IsComputable(graph.dtype(value)); });
  TypeOr type =
      computable ? std::visit(Rules(graph, operands, declared), op) : Invalid("reads a dtype that only calls can take");
  if (type.ok() && !AreValidSizes(type->sizes))
    type = Invalid(absl::StrCat("cannot have sizes ", ToString(type->sizes)));
  if (type.ok()) return type;

  std::string message = absl::StrCat(OpName(op), "(");
  for (std::size_t i = 0; i < operands.size(); ++i) {
    absl::StrAppend(&message, i == 0 ? "" : ", ", ToString(graph.type(operands[i])));
  }
  return Invalid(absl::StrCat(message, ") ", type.status().message()));
}

bool IsDefined(const Graph& graph, ValueId value) { return value.valid() && value.index < graph.num_values(); }

bool HasSmallProduct(SizeSpan sizes) {
  Size product = 1;
  for (Size size : sizes) {
    if (!CanMultiply(product, size)) return false;
    product *= size;
  }
  return true;
}

bool AreValidSizes(SizeSpan sizes) {
  return AreAtLeast(sizes, 0) && HasSmallProduct(sizes) && Product(sizes).range().min <= kMaxElements;
}

bool AreValidStrides(SizeSpan sizes, SizeSpan strides) {
  return std::ranges::equal(sizes, strides, CanMultiply) && AreAtLeast(strides, 0) &&
         StorageExtent(sizes, strides).range().min <= kMaxElements;
}

}  // namespace dynamo::graph
