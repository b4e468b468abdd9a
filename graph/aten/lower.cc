#include "graph/aten/lower.h"

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "graph/aten/memory.h"
#include "graph/aten/row.h"
#include "graph/builder.h"

namespace dynamo::graph::aten {
namespace {

// Bodies leave the last conversion, and the dimensions of size 1, to this.
Expr Conform(Expr value, DType dtype, SizeSpan sizes) {
  value = value.To(dtype);
  return Product(value.sizes()) == Product(sizes) ? value.Reshape(sizes) : value.Expand(sizes);
}

// Lowers one program. Methods throw Refused.
class Lowerer {
 public:
  Lowerer(const Program& program, DType default_dtype, External external)
      : program_(program),
        default_dtype_(default_dtype),
        external_(external),
        memory_(program, builder_),
        version_bumps_(program.inputs().size(), kUnwritten),
        lineages_(program.num_tensors()) {}

  void AddCall(int position) {
    const Call& call = program_.calls()[position];
    RefuseHazards(call);
    CountWrites(call);
    if (IsView(call)) NoteLineage(call);
    if (!IsView(call) && !TryBody(call)) AddOpaqueCall(position);
    if (!builder_.status().ok()) throw Refused(std::string(builder_.status().message()));
  }

  absl::StatusOr<Lowered> Finish(absl::Span<const TensorId> outputs) && {
    AddOutputs(outputs);
    memory_.WriteBackInputs();
    for (int input = 0; input < std::ssize(version_bumps_); ++input) {
      if (version_bumps_[input] != kUnwritten) lowered_.written_inputs.push_back({input, version_bumps_[input]});
    }
    absl::StatusOr<Graph> graph = std::move(builder_).Finish();
    if (!graph.ok()) return graph.status();
    lowered_.graph = *std::move(graph);
    return std::move(lowered_);
  }

 private:
  static constexpr int kUnwritten = -1;

  // How autograd relates a tensor to the one that brought its storage into being.
  struct Lineage {
    bool has_base = false;
    bool own_version = false;  // Writes to it leave that tensor's version counter as it is.
  };

  const Tensor& tensor(TensorId id) const { return program_.tensor(id); }
  const Storage& StorageOf(TensorId id) const { return program_.storage(tensor(id).storage); }

  // Whether result `id` of `call` is in a storage that the call made.
  bool IsFresh(const Call& call, TensorId id) const {
    const auto holds = [&](const Argument& argument) { return std::ranges::count(TensorsIn(argument), id) != 0; };
    return StorageOf(id).base == id && std::ranges::none_of(call.arguments, holds);
  }

  // Memory knows a view from its layout, so such a call needs no code.
  bool IsView(const Call& call) const {
    const Effects& effects = call.effects;
    if (!effects.written.empty() || effects.random || effects.external) return false;
    if (call.results.empty()) return call.row != nullptr && call.row->body == nullptr;
    return std::ranges::none_of(call.results, [&](TensorId id) { return IsFresh(call, id); });
  }

  void NoteLineage(const Call& view) {
    if (view.arguments.empty() || TensorsIn(view.arguments.front()).empty()) return;
    Lineage lineage = lineages_[TensorsIn(view.arguments.front()).front().index];
    const bool in_place = view.row != nullptr && view.row->form == OpRow::Form::kInPlace;
    if (in_place) {
      RefuseUncountedWrite(TensorsIn(view.arguments.front()).front());
    } else if (absl::StrContains(view.name, "unsafe")) {
      lineage = {.own_version = true};
    } else {
      lineage.has_base = view.name != "detach";
    }
    for (TensorId id : view.results) {
      if (StorageOf(id).base != id) lineages_[id.index] = lineage;
    }
  }

  void RefuseUncountedWrite(TensorId id) const {
    if (lineages_[id.index].own_version && StorageOf(id).input >= 0) {
      throw Refused("it changes a view that does not share its input's version counter");
    }
  }

  void RefuseHazards(const Call& call) const {
    for (TensorId id : call.results) {
      if (tensor(id).dtype != tensor(StorageOf(id).base).dtype) throw Refused("it views memory as another dtype");
    }
    for (int position : call.effects.written) {
      for (TensorId id : TensorsIn(call.arguments[position])) RefuseOverlap(call, position, id);
    }
  }

  // Eager's result would depend on the order in which its kernel visits the elements.
  void RefuseOverlap(const Call& call, int position, TensorId written) const {
    const Tensor& target = tensor(written);
    const bool elementwise = call.row != nullptr && call.row->elementwise && call.row->body != nullptr;
    for (int i = 0; i < std::ssize(call.arguments); ++i) {
      for (TensorId id : TensorsIn(call.arguments[i])) {
        const Tensor& other = tensor(id);
        if (other.storage != target.storage || (i == position && id == written)) continue;
        if (Disjoint(other.layout, target.layout) || (elementwise && SameElements(other.layout, target.layout)))
          continue;
        throw Refused("it writes to a tensor that may overlap an operand");
      }
    }
  }

  void CountWrites(const Call& call) {
    for (int position : call.effects.written) {
      for (TensorId id : TensorsIn(call.arguments[position])) {
        const int input = StorageOf(id).input;
        if (input < 0) continue;
        RefuseUncountedWrite(id);
        version_bumps_[input] = std::max(version_bumps_[input], 0) + (call.effects.bumps_versions ? 1 : 0);
      }
    }
  }

