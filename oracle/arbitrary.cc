#include "oracle/arbitrary.h"

#include <rapidcheck.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/compile.h"
#include "codegen/cpu/target.h"
#include "graph/graph.h"
#include "oracle/generator.h"
#include "oracle/random.h"
#include "oracle/shrinker.h"
#include "oracle/trial.h"

namespace dynamo::oracle {
namespace {

// Steps times elements: about a second of the interpreter's time.
constexpr int kMaxWork = 800'000;

rc::Seq<Trial> Shrink(const Trial& trial) {
  std::vector<Trial> smaller;
  for (graph::Graph& graph : SmallerGraphs(trial.graph)) {
    smaller.push_back({std::move(graph), trial.data_seed, trial.options});
  }
  return rc::seq::fromContainer(std::move(smaller));
}

}  // namespace

std::vector<codegen::Options> HostVariants() {
  std::vector<codegen::Options> variants;
  for (codegen::cpu::Isa isa : codegen::cpu::HostIsas()) {
    for (int threads : {1, 4}) variants.push_back({std::string(Name(isa)), threads});
  }
  return variants;
}

std::vector<codegen::Options> CudaVariants() {
  const std::string isa(kCudaIsa);
  return {{isa, 16}, {isa, 2048}, {isa, 132 * 1024}};
}

rc::Gen<Trial> ArbitraryTrial(const codegen::Options& options, std::optional<int> elements) {
  return [options, elements](rc::Random source, int size) {
    // The options enter the seed, so that each variant meets graphs of its own.
    Random random(source.next() + (options.isa.size() * 100) + options.threads);
    const int budget = elements.value_or(random.OneIn(20) ? random.Pick({30'000, 30'000, 250'000})
                                                          : random.Pick({40, 300, 300, 1500, 1500, 5000}));
    const int steps = random.Between(1, std::min(2 + (size / 7), 1 + (kMaxWork / budget)));
    absl::StatusOr<graph::Graph> graph = RandomGraph(random.Bits(), steps, budget);
    if (!graph.ok()) throw rc::GenerationFailure(graph.status().ToString());
    const std::uint64_t data_seed = random.Below(1000);
    return rc::shrinkable::shrinkRecur(Trial{*std::move(graph), data_seed, options}, &Shrink);
  };
}

std::ostream& operator<<(std::ostream& out, const Trial& trial) { return out << ToString(trial); }

}  // namespace dynamo::oracle
