#include "runtime/backends/training/pieces.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "graph/aten/op_table.h"
#include "graph/size_context.h"
#include "runtime/backends/interpreter.h"
#include "tracer/recording/compound.h"

namespace dynamo::runtime {
namespace {

using graph::aten::Call;
using graph::aten::TensorId;
using tracer::Operands;

class Cutter {
 public:
  Cutter(const tracer::Recording& recording, const GradientFlow& flow)
      : recording_(recording),
        program_(recording.program),
        flow_(flow),
        tensors_(program_.num_tensors()),
        storages_(program_.num_storages()) {
    for (int position = 0; position < std::ssize(recording.calls); ++position) {
      const tracer::Operator& op = *recording.calls[position].op;
      for (const TensorId id : tracer::ChangedTensors(CallAt(position), op)) {
        StorageOf(id).is_changed = true;
        StorageOf(id).gains_history |= flow.WritesHistory(position);
        tensors_[id.index].is_restrided |= op.changes_metadata;
      }
    }
    for (const TensorId id : ObservedTensors(recording)) tensors_[id.index].is_observed = flow.MayRequireGrad(id);
  }

  std::vector<Piece> Cut(std::span<const int> barriers) && {
    for (const int position : NeededCalls(recording_)) {
      for (; !barriers.empty() && barriers.front() <= position; barriers = barriers.subspan(1))
        first_open_ = last() + 1;
      IsRepeatableView(position) ? Postpone(position) : Place(position);
    }
    for (const TensorId id : recording_.outputs) {
      if (tensors_[id.index].view_call >= 0) MakeForReal(id);
      Export(id);
    }
    for (Piece& piece : pieces_) {
      std::ranges::sort(piece.calls);
      piece.calls.erase(std::ranges::unique(piece.calls).begin(), piece.calls.end());
    }
    return std::move(pieces_);
  }

 private:
  struct TensorState {
    int piece = -1;      // The one that makes it for all.
    int view_call = -1;  // The call that makes it, if that is put off until it is needed.
    bool is_observed = false;
    bool is_restrided = false;
    bool is_exported = false;
  };
  struct StorageState {
    bool is_changed = false;
    bool gains_history = false;
    int last_piece = -1;  // That touches it.
  };

  const Call& CallAt(int position) const { return program_.calls()[position]; }
  StorageState& StorageOf(TensorId id) { return storages_[program_.tensor(id).storage.index]; }
  int last() const { return static_cast<int>(pieces_.size()) - 1; }
  int OwnerOf(TensorId id) const { return tensors_[tracer::BaseOf(program_, id).index].piece; }

  bool IsView(int position) const {
    const Call& call = CallAt(position);
    return recording_.calls[position].compound == nullptr && !call.effects.external && call.effects.written.empty() &&
           !call.results.empty() && std::ranges::none_of(call.results, [&](TensorId id) {
             return tracer::BaseOf(program_, id) == id && std::ranges::count(Operands(call), id) == 0;
           });
  }

  // Whether making the call later, or twice, gives a tensor with the same metadata and history.
  bool IsRepeatableView(int position) {
    const Call& call = CallAt(position);
    if (!IsView(position) || recording_.calls[position].op->changes_metadata) return false;
    const TensorId source = Operands(call).front();
    const bool has_own_history = !call.grad_enabled || call.name == "detach" || absl::StrContains(call.name, "unsafe");
    return Operands(call).size() == 1 && !tensors_[source.index].is_restrided &&
           std::ranges::none_of(call.results, [&](TensorId id) {
             return id == source || (has_own_history && StorageOf(id).gains_history && flow_.MayRequireGrad(id));
           });
  }

  void Postpone(int position) {
    const auto& results = CallAt(position).results;
    const bool is_observed = std::ranges::any_of(results, [&](TensorId id) { return tensors_[id.index].is_observed; });
    for (const TensorId id : results) {
      tensors_[id.index].view_call = position;
      tensors_[id.index].is_observed = is_observed;
    }
  }

  // The tensor from which a piece derives `id` by the view calls that this appends to `calls`.
  TensorId SourceOf(TensorId id, std::vector<int>& calls) {
    while (tensors_[id.index].view_call >= 0 && !tensors_[id.index].is_observed) {
      calls.push_back(tensors_[id.index].view_call);
      id = Operands(CallAt(calls.back())).front();
    }
    if (tensors_[id.index].view_call >= 0) MakeForReal(id);
    return id;
  }

  void MakeForReal(TensorId view) {
    const int position = tensors_[view.index].view_call;
    std::vector<int> calls = {position};
    const tracer::TensorIds sources = {SourceOf(Operands(CallAt(position)).front(), calls)};
    Add(position, calls, sources, PieceForAten());
    for (const TensorId id : CallAt(position).results) tensors_[id.index].view_call = -1;
  }

