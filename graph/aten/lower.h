// Turns a program of ATen calls into a functional graph of primitives.

#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/aten/program.h"
#include "graph/dtype.h"
#include "graph/graph.h"

namespace dynamo::graph::aten {

// How to make one of the program's outputs after the graph has run.
struct OutputSource {
  enum class Kind : std::uint8_t {
    kInput,         // The very object that is input number `index`.
    kBuffer,        // The very tensor allocated for the graph's output number `index`.
    kViewOfInput,   // `layout` over the storage of input `index`. The offset counts from that input's data pointer.
    kViewOfBuffer,  // `layout` over the graph's output `index`, which other outputs may share.
  };

  Kind kind = Kind::kBuffer;
  int index = 0;
  Layout layout;
};

struct WrittenInput {
  int input = 0;
  int version_bumps = 0;  // How far eager would advance its version counter. May be 0.
};

// An op::Call of the graph. To run it, stand operand k in for `operands[k]` among the call's arguments. For each
// `written[k]`, first copy that tensor's operand to result k, and stand that result in instead. Then run the op, and
// copy its result number `fresh[k]` to result `written.size() + k`.
struct OpaqueCall {
  int call = 0;                    // A position in Program::calls().
  std::vector<TensorId> operands;  // Each tensor of the arguments once, laid out with its own strides.
  std::vector<TensorId> written;
  std::vector<int> fresh;  // Positions in Call::results.
};

struct Lowered {
  // It has the program's inputs, in order. One with gaps or overlap appears as the flat span of memory that it covers.
  // The caller allocates each of its outputs with the dtype, sizes and strides that the graph gives.
  Graph graph;
  std::vector<OutputSource> outputs;         // One for each output asked for.
  std::vector<WrittenInput> written_inputs;  // Ascending. These must overlap no other input.
  std::vector<OpaqueCall> opaque_calls;      // By op::Call::id. All of them run, in this order.
};

// Whether a run may still fail, and give way to eager, after it has made a call with external effects.
enum class External : std::uint8_t { kLasting, kRecoverable };

// The graph computes what running the calls in order would, up to rounding. Where eager would raise because of a value,
// such as an index out of range, a check fails, even if nothing uses that op's result. `default_dtype` is the one under
// which the calls were inferred. Fails with a reason if the program cannot be expressed faithfully.
// Symbolic sizes need a current SizeContext, whose conditions the graph then depends on.
absl::StatusOr<Lowered> Lower(const Program& program, absl::Span<const TensorId> outputs, DType default_dtype,
                              External external = External::kLasting);

}  // namespace dynamo::graph::aten
