#include "runtime/backends/training/training_graph.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "bridge/torch/autograd.h"
#include "graph/size_context.h"
#include "runtime/backends/aten_graph.h"
#include "runtime/backends/native_graph.h"
#include "runtime/backends/training/barriers.h"
#include "runtime/backends/training/forward_pass.h"
#include "runtime/backends/training/pieces.h"
#include "tracer/recording/excerpt.h"

namespace dynamo::runtime {
namespace {

using graph::aten::TensorId;

std::vector<int> Barriers(const tracer::Recording& recording, std::span<const int> cuts) {
  if (!recording.needs_gradients) return {};
  std::vector<int> barriers = MemoryBarriers(recording);
  barriers.insert(barriers.end(), cuts.begin(), cuts.end());
  std::ranges::sort(barriers);
  return barriers;
}

class PieceCompiler {
 public:
  PieceCompiler(const tracer::Recording& recording, std::span<const int> cuts, NativeOptions options)
      : recording_(recording),
        options_(options),
        flow_(recording, ObservedTensors(recording)),
        pieces_(CutIntoPieces(recording, flow_, Barriers(recording, cuts))),
        requires_grad_(recording.requires_grad),
        is_exposed_(recording.program.num_storages()) {
    for (const TensorId id : recording.program.inputs()) Expose(id);
    for (const TensorId id : recording.outputs) Expose(id);
    for (const Piece& piece : pieces_) ExposeWhatIsChangedIn(piece);
  }

  CompiledPieces CompileAll() {
    CompiledPieces compiled;
    for (const Piece& piece : pieces_) {
      Stretch& stretch = compiled.stretches.emplace_back(Stretch{.calls = piece.calls, .outputs = piece.outputs});
      const absl::Status status = piece.is_for_aten ? absl::OkStatus() : Compile(stretch);
      if (compiled.first_refusal.empty()) compiled.first_refusal = status.message();
      for (const int position : piece.calls) {
        if (!flow_.WritesHistory(position)) continue;
        for (const TensorId id : tracer::WrittenTensors(recording_.program.calls()[position])) {
          requires_grad_[tracer::BaseOf(recording_.program, id).index] = true;
        }
      }
    }
    return compiled;
  }

 private:
  void Expose(TensorId id) { is_exposed_[recording_.program.tensor(id).storage.index] = true; }
  bool IsPrivate(TensorId id) const { return !is_exposed_[recording_.program.tensor(id).storage.index]; }

  void ExposeWhatIsChangedIn(const Piece& piece) {
    for (const int position : piece.calls) {
      const graph::aten::Call& call = recording_.program.calls()[position];
      for (const TensorId id : piece.is_for_aten ? tracer::Operands(call) : tracer::WrittenTensors(call)) {
        const auto shares = [&](TensorId own) {
          return recording_.program.tensor(own).storage == recording_.program.tensor(id).storage;
        };
        if (piece.is_for_aten || std::ranges::none_of(piece.outputs, shares)) Expose(id);
      }
    }
  }

  absl::StatusOr<tracer::Region> Excerpt(const Stretch& stretch) const {
    graph::SizeContext sizes(recording_.symbols, recording_.hints);
    const graph::SizeContext::Scope scope(&sizes);
    return tracer::Excerpt(recording_, stretch.calls, stretch.outputs, requires_grad_);
  }

  absl::Status Compile(Stretch& stretch) const {
    absl::StatusOr<tracer::Region> region = Excerpt(stretch);
    if (!region.ok()) return region.status();
    Border border;
    stretch.inputs = region->sources;
    for (const TensorId id : stretch.inputs) {
      border.private_inputs.push_back(IsPrivate(id));
      // A piece gives no history to a result that no gradient can reach.
      if (flow_.Reaches(id) || !flow_.MayRequireGrad(id))
        stretch.assumptions.emplace_back(id, requires_grad_[id.index]);
    }
    for (const TensorId id : stretch.outputs) {
      border.private_outputs.push_back(IsPrivate(id));
      border.expects_tangent.push_back(flow_.Reaches(id));
    }
    const bool differentiates = std::ranges::count(border.expects_tangent, true) > 0;
    region->recording.needs_gradients = differentiates;
    absl::StatusOr<std::unique_ptr<CompiledGraph>> graph =
        GenerateForAllSizes(std::make_shared<AtenGraph>(std::move(region->recording), ""),
                            [differentiates, border, options = options_](const std::shared_ptr<AtenGraph>& aten,
                                                                         std::span<const int64_t> hints) {
                              return differentiates ? GenerateForwardPass(aten, hints, border, options)
                                                    : GenerateKernels(aten, hints, options);
                            });
    if (!graph.ok()) return graph.status();
    stretch.graph = *std::move(graph);
    return absl::OkStatus();
  }

