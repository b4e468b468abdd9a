#include "codegen/cpu/templates/fold.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

namespace dynamo::codegen::cpu {
namespace {

using kernel::Value;
using kernel::Values;

// Within each `span` lanes: every second run of `run` lanes from `a`, starting with run `parity`, then those from `b`.
Value EveryOther(Value a, Value b, int span, int run, int parity) {
  std::vector<int> sources(a.lanes());
  for (int i = 0; i < a.lanes(); ++i) {
    const int within = (i % span / run * 2 + parity) * run + i % run;
    sources[i] = i / span * span + within % span + within / span * a.lanes();
  }
  return a.builder().Shuffle(a, b, sources);
}

}  // namespace

Values FoldEach(Values vectors, absl::FunctionRef<Value(Value, Value)> combine) {
  const int count = static_cast<int>(vectors.size());
  const int lanes = vectors.front().lanes();
  // Shuffles are cheapest either within 16 bytes or on whole groups of 16 bytes, so fold in that order.
  const int group = std::min(lanes, 16 / graph::ByteSize(vectors.front().dtype()));
  for (int folded = 1; folded < lanes; folded *= 2) {
    const int span = folded < group ? group : lanes;
    const int run = folded < group ? 1 : group;
    Values merged;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const Value a = vectors[i];
      const Value b = vectors[std::min(i + 1, vectors.size() - 1)];
      merged.push_back(combine(EveryOther(a, b, span, run, 0), EveryOther(a, b, span, run, 1)));
    }
    vectors = std::move(merged);
  }
  return count < lanes ? Values{SliceLanes(vectors.front(), 0, count)} : vectors;
}

Value SliceLanes(Value vector, int first, int count) {
  if (count == vector.lanes()) return vector;
  std::vector<int> sources(count);
  std::iota(sources.begin(), sources.end(), first);
  return vector.builder().Shuffle(vector, vector, sources);
}

}  // namespace dynamo::codegen::cpu