  // Returns false if the call has no generated code.
  bool TryBody(const Call& call) {
    if (call.row == nullptr || call.row->body == nullptr) return false;
    const Args args(*call.row, program_, call.arguments, default_dtype_);
    const Results results = call.row->rule(args);
    const Site site(args, results, builder_, memory_);
    Values values;
    const auto is_empty = [](const Result& result) { return result.layout.elements() == 0; };
    if (!results.empty() && std::ranges::all_of(results, is_empty)) {
      for (const Result& result : results) values.push_back(site.Constant(0, result.dtype));
    } else {
      try {
        values = call.row->body(site);
      } catch (const Declined&) {
        return false;
      }
    }
    for (int k = 0; k < std::ssize(results); ++k) {
      const Tensor& target = tensor(call.results[k]);
      const Expr value = Conform(values[k], results[k].dtype, target.layout.sizes).To(target.dtype);
      call.row->form == OpRow::Form::kFunctional ? memory_.Define(target, value) : memory_.Write(target, value);
    }
    return true;
  }

  OpaqueCall Describe(int position) const {
    const Call& call = program_.calls()[position];
    OpaqueCall opaque{.call = position};
    for (int i = 0; i < std::ssize(call.arguments); ++i) {
      for (TensorId id : TensorsIn(call.arguments[i])) {
        if (std::ranges::count(opaque.operands, id) == 0) opaque.operands.push_back(id);
        if (std::ranges::count(call.effects.written, i) != 0) opaque.written.push_back(id);
      }
    }
    for (int k = 0; k < std::ssize(call.results); ++k) {
      if (IsFresh(call, call.results[k])) opaque.fresh.push_back(k);
    }
    return opaque;
  }

  void AddOpaqueCall(int position) {
    const Call& call = program_.calls()[position];
    OpaqueCall opaque = Describe(position);
    // Any ATen kernel may raise because of its operands' values, so even an unused one has to run.
    op::Call node{.id = std::ssize(lowered_.opaque_calls),
                  .has_effects = true,
                  .writes_outside = call.effects.external && external_ == External::kLasting};
    ValueIds operands;
    for (TensorId id : opaque.operands) {
      operands.push_back(memory_.Read(tensor(id)).id());
      node.operand_strides.push_back(tensor(id).layout.strides);
    }
    std::vector<TensorId> targets = opaque.written;
    for (int k : opaque.fresh) targets.push_back(call.results[k]);
    std::vector<TensorType> types;
    for (TensorId id : targets) {
      types.push_back({tensor(id).dtype, tensor(id).layout.sizes});
      node.result_strides.push_back(tensor(id).layout.strides);
    }
    const ValueIds values = builder_.Call(std::move(node), operands, types);
    for (int k = 0; k < std::ssize(values); ++k) {
      const Expr value(builder_, values[k]);
      const Tensor& target = tensor(targets[k]);
      k < std::ssize(opaque.written) ? memory_.Write(target, value) : memory_.Define(target, value);
    }
    lowered_.opaque_calls.push_back(std::move(opaque));
  }

  void AddOutputs(absl::Span<const TensorId> outputs) {
    using enum OutputSource::Kind;
    std::vector<int> uses(program_.num_storages());
    for (TensorId id : outputs) ++uses[tensor(id).storage.index];
    std::vector<int> buffers(program_.num_storages(), -1);
    for (TensorId id : outputs) {
      const Tensor& output = tensor(id);
      const Storage& storage = StorageOf(id);
      if (storage.input >= 0) {
        lowered_.outputs.push_back({storage.base == id ? kInput : kViewOfInput, storage.input, output.layout});
        continue;
      }
      const bool alone = uses[output.storage.index] == 1 && memory_.Fills(output) && !lineages_[id.index].has_base;
      const Layout whole = alone ? output.layout : memory_.Whole(output.storage);
      int& buffer = buffers[output.storage.index];
      if (buffer < 0) {
        buffer = static_cast<int>(builder_.graph().outputs().size());
        builder_.Output(memory_.Read({output.dtype, whole, output.storage}).id(), whole.strides);
      }
      const bool is_buffer = alone || (storage.base == id && whole == output.layout);
      lowered_.outputs.push_back({is_buffer ? kBuffer : kViewOfBuffer, buffer, output.layout});
    }
  }

  const Program& program_;
  DType default_dtype_;
  External external_;
  Builder builder_;
  Memory memory_;
  std::vector<int> version_bumps_;  // By input number.
  std::vector<Lineage> lineages_;   // By tensor.
  Lowered lowered_;
};

}  // namespace

absl::StatusOr<Lowered> Lower(const Program& program, absl::Span<const TensorId> outputs, DType default_dtype,
                              External external) {
  std::string_view subject = "the inputs";
  try {
    Lowerer lowerer(program, default_dtype, external);
    for (int position = 0; position < std::ssize(program.calls()); ++position) {
      subject = program.calls()[position].name;
      lowerer.AddCall(position);
    }
    subject = "the outputs";
    return std::move(lowerer).Finish(outputs);
  } catch (const std::runtime_error& error) {
    return absl::UnimplementedError(absl::StrCat("cannot lower ", subject, ": ", error.what()));
  }
}

}  // namespace dynamo::graph::aten
