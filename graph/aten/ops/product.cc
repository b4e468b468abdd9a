// Sums of products: matrix multiplication and convolution.

#include <algorithm>
#include <cmath>

#include "graph/aten/ops/families.h"
#include "graph/aten/ops/transposed_convolution.h"

namespace dynamo::graph::aten {
namespace {

// The ranks of the two factors, as in (2, 2) for `mm` and (2, 1) for `mv`.
struct Ranks {
  int left;
  int right;
};

// The factors are arguments `first` and `first + 1`.
Sizes ProductSizes(const Args& args, int first, Ranks ranks) {
  const Sizes& left = args.sizes(first);
  const Sizes& right = args.sizes(first + 1);
  Require(std::ssize(left) == ranks.left && std::ssize(right) == ranks.right, "a factor has the wrong rank");
  const int batch = std::max(ranks.right - 2, 0);
  Require(Part(left, 0, batch) == Part(right, 0, batch) && left.back() == right[batch], "the factors do not match");
  args.RequireType(0, kNumbers);
  args.RequireSameType({first, first + 1});
  return Join(Part(left, 0, ranks.left - 1), Part(right, batch + 1));
}

Expr Multiply(Expr left, Expr right) {
  if (right.rank() == 1) return (left * right).Sum({left.rank() - 1});
  if (IsFloat(left.dtype()) && Product(left.sizes()) > 0) {
    return left.Sibling(left.builder().Matmul(left.id(), right.id()));
  }
  Builder& builder = left.builder();
  const int rank = left.rank();
  const Expr terms =
      left.Sibling(builder.Unsqueeze(left.id(), rank)) * right.Sibling(builder.Unsqueeze(right.id(), rank - 2));
  return terms.Sum({rank - 1});
}

template <Ranks kRanks>
Results ProductRule(const Args& args) {
  return {Contiguous(args.dtype(0), ProductSizes(args, 0, kRanks))};
}

Values MatrixProduct(const Site& site) { return {Multiply(site.Wide(0), site.Wide(1))}; }

// (self, left, right, beta, alpha)
Results Accumulated(const Args& args, SizeSpan sizes) {
  Require(ExpandsTo(args.sizes(0), sizes), "the addend does not broadcast to the product");
  for (int i : {3, 4}) {
    Cover(args.Number(i).dtype() == DType::kI64 || (IsFloat(args.Number(i).dtype()) && IsFloat(args.dtype(0))),
          "a factor is of another category than the tensors");
    RequireFits(args.Number(i), args.dtype(0));
  }
  Cover(args.Float(4) != 0, "eager may skip the product");
  return {Contiguous(args.dtype(0), sizes)};
}

template <Ranks kRanks>
Results AddProductRule(const Args& args) {
  const Sizes sizes = ProductSizes(args, 1, kRanks);
  Require(kRanks.right > 1 || args.layout(1).elements() > 0 || args.sizes(0) == sizes,
          "eager gives an empty addmv the addend's sizes");
  return Accumulated(args, sizes);
}

// A beta of zero hides even a NaN in the addend.
Values Accumulate(const Site& site, Expr product) {
  constexpr double kLargestScale = 1 << 24;
  const double beta = std::abs(site.Float(3));
  Cover(std::abs(site.Float(4)) <= kLargestScale && (beta == 0 || beta * kLargestScale >= 1),
        "eager may scale each term or the sum, which decides whether the addend is lost");
  Cover(site.layout(1).elements() > 0, "eager adds no zero for an empty product");
  const Expr scaled = Scaled(product.Reshape(site.result_sizes()), site.Number(4));
  return {site.Float(3) == 0 ? scaled : scaled + Scaled(site.Wide(0), site.Number(3))};
}

Values AddProduct(const Site& site) { return Accumulate(site, Multiply(site.Wide(1), site.Wide(2))); }

Results AddBatchSumRule(const Args& args) { return Accumulated(args, Part(ProductSizes(args, 1, {3, 3}), 1)); }

Values AddBatchSum(const Site& site) {
  const Sizes& left = site.sizes(1);
  const Sizes& right = site.sizes(2);
  const Expr rows = site.Wrap(site.builder().Transpose(site.Wide(1).id(), 0, 1));
  const Size depth = left[0] * left[2];
  return Accumulate(site, Multiply(rows.Reshape({left[1], depth}), site.Wide(2).Reshape({depth, right[2]})));
}

Results AddOuterRule(const Args& args) {
  Require(args.rank(1) == 1 && args.rank(2) == 1, "expected two vectors");
  Cover(args.dtype(0) != DType::kBool && args.dtype(1) == args.dtype(0) && args.dtype(2) == args.dtype(0),
        "eager promotes");
  const Sizes sizes = {args.sizes(1)[0], args.sizes(2)[0]};
  Results results = Accumulated(args, sizes);
  const Layout column = Viewed(args.layout(1), {sizes[0], 1}).value_or(InFormat({sizes[0], 1}));
  results.front().layout = ElementwiseLayout(sizes, {Expanded(args.layout(0), sizes), column, args.layout(2)});
  return results;
}

Values AddOuter(const Site& site) { return Accumulate(site, site.Wide(1).Along(0, 2) * site.Wide(2)); }

Results CrossRule(const Args& args) {
  Require(args.rank(0) > 0 && args.rank(1) == args.rank(0), "the tensors differ in rank");
  Require(args.sizes(0)[args.Dim(2)] == 3 && args.sizes(1)[args.Dim(2)] == 3, "the vectors do not have three elements");
  args.RequireType(0, kNumbers);
  return {Contiguous(args.RequireSameType({1}), Broadcast(args.sizes(0), args.sizes(1)))};
}

Values Cross(const Site& site) {
  const int dim = site.Dim(2);
  const auto rotated = [&](int i, int by) {
    const Sizes here = Coordinates(site.sizes(i));
    return site.Wide(i).Reindex(site.sizes(i), With(here, dim, Mod(here[dim] + by, 3)));
  };
  return {rotated(0, 1) * rotated(1, 2) - rotated(0, 2) * rotated(1, 1)};
}

// (input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)
constexpr int kTransposed = 6;

op::Convolution ReadConvolution(const Args& args) {
  const int spatial = args.rank(1) - 2;
  return {PerDimension(args.Ints(3), spatial), PerDimension(args.Ints(4), spatial), PerDimension(args.Ints(5), spatial),
          args.Int(8)};
}

MemoryFormat ConvolutionFormat(const Args& args) {
  if (args.OnCuda() && args.dtype(0) == DType::kF64) return MemoryFormat::kContiguous;
  const auto as_image = [&](const Layout& layout) { return args.rank(0) == 3 ? Unsqueezed(layout, 2) : layout; };
  const bool is_copied = args.rank(0) == 3 && !IsContiguous(args.layout(0));
  const MemoryFormat input = SuggestedFormat(as_image(is_copied ? InFormat(args.sizes(0)) : args.layout(0)));
  const MemoryFormat format = input != MemoryFormat::kContiguous ? input : SuggestedFormat(as_image(args.layout(1)));
  const Layout weight = as_image(args.layout(1));
  Cover(format == input || weight.strides == InFormat(weight.sizes, format).strides,
        "the weight's format is ambiguous");
  Cover(format != MemoryFormat::kChannelsLast3d, "the layout depends on the kernel that eager picks");
  return format;
}

Size ConvolvedSize(const Args& args, const op::Convolution& convolution, int k) {
  const Size stride = convolution.stride[k];
  const Size padding = convolution.padding[k];
  const Size dilation = convolution.dilation[k];
  Require(stride > 0 && padding >= 0 && dilation > 0, "a stride, padding or dilation is out of range");
  const Size size = args.sizes(0)[k + 2];
  const Size reach = dilation * (args.sizes(1)[k + 2] - 1) + 1;
  const Size extra = PerDimension(args.Ints(7), args.rank(1) - 2)[k];
  Require(extra >= 0 && (!args.Flag(kTransposed) || extra < Max(stride, dilation)), "the output padding is too wide");
  const Size result = args.Flag(kTransposed) ? (size - 1) * stride - padding * 2 + reach + extra
                                             : FloorDiv(size + padding * 2 - reach, stride) + 1;
  Require(result > 0, "the kernel is larger than the padded input");
  return result;
}

Results ConvolutionRule(const Args& args) {
  const Sizes& input = args.sizes(0);
  const Sizes& weight = args.sizes(1);
  Require(input.size() >= 3 && input.size() <= 5 && weight.size() == input.size(), "a tensor has the wrong rank");
  Cover(Product(input) > 0 && Product(weight) > 0 && IsFloat(args.dtype(0)), "a tensor is empty or not of floats");
  const DType dtype = args.RequireSameType({1, 2});
  const op::Convolution convolution = ReadConvolution(args);
  const Size groups = convolution.groups;
  const bool transposed = args.Flag(kTransposed);
  Require(groups > 0 && Mod(weight[0], groups) == 0 && input[1] == (transposed ? weight[0] : weight[1] * groups),
          "the channels do not match the weight");
  Sizes sizes = {input[0], transposed ? weight[1] * groups : weight[0]};
  Require(!args.Has(2) || args.sizes(2) == Sizes{sizes[1]}, "there is not one bias per channel");
  for (int k = 0; k < args.rank(0) - 2; ++k) sizes.push_back(ConvolvedSize(args, convolution, k));
  // oneDNN takes all groups at once, and eager always gives it float32 windows of more than one pixel.
  const bool is_one_call =
      groups == 1 || args.OnCuda() || (dtype == DType::kF32 && !transposed && Product(Part(weight, 2)) > 1);
  const bool has_images = Product(Part(input, 2)) > 1 && Product(Part(sizes, 2)) > 1;
  Cover(is_one_call || has_images || ConvolutionFormat(args) == MemoryFormat::kContiguous,
        "the layout of one pixel depends on whether eager convolves the groups apart");
  if (args.rank(0) != 3) return {Fresh(dtype, InFormat(sizes, ConvolutionFormat(args)))};
  // Eager convolves sequences as images of one row.
  return {Fresh(dtype, Selected(InFormat({sizes[0], sizes[1], 1, sizes[2]}, ConvolutionFormat(args)), 2, 0))};
}

Values Convolution(const Site& site) {
  const op::Convolution convolution = ReadConvolution(site);
  Cover(!site.Flag(kTransposed) || CanTranspose(convolution, site.sizes(1)), "the strides are too long");
  const Expr y = site.Flag(kTransposed)
                     ? TransposedConvolution(site.Wide(0), site.Wide(1), convolution, site.result_sizes())
                     : site.Wrap(site.builder().Convolution(site.Wide(0).id(), site.Wide(1).id(), convolution));
  if (!site.Has(2)) return {y};
  // On a GPU, eager adds the bias to a result that it has rounded.
  return {(site.OnCuda() ? y.To(site.result_dtype()).Wide() : y) + site.Wide(2).Along(1, y.rank())};
}

// (rows, matrices, offsets, bias, out_dtype), as in a mixture of experts. Eager pads each row of the result to 16
// bytes.
Results GroupedProductRule(const Args& args) {
  Cover(args.rank(0) == 2 && args.rank(1) == 3 && args.Has(2) && !args.Has(3) && !args.Has(4), "it has another form");
  const DType dtype = args.RequireSameType({1});
  Require(args.sizes(0)[1] == args.sizes(1)[1], "the sizes do not match");
  const Size columns = args.sizes(1)[2];
  Cover(columns > 0 && Mod(columns * ByteSize(dtype), 16) == 0, "the result has gaps");
  return {Contiguous(dtype, {args.sizes(0)[0], columns})};
}

constexpr OpRow kRows[] = {
    {"dot vdot", ProductRule<Ranks{1, 1}>, MatrixProduct},
    {"mv mv.out", ProductRule<Ranks{2, 1}>, MatrixProduct},
    {"mm mm.out", ProductRule<Ranks{2, 2}>, MatrixProduct},
    {"bmm bmm.out", ProductRule<Ranks{3, 3}>, MatrixProduct},
    {"addmv addmv_", AddProductRule<Ranks{2, 1}>, AddProduct},
    {"addmm addmm_ addmm.out", AddProductRule<Ranks{2, 2}>, AddProduct},
    {"baddbmm baddbmm_", AddProductRule<Ranks{3, 3}>, AddProduct},
    {"addbmm", AddBatchSumRule, AddBatchSum},
    {"addr addr_", AddOuterRule, AddOuter},
    {"_grouped_mm", GroupedProductRule},
    {"linalg_cross", CrossRule, Cross},
    {"convolution", ConvolutionRule, Convolution},
};

}  // namespace

std::span<const OpRow> ProductRows() { return kRows; }

}  // namespace dynamo::graph::aten
