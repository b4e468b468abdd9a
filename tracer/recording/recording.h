#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "bridge/python/ref.h"
#include "graph/aten/program.h"
#include "graph/dtype.h"
#include "graph/size_context.h"
#include "tracer/recording/operator.h"

namespace dynamo::tracer {

// The indices that lead from what an op returns to one of its tensors. Empty if it returns just that tensor.
using ResultPath = absl::InlinedVector<int, 2>;

struct Compound;

// What a call reveals: the int that it returns, or else the first size of its first result. The rest of the recording
// is right only if that equals `size` and the conditions hold.
struct Measurement {
  graph::Size size;
  bool binds = false;  // `size` is a symbol, and this gives it its value.
  std::vector<graph::Condition> conditions;
};

// The Python side of a graph::aten::Call: what it takes to make the call again.
struct PythonCall {
  const Operator* op = nullptr;
  // One per parameter: as it was passed, None in place of tensors and of symbolic ints, or null where it was left to
  // its default.
  std::vector<bridge::Ref> arguments;
  absl::InlinedVector<ResultPath, 1> result_paths;  // One per result of the call.
  int location = -1;                                // A position in Recording::locations, if known.
  std::shared_ptr<Compound> compound;               // Owns `op` if the call is no ATen op.
  std::optional<Measurement> measurement;
};

struct SourceLocation {
  std::string file;
  int line = 0;
};

struct ProgramInput {
  bridge::Ref constant;  // A tensor made from data in the traced code. Null if the caller passes this input.
  bool is_inference = false;
  bool is_weight = false;  // A module's parameter or buffer. Known only where weights are frozen.
};

// What a Recorder captured. Holds no input and no stand-in. Copying and destroying it need the GIL.
struct Recording {
  graph::aten::Program program;
  std::vector<PythonCall> calls;     // One per call of the program.
  std::vector<ProgramInput> inputs;  // One per input of the program.
  std::vector<graph::aten::TensorId> outputs;
  std::vector<SourceLocation> locations;

  // The recorder's numbers of the inputs that the program reads, writes or returns, in ascending order. These, and only
  // these, are passed to the compiled graph.
  std::vector<int> used_inputs;
  // The symbols s0, s1, ... in the program's sizes, and their values when it was recorded. The values of the moment are
  // passed to the compiled graph as ints, after the tensors. For one that a Measurement binds, that is its hint.
  std::vector<graph::Size> symbols;
  std::vector<int64_t> hints;
  std::vector<int> used_symbols;  // The number that each of them has in the recorder.
  size_t output_count = 0;
  size_t call_count = 0;  // With no calls, every output is an input.

  // The modes when recording began.
  graph::DType default_dtype = graph::DType::kF32;
  bool grad_enabled = false;

  bool needs_gradients = false;  // An output or a written input gains history, or a call is for autograd alone.
  // By tensor, at the end of the recording, or for an input at its start. Empty if that is unknown or not needed.
  std::vector<bool> requires_grad;

  bool HasMeasurements() const;
  bool IsMeasured(graph::Size symbol) const;
  size_t passed_count() const { return used_inputs.size() + symbols.size(); }
};

struct PythonArguments {
  bridge::Ref args;    // A tuple. Null, with the Python error set, on failure.
  bridge::Ref kwargs;  // A dict, or null if there are no keywords.
};

// The arguments of a recorded call, with the borrowed object `tensor(id)` in place of each of its tensors, and
// `number(size)` in place of each symbolic int. By default that is the int that Size::constant() gives.
PythonArguments BuildArguments(const graph::aten::Call& call, const PythonCall& python,
                               absl::FunctionRef<PyObject*(graph::aten::TensorId)> tensor);
PythonArguments BuildArguments(const graph::aten::Call& call, const PythonCall& python,
                               absl::FunctionRef<PyObject*(graph::aten::TensorId)> tensor,
                               absl::FunctionRef<bridge::Ref(graph::Size)> number);

// The tensor at `path` in what an op returned, borrowed. Null if there is none; sets no Python error.
PyObject* ResultAt(PyObject* returned, const ResultPath& path);

using TensorIds = absl::InlinedVector<graph::aten::TensorId, 4>;

// All the tensors that `call` is given, and those among them whose elements it changes.
TensorIds Operands(const graph::aten::Call& call);
TensorIds WrittenTensors(const graph::aten::Call& call);
// The written ones, or all if the op changes metadata.
TensorIds ChangedTensors(const graph::aten::Call& call, const Operator& op);

// The tensor that brought the storage of `id` into being, and its number if it is an input, or else -1.
graph::aten::TensorId BaseOf(const graph::aten::Program& program, graph::aten::TensorId id);
int InputBehind(const graph::aten::Program& program, graph::aten::TensorId id);

// Whether `call` may raise for some data. Errs towards yes: integers may be indices or divisors.
bool MayFail(const graph::aten::Program& program, const graph::aten::Call& call, const Operator& op);

// A copy without symbols, for these values of them.
Recording Specialized(const Recording& recording, std::span<const int64_t> values);

// The values of a recording's symbols in one run.
using SymbolValues = absl::InlinedVector<int64_t, 4>;
// Reads them from what is passed to the compiled graph.
SymbolValues ReadSymbols(const Recording& recording, PyObject* const* passed);

// Sizes or strides as plain numbers: by Size::constant(), or for the given values of the symbols.
absl::InlinedVector<int64_t, 6> Constants(graph::SizeSpan sizes);
absl::InlinedVector<int64_t, 6> Constants(graph::SizeSpan sizes, std::span<const int64_t> symbols);

}  // namespace dynamo::tracer
