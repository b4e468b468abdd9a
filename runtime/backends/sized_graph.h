// Generated code for a recording whose sizes are symbolic.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/compiled_graph.h"

namespace dynamo::runtime {

// Code that was generated with certain values of the symbols in mind.
class Variant : public CompiledGraph {
 public:
  // Whether it is right for these, which satisfy the guards. Nearly all do.
  virtual bool Accepts(std::span<const int64_t> symbols) const = 0;
  // Roughly how many runs for those values take as long as generating it did.
  virtual double RunsPerGeneration() const = 0;
};

using Generator = std::function<absl::StatusOr<std::unique_ptr<Variant>>(const std::shared_ptr<AtenGraph>& graph,
                                                                         std::span<const int64_t> hints)>;

// Generates code for the recording's hints. One variant serves every size, with two exceptions, for which another is
// generated on the spot and without tracing: sizes that it does not accept, such as those that empty a tensor; and
// sizes so far from its hints that they would gain from other tiles, once they have run for about as long as
// generating takes. That is estimated and never timed, because other tiles round differently, and a program must give
// the same bits each time that it is run.
absl::StatusOr<std::unique_ptr<CompiledGraph>> GenerateForAllSizes(const std::shared_ptr<AtenGraph>& graph,
                                                                   Generator generate);

}  // namespace dynamo::runtime
