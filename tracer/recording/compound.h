// Calls that are no ATen op: control flow over nested recordings, and calls that only autograd notices.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "graph/aten/program.h"
#include "tracer/recording/operator.h"
#include "tracer/recording/recording.h"

namespace dynamo::tracer {

// A stretch of calls that was cut out of a recording. It writes to none of its inputs, and each of its outputs is a
// dense tensor with memory of its own.
struct Region {
  Recording recording;
  std::vector<graph::aten::TensorId> sources;  // What each input is in the outer program.
  std::vector<int> operands;                   // The same, as positions among the arguments of the compound call.
  std::vector<bool> requires_grad;             // One per output.

  const graph::aten::Tensor& output(size_t index) const { return recording.program.tensor(recording.outputs[index]); }
};

// It takes tensors, its `leading` operands and then those that its regions read, and returns a tuple of tensors. If it
// has regions, the values of the recording's symbols follow the tensors.
struct Compound {
  enum class Kind : uint8_t {
    kAutograd,  // Has no region. Each result has the memory of the operand at its position.
    kCond,      // The leading operand picks the first region if it is true, and otherwise the second.
    kWhile,     // While the first region gives true, the second one's outputs replace the leading operands.
    kMap,       // Stacks the outputs for each row. The leading operands are the first rows, then the whole tensors.
    kScan,      // Like kMap, with a running value first among the operands, which is also the first row of the result.
    kCheckpoint,  // Runs its region, and runs it again in the backward pass rather than keeping what it saves.
  };

  // The name of a call of each kind. Stored files hold these.
  static constexpr auto kNames =
      std::to_array<const char*>({"autograd_call", "cond", "while_loop", "map", "associative_scan", "checkpoint"});

  Kind kind = Kind::kAutograd;
  int leading = 0;
  // A backend takes these, and sets `op.function` and `op.overload` to a callable that runs them.
  std::vector<Region> regions;
  Operator op;
};

// Has a call with regions take `symbols` after its tensors, and makes them the symbols of those regions.
void PassSymbols(graph::SizeSpan symbols, std::span<const int64_t> hints, graph::aten::Call& call, PythonCall& python);

}  // namespace dynamo::tracer
