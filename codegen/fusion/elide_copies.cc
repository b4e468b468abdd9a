#include "codegen/fusion/elide_copies.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

namespace dynamo::codegen {
namespace {

// A step that only moves elements between two like-strided regions.
struct Copy {
  Location from;
  Location to;
  graph::Size bytes = 0;
};

std::optional<Copy> AsCopy(const Step& step) {
  const auto* nest = std::get_if<LoopNest>(&step.work);
  if (nest == nullptr || nest->exprs.size() != 1 || nest->sinks.size() != 1) return std::nullopt;
  const Expr& load = nest->exprs[0];
  const Sink& store = nest->sinks[0];
  if (load.kind != Expr::Kind::kLoad || store.kind != Sink::Kind::kStore || !nest->ordered.empty() ||
      load.access.index != store.access.index || store.access.offset != kNoExpr) {
    return std::nullopt;
  }
  return Copy{step.arguments[load.access.argument], step.arguments[store.access.argument],
              IterationCount(nest->domain) * graph::ByteSize(load.dtype)};
}

bool CanFail(const Step& step, const FusionTarget& target) {
  if (const auto* call = std::get_if<HostCall>(&step.work)) return call->id < target.first_library_call;
  return target.recovers_from_checks && std::get<LoopNest>(step.work).Has(Sink::Kind::kCheck);
}

class CopyElider {
 public:
  CopyElider(Schedule& schedule, const FusionTarget& target) : schedule_(schedule), touches_(schedule.buffers.size()) {
    for (int i = 0; i < std::ssize(schedule.steps); ++i) {
      for (const Location& argument : schedule.steps[i].arguments) touches_[argument.buffer].push_back(i);
      if (CanFail(schedule.steps[i], target)) last_fallible_ = i;
    }
  }

  void Run() {
    for (int i = 0; i < std::ssize(schedule_.steps); ++i) {
      const std::optional<Copy> copy = AsCopy(schedule_.steps[i]);
      if (!copy || copy->from.buffer == copy->to.buffer || !IsTemporary(copy->from)) continue;
      if (schedule_.buffers[copy->to.buffer].kind == Buffer::Kind::kInput) {
        if (CanWriteInPlace(*copy, i)) Merge(copy->from, copy->to);
      } else if (CanBeBuiltInOutput(*copy, i)) {
        Merge(copy->from, copy->to);
      } else if (CanTakeOver(*copy, i)) {
        Merge(copy->to, copy->from);
      }
    }
    std::erase_if(schedule_.steps, [](const Step& step) {
      const std::optional<Copy> copy = AsCopy(step);
      return copy && copy->from == copy->to;
    });
    for (Step& step : schedule_.steps) MarkAliases(step);
  }

 private:
  bool IsTemporary(Location location) const {
    return schedule_.buffers[location.buffer].kind == Buffer::Kind::kTemporary;
  }

  // Whether the copy is the death of one whole temporary and the birth of another.
  bool CanTakeOver(const Copy& copy, int step) const {
    const auto is_whole = [&](Location at) {
      return at.offset == 0 && schedule_.buffers[at.buffer].bytes == copy.bytes;
    };
    return IsTemporary(copy.to) && is_whole(copy.from) && is_whole(copy.to) &&
           touches_[copy.from.buffer].back() == step && touches_[copy.to.buffer].front() == step;
  }

  // As for a call's result that is only reshaped. Once both are read later, neither may be written.
  bool CanBeBuiltInOutput(const Copy& copy, int step) const {
    const std::vector<int>& of_output = touches_[copy.to.buffer];
    return schedule_.buffers[copy.to.buffer].kind == Buffer::Kind::kOutput && copy.from.offset == 0 &&
           schedule_.buffers[copy.from.buffer].bytes == copy.bytes && of_output.front() == step &&
           (of_output.back() == step || touches_[copy.from.buffer].back() == step);
  }

  // Whether the staged value of a write-back can be built in its input: nothing may fail, or look at the input, once
  // the first of it has been written.
  bool CanWriteInPlace(const Copy& copy, int step) const {
    const int first = touches_[copy.from.buffer].front();
    if (first <= last_fallible_) return false;
    const std::vector<int>& of_input = touches_[copy.to.buffer];
    const auto next = std::ranges::upper_bound(of_input, first);
    if (*next != step) return false;
    return !std::ranges::binary_search(of_input, first) || ReadsOnlyWhatItOverwrites(schedule_.steps[first], copy);
  }

  // Whether `step` would read each element of the input only in the iteration that writes it.
  static bool ReadsOnlyWhatItOverwrites(const Step& step, const Copy& copy) {
    if (std::holds_alternative<HostCall>(step.work)) return false;
    const auto& nest = std::get<LoopNest>(step.work);
    if (nest.head || !nest.ordered.empty() || nest.Has(Expr::Kind::kReduce)) return false;
    const auto is_in = [&](const Access& access, Location region) {
      return step.arguments[access.argument].buffer == region.buffer;
    };
    const auto byte_within = [&](const Access& access, Location region) {
      return access.index * graph::ByteSize(nest.arguments[access.argument].dtype) +
             (step.arguments[access.argument].offset - region.offset);
    };
    const auto stages = [&](const Sink& sink) { return is_in(sink.access, copy.from); };
    if (std::ranges::count_if(nest.sinks, stages) != 1) return false;
    if (std::ranges::any_of(nest.sinks, [&](const Sink& sink) { return is_in(sink.access, copy.to); })) return false;
    const Sink& store = *std::ranges::find_if(nest.sinks, stages);
    return store.loops == nest.domain && std::ranges::all_of(nest.exprs, [&](const Expr& expr) {
             if (expr.kind != Expr::Kind::kLoad || !is_in(expr.access, copy.to)) return true;
             return expr.access.offset == kNoExpr &&
                    byte_within(expr.access, copy.to) == byte_within(store.access, copy.from);
           });
  }

  // Moves the buffer of `gone` so that `gone` falls on `kept`.
  void Merge(Location gone, Location kept) {
    const std::vector<int> moved = std::exchange(touches_[gone.buffer], {});
    for (int step : moved) {
      for (Location& argument : schedule_.steps[step].arguments) {
        if (argument.buffer == gone.buffer) argument = {kept.buffer, argument.offset - gone.offset + kept.offset};
      }
    }
    std::vector<int>& touches = touches_[kept.buffer];
    const auto later = std::ranges::upper_bound(touches, moved.front()) - touches.begin();
    touches.insert(touches.end(), moved.begin(), moved.end());
    std::sort(touches.begin() + later, touches.end());
  }

  static void MarkAliases(Step& step) {
    auto* nest = std::get_if<LoopNest>(&step.work);
    if (nest == nullptr) return;
    for (size_t written = 0; written < step.arguments.size(); ++written) {
      if (!nest->arguments[written].may_change) continue;
      for (size_t k = 0; k < step.arguments.size(); ++k) {
        nest->arguments[k].may_change |= step.arguments[k].buffer == step.arguments[written].buffer;
      }
    }
  }

  Schedule& schedule_;
  std::vector<std::vector<int>> touches_;  // By buffer: the steps that read or write it, ascending.
  int last_fallible_ = -1;
};

}  // namespace

void ElideCopies(Schedule& schedule, const FusionTarget& target) { CopyElider(schedule, target).Run(); }

}  // namespace dynamo::codegen
