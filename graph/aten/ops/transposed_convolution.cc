#include "graph/aten/ops/transposed_convolution.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace dynamo::graph::aten {
namespace {

constexpr std::int64_t kMostPhases = 64;

// Each pixel of `x` fills a patch of its own.
Expr SpreadPatches(Expr x, Expr weight, SizeSpan sizes) {
  Builder& builder = x.builder();
  const Sizes window = Part(weight.sizes(), 2);
  const Sizes patch = Join(window, {weight.size(1)});
  const Expr patches = PixelRows(weight).Reshape({weight.size(0), Product(patch)});
  const Expr products = x.Sibling(builder.Matmul(PixelRows(x).id(), patches.id()));

  Sizes covered = Part(sizes, 0, 2);
  for (int d = 2; d < x.rank(); ++d) covered.push_back(x.size(d) * weight.size(d));
  const Sizes here = Coordinates(covered);
  Size row = here[0];
  Size tap = 0;
  Sizes rest(2);
  for (int d = 2; d < x.rank(); ++d) {
    row = row * x.size(d) + FloorDiv(here[d], weight.size(d));
    tap = tap * weight.size(d) + Mod(here[d], weight.size(d));
    rest.push_back(sizes[d] - covered[d]);
  }
  const Expr images = products.Reindex(covered, {row, tap * sizes[1] + here[1]});
  return x.Sibling(builder.Pad(images.id(), Sizes(rest.size()), rest, Scalar()));
}

// The positions of the result along one axis that leave the same remainder by the stride see the same taps. Position
// q * stride + remainder is the sum over j < count of x[q + first_pixel + j * dilation] * weight[last - j * step].
struct Phase {
  std::int64_t count = 0;
  std::int64_t last = 0;
  std::int64_t step = 1;
  std::int64_t dilation = 1;
  std::int64_t first_pixel = 0;

  std::int64_t last_pixel() const { return first_pixel + (count - 1) * dilation; }
};

std::vector<Phase> PhasesAlong(const op::Convolution& convolution, int k, std::int64_t taps) {
  const std::int64_t stride = convolution.stride[k].constant();
  const std::int64_t dilation = convolution.dilation[k].constant();
  const std::int64_t common = std::gcd(stride, dilation);
  std::vector<Phase> phases(stride, {.step = stride / common, .dilation = dilation / common});
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    const std::int64_t shift = tap * dilation - convolution.padding[k].constant();
    const std::int64_t remainder = (shift % stride + stride) % stride;
    Phase& phase = phases[remainder];
    ++phase.count;
    phase.last = tap;
    phase.first_pixel = (remainder - shift) / stride;
  }
  return phases;
}

// One plain convolution per combination of phases, so that no product is with an inserted zero.
class PhasedTranspose {
 public:
  PhasedTranspose(Expr x, Expr weight, const op::Convolution& convolution, SizeSpan sizes)
      : x_(x), weight_(weight), convolution_(convolution), sizes_(sizes.begin(), sizes.end()) {
    for (int k = 0; k < spatial(); ++k) {
      phases_.push_back(PhasesAlong(convolution, k, weight.size(k + 2).constant()));
      std::int64_t before = 0;
      std::int64_t after = 0;
      for (const Phase& phase : phases_.back()) {
        if (phase.count > 0) before = std::max(before, -phase.first_pixel);
        if (phase.count > 0) after = std::max(after, phase.last_pixel());
      }
      lengths_.push_back(CeilDiv(sizes[k + 2], convolution.stride[k]));
      low_.push_back(before);
      high_.push_back(Max(lengths_.back() + after - x.size(k + 2), 0));
    }
  }

