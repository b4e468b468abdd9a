#include "tracer/recording/call_checks.h"

#include <algorithm>
#include <variant>

#include "absl/functional/function_ref.h"
#include "graph/size_context.h"
#include "tracer/recording/recording.h"

namespace dynamo::tracer {
namespace {

using graph::aten::Call;
using graph::aten::Program;
using graph::aten::Result;
using graph::aten::TensorId;
using graph::aten::TensorsIn;

bool IsView(const Result& result) {
  return result.kind == Result::Kind::kView || result.kind == Result::Kind::kRestrided;
}

// The end of the part of its storage that a tensor covers.
graph::Size EndInBytes(graph::DType dtype, const graph::aten::Layout& layout) {
  const graph::Size extent = graph::StorageExtent(layout.sizes, layout.strides);
  return extent == 0 ? 0 : (layout.offset + extent) * graph::ByteSize(dtype);
}

bool AnyOut(const Call& call, const Operator& op, absl::FunctionRef<bool(TensorId)> holds) {
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    const bool is_out = op.parameters[i].written && op.parameters[i].keyword_only;
    if (is_out && std::ranges::any_of(TensorsIn(call.arguments[i]), holds)) return true;
  }
  return false;
}

}  // namespace

// PyTorch's tags speak for an op as a whole, but some ops are static given the right arguments.
bool DependsOnData(const Program& program, const Call& call, const Operator& op) {
  if (!op.depends_on_data) return false;
  if (op.name == "index.Tensor" || op.name == "index.Tensor_out") {
    return std::ranges::any_of(TensorsIn(call.arguments[1]), [&](TensorId id) {
      return program.tensor(id).dtype == graph::DType::kBool || program.tensor(id).dtype == graph::DType::kU8;
    });
  }
  if (op.name == "repeat_interleave.Tensor" || op.name == "one_hot") {
    if (const auto* symbolic = std::get_if<graph::aten::SymbolicInt>(&call.arguments[1]))
      return Holds(Less(symbolic->value, 0));
    const auto* size = std::get_if<graph::Scalar>(&call.arguments[1]);
    return size == nullptr || size->AsInt() < 0;
  }
  return true;
}

bool HasEmptyOut(const Program& program, const Call& call, const Operator& op) {
  return AnyOut(call, op, [&](TensorId id) { return program.tensor(id).layout.elements() == 0; });
}

bool HasGappyOut(const Program& program, const Call& call, const Operator& op) {
  return AnyOut(call, op, [&](TensorId id) {
    const graph::aten::Layout& layout = program.tensor(id).layout;
    return graph::StorageExtent(layout.sizes, layout.strides) != layout.elements();
  });
}

bool CountsAsNewVersion(const Operator& op, int position, absl::Span<const Result> results) {
  if (op.is_custom || op.parameters[position].keyword_only || op.name.starts_with("_foreach_")) return true;
  return std::ranges::any_of(results, [&](const Result& result) {
    return result.kind == Result::Kind::kArgument && result.argument == position;
  });
}

bool ReturnsUnversionedViews(const Operator& op) {
  return op.name == "_unsafe_view" || op.name.starts_with("unsafe_split");
}

bool WritesAnAlias(const Program& program, const Call& call) {
  const TensorIds operands = Operands(call);
  return std::ranges::any_of(WrittenTensors(call), [&](TensorId written) {
    return std::ranges::any_of(operands, [&](TensorId other) {
      return other != written && program.tensor(other).storage == program.tensor(written).storage;
    });
  });
}

bool IsRepeatableIfView(const Call& call, absl::Span<const Result> results) {
  return std::ranges::none_of(results, IsView) ||
         (std::ranges::all_of(results, IsView) && Operands(call).size() == 1 && call.effects.written.empty() &&
          !call.effects.random && !call.effects.external);
}

absl::Status CheckViews(const Program& program, const Call& call, absl::Span<const Result> results) {
  if (call.name.starts_with("as_strided") && InputBehind(program, std::get<TensorId>(call.arguments[0])) >= 0) {
    const bool is_view = call.name == "as_strided" || call.name == "as_strided_";
    if (!is_view || !std::holds_alternative<std::monostate>(call.arguments[3])) {
      return absl::UnimplementedError("it depends on where an input lies in its storage");
    }
  }
  for (const Result& result : results) {
    if (!IsView(result)) continue;
    const TensorId source = std::get<TensorId>(call.arguments[result.argument]);
    const TensorId base = BaseOf(program, source);
    if (result.kind == Result::Kind::kRestrided && source == base && InputBehind(program, source) >= 0) {
      return absl::UnimplementedError("it changes the shape or strides of an input in place");
    }
    // The rule of a row has seen to that.
    if (call.row == nullptr && Holds(Less(EndInBytes(program.tensor(base).dtype, program.tensor(base).layout),
                                          EndInBytes(result.dtype, result.layout)))) {
      return absl::UnimplementedError("it views memory beyond the tensor that it is given");
    }
  }
  return absl::OkStatus();
}

}  // namespace dynamo::tracer
