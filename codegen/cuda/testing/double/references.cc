#include "codegen/cuda/testing/double/references.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <utility>

namespace dynamo::codegen::cuda::testing {
namespace {

int64_t Area(const Strided& tensor) {
  return std::accumulate(tensor.sizes.begin() + 2, tensor.sizes.end(), int64_t{1}, std::multiplies());
}

// The pixel of x that a tap of the window at a pixel of y reads, or -1 in the padding.
int64_t SourceOf(int64_t pixel, int64_t tap, const Strided& x, const Strided& w, const Strided& y,
                 const Window& window) {
  int64_t source = 0;
  int64_t step = 1;
  for (size_t d = x.sizes.size(); d-- > 2; pixel /= y.sizes[d], tap /= w.sizes[d], step *= x.sizes[d]) {
    const int64_t at =
        pixel % y.sizes[d] * window.stride[d - 2] + tap % w.sizes[d] * window.dilation[d - 2] - window.padding[d - 2];
    if (at < 0 || at >= x.sizes[d]) return -1;
    source += at * step;
  }
  return source;
}

}  // namespace

bool ConvolutionFits(const Strided& x, const Strided& w, const Strided& y, const Window& window) {
  const size_t rank = window.stride.size() + 2;
  if (rank < 4 || rank > 5 || x.sizes.size() != rank || w.sizes.size() != rank || y.sizes.size() != rank) return false;
  for (size_t d = 2; d < rank; ++d) {
    const int64_t room = x.sizes[d] + 2 * window.padding[d - 2] - (w.sizes[d] - 1) * window.dilation[d - 2] - 1;
    if (room < 0 || y.sizes[d] != room / window.stride[d - 2] + 1) return false;
  }
  return x.sizes[0] == y.sizes[0] && w.sizes[0] == y.sizes[1] && x.sizes[1] % w.sizes[1] == 0 &&
         w.sizes[0] % (x.sizes[1] / w.sizes[1]) == 0 && x.dtype == w.dtype && x.dtype == y.dtype;
}

void Convolve(const Strided& x, const Strided& w, const Strided& y, const Window& window, bool is_filter_gradient,
              bool as_tf32) {
  const int64_t taps = Area(w);
  const int64_t pixels = Area(y);
  const int64_t outputs = w.sizes[0];
  const int64_t channels = w.sizes[1];
  const std::vector<double> input = x.Read(as_tf32);
  std::vector<double> filter = is_filter_gradient ? std::vector<double>(outputs * channels * taps) : w.Read(as_tf32);
  std::vector<double> result =
      is_filter_gradient ? y.Read(as_tf32) : std::vector<double>(y.sizes[0] * outputs * pixels);
  const int64_t outputs_per_group = outputs / (x.sizes[1] / channels);
  std::vector<double> seen(pixels);  // What one tap reads of one plane, at each pixel.
  for (int64_t tap = 0; tap < taps; ++tap) {
    std::vector<int64_t> sources(pixels);
    for (int64_t pixel = 0; pixel < pixels; ++pixel) sources[pixel] = SourceOf(pixel, tap, x, w, y, window);
    for (int64_t plane = 0; plane < x.sizes[0] * x.sizes[1]; ++plane) {
      std::ranges::transform(sources, seen.begin(),
                             [&, start = plane * Area(x)](int64_t at) { return at < 0 ? 0 : input[start + at]; });
      const int64_t channel = plane % x.sizes[1];
      for (int64_t k = 0, output = channel / channels * outputs_per_group; k < outputs_per_group; ++k, ++output) {
        double& weight = filter[(output * channels + channel % channels) * taps + tap];
        double* row = &result[(plane / x.sizes[1] * outputs + output) * pixels];
        if (is_filter_gradient) {
          weight = std::inner_product(seen.begin(), seen.end(), row, weight);
        } else {
          std::transform(seen.begin(), seen.end(), row, row,
                         [factor = weight](double each, double sum) { return sum + factor * each; });
        }
      }
    }
  }
  is_filter_gradient ? w.Write(filter) : y.Write(result);
}

void Attend(const Strided& q, const Strided& k, const Strided& v, const Strided& out, double scale) {
  const std::vector<double> queries = q.Read();
  const std::vector<double> keys = k.Read();
  const std::vector<double> values = v.Read();
  const int64_t features = q.sizes[3];
  const int64_t length = k.sizes[2];
  std::vector<double> results(queries.size());
  std::vector<double> weights(length);
  for (int64_t row = 0; row * features < std::ssize(queries); ++row) {
    const int64_t first = row / q.sizes[2] / (q.sizes[1] / k.sizes[1]) * length;
    const double* query = &queries[row * features];
    for (int64_t n = 0; n < length; ++n)
      weights[n] = scale * std::inner_product(query, query + features, &keys[(first + n) * features], 0.0);
    const double greatest = std::ranges::max(weights);
    if (std::ranges::all_of(weights, [](double score) { return score == -HUGE_VAL; })) continue;
    for (double& weight : weights) weight = std::exp(weight - greatest);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int64_t i = 0; i < length * features; ++i)
      results[row * features + i % features] += weights[i / features] / total * values[first * features + i];
  }
  out.Write(results);
}

}  // namespace dynamo::codegen::cuda::testing