  const tracer::Recording& recording_;
  const NativeOptions options_;
  const GradientFlow flow_;
  const std::vector<Piece> pieces_;
  std::vector<bool> requires_grad_;  // By tensor, when the piece at hand begins.
  std::vector<bool> is_exposed_;     // By storage: it may change after the piece that makes it.
};

class PiecewiseGraph final : public CompiledGraph {
 public:
  PiecewiseGraph(tracer::Recording recording, std::span<const int> cuts, NativeOptions options)
      : aten_(std::move(recording), ""),
        compiled_(CompilePieces(aten_.recording(), cuts, options)),
        pieces_(aten_.recording(), std::move(compiled_.stretches)) {}

  RunResult Run(PyObject* const* inputs, PyObject** outputs) override {
    // Hooks see each tensor that is saved, and a checkpoint's expect the same ones from any entry of the frame.
    if (aten_.recording().needs_gradients && (bridge::HasSavedTensorHooks() || bridge::DetectsAnomalies())) {
      return RunResult::kRerunEagerly;
    }
    return aten_.RunWith(pieces_, inputs, outputs);
  }

  GraphSummary Summary() const override {
    GraphSummary summary{.fallback_reason = compiled_.first_refusal};
    for (const Stretch& stretch : pieces_.stretches()) {
      const GraphSummary part = stretch.graph != nullptr ? stretch.graph->Summary() : SummaryOfCalls(stretch.calls);
      summary.generated_kernels += part.generated_kernels;
      std::ranges::copy(part.aten_calls, std::back_inserter(summary.aten_calls));
    }
    return summary;
  }

  void StartProfile() override {
    for (const Stretch& stretch : pieces_.stretches()) {
      if (stretch.graph != nullptr) stretch.graph->StartProfile();
    }
  }

  std::vector<LaunchTime> TakeProfile() override {
    std::vector<LaunchTime> times;
    for (const Stretch& stretch : pieces_.stretches()) {
      if (stretch.graph != nullptr) std::ranges::move(stretch.graph->TakeProfile(), std::back_inserter(times));
    }
    return times;
  }

 private:
  GraphSummary SummaryOfCalls(const std::vector<int>& calls) const {
    GraphSummary summary;
    for (const int position : calls) {
      const tracer::Operator& op = *aten_.recording().calls[position].op;
      if (!op.is_view && op.name != "_unsafe_view") summary.aten_calls.push_back(op.name);
    }
    return summary;
  }

  AtenGraph aten_;
  CompiledPieces compiled_;
  const Interpreter pieces_;
};

}  // namespace

CompiledPieces CompilePieces(const tracer::Recording& recording, std::span<const int> cuts, NativeOptions options) {
  const auto whole = [&](const char* reason) { return CompiledPieces{{{.calls = NeededCalls(recording)}}, reason}; };
  if (recording.requires_grad.empty()) return whole("it is not known which tensors require gradients");
  if (recording.needs_gradients && std::ranges::any_of(recording.inputs, &tracer::ProgramInput::is_inference)) {
    return whole("autograd has to judge the use of an inference tensor");
  }
  return PieceCompiler(recording, cuts, options).CompileAll();
}

std::unique_ptr<CompiledGraph> CompileInPieces(tracer::Recording recording, std::span<const int> cuts,
                                               NativeOptions options) {
  return std::make_unique<PiecewiseGraph>(std::move(recording), cuts, options);
}

}  // namespace dynamo::runtime
