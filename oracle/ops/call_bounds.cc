#include "oracle/ops/call_bounds.h"

#include <stdexcept>
#include <utility>

#include "graph/aten/lower.h"
#include "graph/aten/op_table.h"
#include "oracle/interpreter.h"
#include "oracle/ops/test_case.h"

namespace dynamo::oracle::ops {
namespace {

namespace aten = graph::aten;

Storage LaidOut(IntSpan sizes, IntSpan strides, std::span<const Element> elements) {
  Storage storage(graph::StorageExtent(ToSizes(sizes), ToSizes(strides)).constant(), Element::Exactly(0));
  const Element* next = elements.data();
  ForEachCoordinate(sizes, [&](const Ints& at) { storage[Offset(at, strides)] = *next++; });
  return storage;
}

Operand Read(const Storage& storage, graph::DType dtype, const aten::Layout& layout) {
  Operand tensor{dtype, ToInts(layout.sizes), ToInts(layout.strides), {}};
  ForEachCoordinate(tensor.sizes, [&](const Ints& at) {
    tensor.elements.push_back(storage.at(layout.offset.constant() + Offset(at, tensor.strides)));
  });
  return tensor;
}

Operand ReadOutput(const aten::Lowered& lowered, const Reference& reference, int position, graph::DType dtype) {
  using enum aten::OutputSource::Kind;
  const auto& [kind, index, layout] = lowered.outputs[position];
  if (kind == kInput || kind == kViewOfInput) return Read(reference.inputs[index], dtype, layout);
  const Tensor& buffer = reference.outputs[index];
  return Read(LaidOut(buffer.sizes(), ToInts(lowered.graph.outputs()[index].strides), buffer.elements()), dtype,
              layout);
}

}  // namespace

std::optional<CallBounds> BoundCall(const std::string& name, std::vector<aten::Argument> arguments,
                                    std::span<const Operand> operands) {
  constexpr graph::DType kDefault = graph::DType::kF32;
  const aten::OpRow* row = aten::FindOp(name);
  if (row == nullptr) return std::nullopt;
  aten::Program program;
  std::vector<Storage> inputs;
  for (const Operand& operand : operands) {
    program.AddInput(operand.dtype, ToSizes(operand.sizes), ToSizes(operand.strides));
    inputs.push_back(LaidOut(operand.sizes, operand.strides, operand.elements));
  }
  const aten::Inference inference = aten::Infer(*row, program, arguments, kDefault);
  if (inference.verdict != aten::Inference::Verdict::kOk) return std::nullopt;
  const aten::Call& call = program.AddCall({name, row, std::move(arguments), inference.effects}, inference.results);
  std::vector<aten::TensorId> outputs(call.results.begin(), call.results.end());
  outputs.insert(outputs.end(), program.inputs().begin(), program.inputs().end());
  const absl::StatusOr<aten::Lowered> lowered = aten::Lower(program, outputs, kDefault);
  if (!lowered.ok() || !lowered->opaque_calls.empty()) return std::nullopt;

  const absl::StatusOr<Reference> reference = Interpret(lowered->graph, std::move(inputs));
  if (absl::IsResourceExhausted(reference.status())) return std::nullopt;
  if (!reference.ok()) throw std::runtime_error(reference.status().ToString());
  CallBounds bounds{reference->may_pass, reference->may_fail, {}};
  for (int k = 0; k < std::ssize(outputs); ++k) {
    bounds.tensors.push_back(ReadOutput(*lowered, *reference, k, program.tensor(outputs[k]).dtype));
  }
  return bounds;
}

}  // namespace dynamo::oracle::ops
