// What eager PyTorch returns for a call, worked out from metadata alone. Safe to use from any thread.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/aten/program.h"
#include "graph/dtype.h"

namespace dynamo::graph::aten {

// The row for a Call::name, or null. Rows live as long as the process, so a caller may cache the answer.
const OpRow* FindOp(std::string_view name);

// The row for an op that only autograd's formulas call, or null. It is right only in a backward pass that is lowered
// together with its forward.
const OpRow* FindGradientOp(std::string_view name);

// The names that have a row, sorted, without the in-place and out= forms of pointwise ops.
std::vector<std::string_view> OpNames();

struct Inference {
  enum class Verdict : std::uint8_t {
    kOk,
    // Eager raises, or only eager can tell what happens. The call must not be recorded.
    kInvalid,
    // The row does not cover these arguments. Treat the op as one that has no row.
    kDeclined,
  };

  Verdict verdict = Verdict::kOk;
  std::string reason;  // Unless kOk.
  std::vector<Result> results;
  Effects effects;  // Also when declined, this names the writes that the schema leaves out, if bumps_versions is false.
};

// `arguments` name tensors of `program`. Any arguments are safe: those that do not fit the schema are declined.
// Symbolic sizes need a current SizeContext, whose conditions the answer then depends on.
//
//   Inference inference = Infer(*row, program, arguments, DType::kF32);
//   if (inference.verdict == Inference::Verdict::kOk) {
//     program.AddCall({.name = name, .row = row, .arguments = arguments, .effects = inference.effects},
//                     inference.results);
//   }
Inference Infer(const OpRow& row, const Program& program, ArgumentSpan arguments, DType default_dtype);

// The device whose generated code can make `call`, one of the program's. Nothing if ATen has to make it outside any
// such code, as it does a transfer between devices. Code for a CUDA device may read CPU tensors that have no dimension.
std::optional<int> DeviceOfCall(const Program& program, const Call& call, DType default_dtype);

}  // namespace dynamo::graph::aten