  Expr Interleave() const {
    ValueIds pieces;
    std::vector<Phase> chosen(spatial());
    for (std::int64_t number = 0; number < Product(convolution_.stride).constant(); ++number) {
      std::int64_t rest = number;
      for (int k = spatial(); k-- > 0; rest /= std::ssize(phases_[k])) chosen[k] = phases_[k][rest % phases_[k].size()];
      pieces.push_back(Convolve(chosen).id());
    }
    Sizes at = Coordinates(sizes_);
    Size number = 0;
    for (int k = 0; k < spatial(); ++k) {
      number = number * convolution_.stride[k] + Mod(at[k + 2], convolution_.stride[k]);
      at[k + 2] = FloorDiv(at[k + 2], convolution_.stride[k]);
    }
    if (pieces.size() == 1) return x_.Sibling(pieces.front());
    for (ValueId& piece : pieces) piece = x_.builder().Unsqueeze(piece, 0);
    return x_.Sibling(x_.builder().Concat(pieces, 0)).Reindex(sizes_, Join({number}, at));
  }

 private:
  int spatial() const { return x_.rank() - 2; }

  Expr Convolve(const std::vector<Phase>& phases) const {
    Builder& builder = x_.builder();
    if (std::ranges::count(phases, 0, &Phase::count) > 0) {
      return x_.Sibling(builder.Constant(Scalar::FromInt(0, x_.dtype()), Join(Part(sizes_, 0, 2), lengths_)));
    }
    op::Convolution plain = {.stride = Sizes(spatial(), 1), .padding = Sizes(spatial()), .groups = convolution_.groups};
    for (const Phase& phase : phases) plain.dilation.push_back(phase.dilation);
    bool pads_itself = Product(convolution_.stride) == 1;
    for (int k = 0; k < spatial(); ++k) {
      pads_itself = pads_itself && low_[k] == -phases[k].first_pixel &&
                    low_[k] == lengths_[k] + phases[k].last_pixel() - x_.size(k + 2);
    }
    ValueId input = x_.id();
    if (pads_itself) {
      plain.padding = low_;
    } else {
      input = builder.Pad(input, Join({0, 0}, low_), Join({0, 0}, high_), Scalar());
      for (int k = 0; k < spatial(); ++k) {
        input = builder.Slice(input, k + 2, low_[k] + phases[k].first_pixel,
                              lengths_[k] + (phases[k].count - 1) * phases[k].dilation);
      }
    }
    return x_.Sibling(builder.Convolution(input, Filters(phases).id(), plain));
  }

  // The taps of `phases` in reverse, with inputs and outputs swapped within each group.
  Expr Filters(const std::vector<Phase>& phases) const {
    const Size members = FloorDiv(weight_.size(0), convolution_.groups);
    Sizes sizes = {sizes_[1], members};
    for (const Phase& phase : phases) sizes.push_back(phase.count);
    const Sizes here = Coordinates(sizes);
    Sizes at = {FloorDiv(here[0], weight_.size(1)) * members + here[1], Mod(here[0], weight_.size(1))};
    for (int k = 0; k < spatial(); ++k) at.push_back(phases[k].last - here[k + 2] * phases[k].step);
    return weight_.Reindex(sizes, at);
  }

  Expr x_;
  Expr weight_;
  const op::Convolution& convolution_;
  Sizes sizes_;
  // By spatial dimension.
  std::vector<std::vector<Phase>> phases_;
  Sizes lengths_;
  Sizes low_;
  Sizes high_;
};

}  // namespace

bool CutsPatches(const op::Convolution& convolution, SizeSpan weight_sizes) {
  const int spatial = static_cast<int>(convolution.stride.size());
  return convolution.groups == 1 && convolution.stride == Part(weight_sizes, 2) &&
         convolution.padding == Sizes(spatial) && convolution.dilation == Sizes(spatial, 1);
}

bool CanTranspose(const op::Convolution& convolution, SizeSpan weight_sizes) {
  return CutsPatches(convolution, weight_sizes) || Product(convolution.stride) <= kMostPhases;
}

Expr PixelRows(Expr images) {
  Dims order = DimRange(0, images.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  const Size pixels = images.size(0) * Product(Part(images.sizes(), 2));
  return images.Sibling(images.builder().Permute(images.id(), order)).Reshape({pixels, images.size(1)});
}

Expr TransposedConvolution(Expr x, Expr weight, const op::Convolution& convolution, SizeSpan sizes) {
  if (CutsPatches(convolution, weight.sizes())) return SpreadPatches(x, weight, sizes);
  return PhasedTranspose(x, weight, convolution, sizes).Interleave();
}

}  // namespace dynamo::graph::aten