  void Place(int position) {
    const Call& call = CallAt(position);
    const tracer::PythonCall& python = recording_.calls[position];
    std::vector<int> calls = {position};
    tracer::TensorIds sources;
    for (const TensorId id : Operands(call)) sources.push_back(SourceOf(id, calls));

    int earliest = first_open_;
    for (const TensorId id : sources) earliest = std::max(earliest, tensors_[id.index].piece);
    const auto is_changed = [&](TensorId id) { return StorageOf(id).is_changed; };
    // A call may go before those for other devices, unless they touch what it or they change.
    const std::optional<int> device = DeviceOfCall(program_, call, recording_.default_dtype);
    int piece = last();
    while (piece > 0 && !pieces_[piece].is_for_aten && devices_[piece] != device && !call.effects.random) --piece;
    if (call.effects.random || std::ranges::any_of(sources, is_changed) ||
        std::ranges::any_of(call.results, is_changed)) {
      earliest = std::max(earliest, piece);
    }
    for (const TensorId id : sources) {
      if (is_changed(id)) earliest = std::max(earliest, StorageOf(id).last_piece);
    }
    const GradientFlow::Sinks& sinks = flow_.OfCall(position);
    if (!sinks.empty() && piece >= 0 && !sinks_[piece].empty()) {
      const auto found = latest_.find(sinks);
      piece = found != latest_.end() ? found->second : -1;
    }
    if (piece < earliest || pieces_[piece].is_for_aten || devices_[piece] != device) piece = last() + 1;

    const tracer::TensorIds aliased = IsView(position)                ? Operands(call)
                                      : flow_.WritesHistory(position) ? tracer::WrittenTensors(call)
                                                                      : tracer::TensorIds();
    if (!device || python.compound != nullptr || python.measurement || call.effects.external ||
        std::ranges::any_of(aliased, [&](TensorId id) { return OwnerOf(id) != piece; })) {
      piece = PieceForAten();
      first_open_ = piece;
    } else if (piece > last()) {
      NewPiece(*device);
    }
    if (!pieces_[piece].is_for_aten && !sinks.empty()) {
      sinks_[piece] = sinks;
      latest_[sinks] = piece;
    }
    Add(position, calls, sources, piece);
  }

  void NewPiece(int device = graph::aten::kCpu) {
    devices_.push_back(device);
    pieces_.emplace_back();
    sinks_.emplace_back();
  }

  int PieceForAten() {
    if (pieces_.empty() || !pieces_.back().is_for_aten) NewPiece();
    pieces_.back().is_for_aten = true;
    return last();
  }

  // `calls` are the one at `position` and the views that lead to its operands from `sources`.
  void Add(int position, const std::vector<int>& calls, const tracer::TensorIds& sources, int piece) {
    pieces_[piece].calls.insert(pieces_[piece].calls.end(), calls.begin(), calls.end());
    for (const TensorId id : sources) {
      if (tensors_[id.index].piece != piece) Export(id);
      StorageOf(id).last_piece = std::max(StorageOf(id).last_piece, piece);
    }
    const tracer::TensorIds operands = Operands(CallAt(position));
    for (const TensorId id : CallAt(position).results) {
      if (std::ranges::count(operands, id) == 0) tensors_[id.index].piece = piece;
    }
  }

  void Export(TensorId id) {
    TensorState& state = tensors_[id.index];
    if (state.piece >= 0 && !std::exchange(state.is_exported, true)) pieces_[state.piece].outputs.push_back(id);
  }

  const tracer::Recording& recording_;
  const graph::aten::Program& program_;
  const GradientFlow& flow_;
  std::vector<TensorState> tensors_;
  std::vector<StorageState> storages_;
  std::vector<Piece> pieces_;
  std::vector<int> devices_;                              // By piece.
  std::vector<GradientFlow::Sinks> sinks_;                // By piece.
  absl::flat_hash_map<GradientFlow::Sinks, int> latest_;  // The last piece that has these.
  int first_open_ = 0;                                    // Earlier pieces take no more calls.
};

}  // namespace

std::vector<TensorId> ObservedTensors(const tracer::Recording& recording) {
  std::vector<TensorId> observed = recording.outputs;
  for (size_t position = 0; position < recording.calls.size(); ++position) {
    const tracer::Compound* compound = recording.calls[position].compound.get();
    const Call& call = recording.program.calls()[position];
    if (compound != nullptr && compound->kind == tracer::Compound::Kind::kAutograd) {
      std::ranges::copy(Operands(call), std::back_inserter(observed));
    } else if (call.grad_enabled) {
      for (const TensorId id : tracer::WrittenTensors(call)) {
        if (tracer::InputBehind(recording.program, id) >= 0) observed.push_back(tracer::BaseOf(recording.program, id));
      }
    }
  }
  return observed;
}

std::vector<Piece> CutIntoPieces(const tracer::Recording& recording, const GradientFlow& flow,
                                 std::span<const int> barriers) {
  graph::SizeContext sizes(recording.symbols, recording.hints);
  const graph::SizeContext::Scope scope(&sizes);
  return Cutter(recording, flow).Cut(barriers);
}

}  // namespace dynamo::runtime
