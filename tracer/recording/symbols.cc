#include "tracer/recording/symbols.h"

#include <algorithm>
#include <set>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "tracer/recording/compound.h"

namespace dynamo::tracer {
namespace {

using graph::Size;

// Visits the regions within a recording, and then itself.
void ForEachRecording(Recording& recording, absl::FunctionRef<void(Recording&)> visit) {
  for (const PythonCall& call : recording.calls) {
    if (call.compound == nullptr) continue;
    for (Region& region : call.compound->regions) ForEachRecording(region.recording, visit);
  }
  visit(recording);
}

// The table of tensors also has those that are no longer used, which do not count.
void ForEachUsedSize(const graph::aten::Program& program, absl::FunctionRef<void(Size)> visit) {
  const auto visit_tensor = [&](graph::aten::TensorId id) {
    const graph::aten::Layout& layout = program.tensor(id).layout;
    std::ranges::for_each(layout.sizes, visit);
    std::ranges::for_each(layout.strides, visit);
    visit(layout.offset);
  };
  std::ranges::for_each(program.inputs(), visit_tensor);
  for (const graph::aten::Call& call : program.calls()) {
    std::ranges::for_each(call.results, visit_tensor);
    for (const graph::aten::Argument& argument : call.arguments) {
      if (const auto* sizes = std::get_if<graph::Sizes>(&argument)) std::ranges::for_each(*sizes, visit);
      if (const auto* symbolic = std::get_if<graph::aten::SymbolicInt>(&argument)) visit(symbolic->value);
    }
  }
}

// Hands each condition on measured symbols to the call after which it can be checked.
std::vector<Measurement*> GatherMeasurements(Recording& recording, const graph::SizeContext& context) {
  std::vector<Measurement*> measurements;
  std::vector<Measurement*> by_symbol(context.symbols().size());
  for (PythonCall& call : recording.calls) {
    if (!call.measurement) continue;
    Measurement& measurement = *call.measurement;
    measurement.binds = SameForm(context.Simplify(measurement.size), measurement.size);
    measurements.push_back(by_symbol[measurement.size.AsAtom()->index] = &measurement);
  }
  for (const graph::Condition& condition : context.conditions()) {
    const int last = context.LastMeasured(condition.size);
    if (last >= 0) by_symbol[last]->conditions.push_back(condition);
  }
  return measurements;
}

}  // namespace

void PassSymbols(graph::SizeSpan symbols, std::span<const int64_t> hints, graph::aten::Call& call, PythonCall& python) {
  if (python.compound == nullptr || python.compound->regions.empty()) return;
  for (const Size symbol : symbols) {
    call.arguments.emplace_back(graph::aten::SymbolicInt{symbol});
    python.arguments.push_back(bridge::Ref::Borrow(Py_None));
    python.compound->op.parameters.emplace_back();
  }
  for (Region& region : python.compound->regions) {
    region.recording.symbols.assign(symbols.begin(), symbols.end());
    region.recording.hints.assign(hints.begin(), hints.end());
  }
}

void SettleSymbols(Recording& recording, const graph::SizeContext& context) {
  if (context.symbols().empty()) return;
  const graph::SizeContext::Scope by_form(nullptr);
  absl::flat_hash_map<Size, Size> settled;
  std::set<int> used;
  const auto use = [&](Size size) {
    if (size.is_constant() || !settled.try_emplace(size).second) return;
    for (const Size symbol : context.Simplify(size).Symbols()) used.insert(symbol.AsAtom()->index);
  };
  ForEachRecording(recording, [&](const Recording& each) { ForEachUsedSize(each.program, use); });
  const std::vector<Measurement*> measurements = GatherMeasurements(recording, context);
  for (const Measurement* measurement : measurements) {
    use(measurement->size);
    for (const graph::Condition& condition : measurement->conditions) use(condition.size);
  }

  std::vector<Size> renamed(context.hints().begin(), context.hints().end());
  for (const int number : used) {
    const auto position = static_cast<int>(recording.symbols.size());
    renamed[number] = Size::Symbol(graph::kSizeFamily, position, context.Bounds(context.symbols()[number]));
    if (renamed[number].is_constant()) continue;
    recording.symbols.push_back(renamed[number]);
    recording.hints.push_back(context.hints()[number]);
    recording.used_symbols.push_back(number);
  }
  settled.clear();
  const auto settle = [&](Size size) {
    const auto [entry, added] = settled.try_emplace(size);
    if (added)
      entry->second =
          context.Simplify(size).Substitute([&](const graph::Atom& symbol) { return renamed[symbol.index]; });
    return entry->second;
  };
  for (Measurement* measurement : measurements) {
    measurement->size = settle(measurement->size);
    measurement->binds &= !measurement->size.is_constant();
    for (graph::Condition& condition : measurement->conditions) condition.size = settle(condition.size);
  }
  ForEachRecording(recording, [&](Recording& each) {
    each.program.MapSizes(settle);
    for (size_t i = 0; i < each.calls.size(); ++i) {
      PassSymbols(recording.symbols, recording.hints, each.program.mutable_call(i), each.calls[i]);
    }
  });
}

}  // namespace dynamo::tracer
