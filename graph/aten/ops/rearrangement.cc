// Ops that copy elements to places known in advance: joining, padding, flipping, tiling and masking by position.

#include <algorithm>
#include <cstddef>

#include "graph/aten/ops/families.h"

namespace dynamo::graph::aten {
namespace {

using Tensors = std::vector<const Tensor*>;

DType CommonType(const Tensors& tensors) {
  DType dtype = DType::kBool;
  for (const Tensor* tensor : tensors) dtype = Promote(dtype, tensor->dtype);
  return dtype;
}

// `cat` ignores these whatever the rank of the others.
bool IsEmptyVector(const Layout& layout) { return layout.sizes == Sizes{0}; }

Layout Concatenated(absl::Span<const Layout> pieces, std::int64_t given_dim) {
  const auto* model = std::ranges::find_if_not(pieces, IsEmptyVector);
  if (model == pieces.end()) return InFormat({0});
  const int dim = WrapDim(given_dim, model->rank());
  MemoryFormat format = SuggestedFormat(*model);
  Size length = 0;
  for (const Layout& piece : pieces) {
    if (SuggestedFormat(piece) != format) format = MemoryFormat::kContiguous;
    if (IsEmptyVector(piece)) continue;
    Require(
        piece.rank() > 0 && piece.rank() == model->rank() && With(piece.sizes, dim, 0) == With(model->sizes, dim, 0),
        "the tensors differ in another dimension than the one they are joined along");
    length += piece.sizes[dim];
  }
  return InFormat(With(model->sizes, dim, length), format);
}

Results CatRule(const Args& args) {
  const Tensors tensors = args.Tensors(0);
  std::vector<Layout> pieces;
  for (const Tensor* tensor : tensors) pieces.push_back(tensor->layout);
  return {Fresh(CommonType(tensors), Concatenated(pieces, args.Int(1)))};
}

Results StackRule(const Args& args) {
  const Tensors tensors = args.Tensors(0);
  const Layout& first = tensors.front()->layout;
  const int dim = WrapDim(args.Int(1), first.rank() + 1);
  // Where it can, eager joins along the next dimension and then splits that.
  std::vector<Layout> pieces;
  for (const Tensor* tensor : tensors) {
    Require(tensor->layout.sizes == first.sizes, "the tensors differ in size");
    pieces.push_back(dim < first.rank() ? tensor->layout : Unsqueezed(tensor->layout, dim));
  }
  const Sizes sizes = With(Unsqueezed(first, dim).sizes, dim, std::ssize(tensors));
  return {Fresh(CommonType(tensors), Viewed(Concatenated(pieces, dim), sizes).value_or(InFormat(sizes)))};
}

template <bool kStack>
Values Concatenate(const Site& site) {
  const int dim = WrapDim(site.Int(1), static_cast<int>(site.result_sizes().size()));
  ValueIds pieces;
  for (const Tensor* tensor : site.Tensors(0)) {
    if (tensor->layout.elements() == 0) continue;
    const ValueId piece = site.Read(*tensor).To(site.result_dtype()).id();
    pieces.push_back(kStack ? site.builder().Unsqueeze(piece, dim) : piece);
  }
  return {site.Wrap(site.builder().Concat(pieces, dim))};
}

// The amounts before and after each dimension. Argument 1 lists them in pairs, from the last dimension back.
struct Padding {
  Sizes low;
  Sizes high;
  Sizes sizes;  // Of the result.
};

Padding ReadPadding(const Args& args) {
  const Sizes pairs = args.Ints(1);
  const int rank = args.rank(0);
  Require(pairs.size() % 2 == 0 && std::ssize(pairs) / 2 <= rank, "the padding has the wrong length");
  Padding padding{Sizes(rank), Sizes(rank), args.sizes(0)};
  for (int k = 0, dim = rank - 1; k < std::ssize(pairs); k += 2, --dim) {
    padding.low[dim] = pairs[k];
    padding.high[dim] = pairs[k + 1];
    Require(padding.sizes[dim] + Min(pairs[k], 0) + Min(pairs[k + 1], 0) >= 0, "the padding crops too much");
    padding.sizes[dim] += pairs[k] + pairs[k + 1];
  }
  return padding;
}

Results ConstantPadRule(const Args& args) {
  const Padding padding = ReadPadding(args);
  if (std::ranges::all_of(args.Ints(1), [](Size amount) { return amount <= 0; })) {
    return {Fresh(args.dtype(0), Preserved({padding.sizes, args.layout(0).strides, 0}))};
  }
  RequireFits(args.Number(2), args.dtype(0));
  return {Fresh(args.dtype(0), InFormat(padding.sizes, SuggestedFormat(args.layout(0))))};
}

Values ConstantPad(const Site& site) {
  const Padding padding = ReadPadding(site);
  return {site.Wrap(site.builder().Pad(site.Read(0).id(), padding.low, padding.high, site.Number(2)))};
}

template <int kSpatial, bool kReflect>
Results EdgePadRule(const Args& args) {
  const Layout& self = args.layout(0);
  Require(std::ssize(args.Ints(1)) == std::int64_t{2} * kSpatial, "the padding has the wrong length");
  Require(self.rank() == kSpatial + 1 || self.rank() == kSpatial + 2, "the tensor has the wrong rank");
  Cover(self.elements() > 0, "the tensor is empty");
  const Padding padding = ReadPadding(args);
  for (int dim = 0; dim < self.rank(); ++dim) {
    Cover(padding.low[dim] >= 0 && padding.high[dim] >= 0, "the padding crops");
    Require(!kReflect || Max(padding.low[dim], padding.high[dim]) < self.sizes[dim], "the padding is too wide");
  }
  return {Fresh(args.RequireType(0, kNumbers), InFormat(padding.sizes, SuggestedFormat(self)))};
}

template <bool kReflect>
Values EdgePad(const Site& site) {
  const Padding padding = ReadPadding(site);
  Sizes coordinates = Coordinates(padding.sizes);
  for (int dim = 0; dim < site.rank(0); ++dim) {
    const Size last = site.sizes(0)[dim] - 1;
    Size position = coordinates[dim] - padding.low[dim];
    if (kReflect && padding.low[dim] > 0) position = Max(position, -position);
    if (kReflect && padding.high[dim] > 0) position = Min(position, last * 2 - position);
    coordinates[dim] = Min(Max(position, 0), last);
  }
  return {site.Read(0).Reindex(padding.sizes, coordinates)};
}

Results FlipRule(const Args& args) {
  WrapDims(args.Ints(1), args.rank(0));
  return {Fresh(args.dtype(0), Preserved(args.layout(0)))};
}

Values Flip(const Site& site) {
  if (site.rank(0) == 0) return {site.Read(0)};
  return {site.Wrap(site.builder().Flip(site.Read(0).id(), WrapDims(site.Ints(1), site.rank(0))))};
}

// Eager rolls one dimension at a time, by joining the two parts.
Results RollRule(const Args& args) {
  const Sizes shifts = args.Ints(1);
  const Sizes dims = args.Ints(2);
  Require(shifts.size() == std::max<std::size_t>(dims.size(), 1), "shifts and dimensions differ in number");
  Require(dims.empty() || args.rank(0) > 0, "the tensor has no dimension");
  Cover(args.layout(0).elements() > 0, "the tensor is empty");
  Layout layout = dims.empty() ? InFormat(args.sizes(0)) : args.layout(0);
  for (int k = 0; k < std::ssize(dims); ++k) {
    const int dim = WrapDim(dims[k].constant(), layout.rank());
    const Size start = Mod(-shifts[k], layout.sizes[dim]);
    layout = Concatenated({Sliced(layout, dim, start, layout.sizes[dim] - start), Sliced(layout, dim, 0, start)}, dim);
  }
  return {Fresh(args.dtype(0), layout)};
}

Values Roll(const Site& site) {
  Builder& builder = site.builder();
  const Sizes shifts = site.Ints(1);
  const Sizes dims = site.Ints(2);
  ValueId value = (dims.empty() ? site.Read(0).Reshape({site.layout(0).elements()}) : site.Read(0)).id();
  for (int k = 0; k < std::ssize(shifts); ++k) {
    const int dim = dims.empty() ? 0 : WrapDim(dims[k].constant(), site.rank(0));
    const Size size = builder.sizes(value)[dim];
    const Size start = Mod(-shifts[k], size);
    if (start == 0) continue;
    value = builder.Concat({builder.Slice(value, dim, start, size - start), builder.Slice(value, dim, 0, start)}, dim);
  }
  return {site.Wrap(value)};
}

Results RepeatRule(const Args& args) {
  Sizes sizes = args.Ints(1);
  const int added = static_cast<int>(sizes.size()) - args.rank(0);
  Require(added >= 0, "repeat cannot drop dimensions");
  Require(std::ranges::all_of(sizes, [](Size count) { return count >= 0; }), "a count is negative");
  for (int dim = 0; dim < args.rank(0); ++dim) sizes[added + dim] *= args.sizes(0)[dim];
  return {Contiguous(args.dtype(0), sizes)};
}

Values Repeat(const Site& site) {
  const Sizes& sizes = site.result_sizes();
  Sizes coordinates = Part(Coordinates(sizes), static_cast<int>(sizes.size()) - site.rank(0));
  for (int dim = 0; dim < site.rank(0); ++dim) coordinates[dim] = Mod(coordinates[dim], site.sizes(0)[dim]);
  return {site.Read(0).Reindex(sizes, coordinates)};
}

Results TriangleRule(const Args& args) {
  Require(args.rank(0) >= 2, "expected at least two dimensions");
  return {Contiguous(args.dtype(0), args.sizes(0))};
}

template <ScalarOp kKeep>
Values Triangle(const Site& site) {
  const int rank = site.rank(0);
  const Expr diagonal = site.Positions(site.sizes(0), rank - 1) - site.Positions(site.sizes(0), rank - 2);
  return {Where(Apply(kKeep, diagonal, site.Extent(1)), site.Read(0), 0)};
}

Results DiagEmbedRule(const Args& args) {
  const int rank = args.rank(0) + 1;
  Require(rank >= 2, "the tensor has no dimension");
  const int rows = WrapDim(args.Int(2), rank);
  const int columns = WrapDim(args.Int(3), rank);
  Require(rows != columns, "a diagonal needs two dimensions");
  const Size offset = args.Int(1);
  Sizes sizes = Part(args.sizes(0), 0, rank - 2);
  for (int dim : {std::min(rows, columns), std::max(rows, columns)}) {
    sizes.insert(sizes.begin() + dim, args.sizes(0).back() + Max(offset, -offset));
  }
  return {Contiguous(args.dtype(0), sizes)};
}

Values DiagEmbed(const Site& site) {
  const Sizes& sizes = site.result_sizes();
  const int rank = site.rank(0) + 1;
  const int rows = WrapDim(site.Int(2), rank);
  const int columns = WrapDim(site.Int(3), rank);
  Cover(site.layout(0).elements() > 0, "the tensor is empty");
  const Sizes here = Coordinates(sizes);
  Sizes coordinates;
  for (int dim = 0; dim < rank; ++dim) {
    if (dim != rows && dim != columns) coordinates.push_back(here[dim]);
  }
  coordinates.push_back(Min(here[site.Int(1) >= 0 ? rows : columns], site.sizes(0).back() - 1));
  const Expr on_diagonal = Eq(site.Positions(sizes, columns) - site.Positions(sizes, rows), site.Number(1));
  return {Where(on_diagonal, site.Read(0).Reindex(sizes, coordinates), 0)};
}

template <bool kToPixels>
Results PixelShuffleRule(const Args& args) {
  const int rank = args.rank(0);
  const Size factor = args.Int(1);
  Require(rank >= 3 && factor > 0, "expected an image and a positive factor");
  Cover(args.layout(0).elements() > 0 && rank <= 4, "the tensor is empty or has several batch dimensions");
  Sizes sizes = args.sizes(0);
  const auto divide = [](Size& size, Size divisor) {
    Require(Mod(size, divisor) == 0, "a size is not a multiple of the factor");
    size = FloorDiv(size, divisor);
  };
  const auto multiply = [](Size& size, Size multiplier) { size *= multiplier; };
  (kToPixels ? +divide : +multiply)(sizes[rank - 3], factor * factor);
  for (int dim : {rank - 2, rank - 1}) (kToPixels ? +multiply : +divide)(sizes[dim], factor);
  return {Fresh(args.dtype(0), InFormat(sizes, SuggestedFormat(args.layout(0))))};
}

Values PixelShuffle(const Site& site) {
  const Size factor = site.Int(1);
  const int rank = site.rank(0);
  Sizes at = Coordinates(site.result_sizes());
  for (int dim : {rank - 2, rank - 1}) {
    at[rank - 3] = at[rank - 3] * factor + Mod(at[dim], factor);
    at[dim] = FloorDiv(at[dim], factor);
  }
  return {site.Read(0).Reindex(site.result_sizes(), at)};
}

Values PixelUnshuffle(const Site& site) {
  const Size factor = site.Int(1);
  const int rank = site.rank(0);
  Sizes at = Coordinates(site.result_sizes());
  for (int dim : {rank - 1, rank - 2}) {
    at[dim] = at[dim] * factor + Mod(at[rank - 3], factor);
    at[rank - 3] = FloorDiv(at[rank - 3], factor);
  }
  return {site.Read(0).Reindex(site.result_sizes(), at)};
}

Results ChannelShuffleRule(const Args& args) {
  const Size groups = args.Int(1);
  Require(args.rank(0) > 2 && groups > 0 && Mod(args.sizes(0)[1], groups) == 0,
          "the groups do not divide the channels");
  Cover(args.layout(0).elements() > 0, "the tensor is empty");
  return {Fresh(args.dtype(0), InFormat(args.sizes(0), SuggestedFormat(args.layout(0))))};
}

Values ChannelShuffle(const Site& site) {
  const Sizes& sizes = site.sizes(0);
  const Size groups = site.Int(1);
  const Size channel = Coordinate(1, sizes[1]);
  const Size source = Mod(channel, groups) * FloorDiv(sizes[1], groups) + FloorDiv(channel, groups);
  return {site.Read(0).Reindex(sizes, With(Coordinates(sizes), 1, source))};
}

constexpr OpRow kRows[] = {
    {"cat cat.out", CatRule, Concatenate<false>},
    {"stack stack.out", StackRule, Concatenate<true>},
    {"constant_pad_nd", ConstantPadRule, ConstantPad},
    {"reflection_pad1d", EdgePadRule<1, true>, EdgePad<true>},
    {"reflection_pad2d", EdgePadRule<2, true>, EdgePad<true>},
    {"reflection_pad3d", EdgePadRule<3, true>, EdgePad<true>},
    {"replication_pad1d", EdgePadRule<1, false>, EdgePad<false>},
    {"replication_pad2d", EdgePadRule<2, false>, EdgePad<false>},
    {"replication_pad3d", EdgePadRule<3, false>, EdgePad<false>},
    {"flip", FlipRule, Flip},
    {"roll", RollRule, Roll},
    {"repeat", RepeatRule, Repeat},
    {"tril tril_ tril.out", TriangleRule, Triangle<ScalarOp::kLe>},
    {"triu triu_ triu.out", TriangleRule, Triangle<ScalarOp::kGe>},
    {"diag_embed", DiagEmbedRule, DiagEmbed},
    {"channel_shuffle", ChannelShuffleRule, ChannelShuffle},
    {"pixel_shuffle", PixelShuffleRule<true>, PixelShuffle},
    {"pixel_unshuffle", PixelShuffleRule<false>, PixelUnshuffle},
};

}  // namespace

std::span<const OpRow> RearrangementRows() { return kRows; }

}  // namespace dynamo::graph::aten
