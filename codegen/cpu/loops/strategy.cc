#include "codegen/cpu/loops/strategy.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <vector>

namespace dynamo::codegen::cpu {
namespace {

using graph::Size;
using graph::Sizes;

constexpr double kCyclesPerSecond = 3e9;
constexpr double kCyclesPerInstruction = 0.5;
constexpr double kCyclesPerAccess = 2;
constexpr double kBroadcastPenalty = 0.25;
constexpr double kCyclesToFoldLanes = 10;
// Handing work to the other threads, waiting for them and moving the data between caches cost about half of this.
constexpr double kMinSharedCycles = 7000;
// Below this, wider vectors would cost more to compile than they could save.
constexpr double kMinWideCycles = 2000;
// An outer loop runs in vectors only if that is clearly better than what has been found so far.
constexpr double kWorthwhileSpeedUp = 0.9;
constexpr int64_t kMaxUnrolledIterations = 32;
constexpr int64_t kMaxUnrolledInstructions = 256;
constexpr size_t kMaxPieces = 4;
constexpr int64_t kMinWideExtent = 512;
constexpr int kMaxRegisters = 4;
// A target with more registers can have a longer loop body before it spills.
constexpr int kInstructionsPerRegister = 16;

int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The widest arithmetic decides how many lanes a register holds. Narrow types are mostly widened to 32 bits, and i64 is
// mostly indices.
int RegisterLanes(const LoopNest& nest, const Target& target) {
  const auto has = [&](graph::DType dtype) { return std::ranges::count(nest.exprs, dtype, &Expr::dtype) > 0; };
  const bool wide = has(graph::DType::kF64) || (has(graph::DType::kI64) && !has(graph::DType::kF32));
  return target.vector_bytes() / (wide ? 8 : 4);
}

// What an access along `vector` costs, relative to a contiguous one.
double AccessPenalty(const Access& access, const Dependences& dependences, Size vector, int64_t lanes) {
  const std::optional<int64_t> stride = access.index.CoefficientOf(vector);
  if (!stride || (access.offset != kNoExpr && dependences.VariesWith(access.offset, vector)))
    return static_cast<double>(lanes);
  return *stride == 0 ? kBroadcastPenalty : static_cast<double>(std::min(std::abs(*stride), lanes));
}

graph::SizeSpan WithoutUnusedInnerLoops(graph::SizeSpan scope, graph::SizeSpan used) {
  while (!scope.empty() && !Contains(used, scope.back())) scope.remove_suffix(1);
  return scope;
}

}  // namespace

int InstructionCount(const Expr& expr) {
  if (expr.kind == Expr::Kind::kConstant) return 0;
  return expr.kind == Expr::Kind::kApply ? OpCost(expr.op, expr.dtype) : 1;
}

Strategy::Strategy(const LoopNest& nest, const Dependences& dependences, const Machine& machine)
    : nest_(nest), dependences_(dependences), register_lanes_(RegisterLanes(nest, machine.target)) {
  ChooseColumn();
  ChooseRegisters(machine.target);
  ChooseTasks(machine.threads);
}

int Strategy::Lanes(Size variable) const {
  const Ints cuts = Hints(Cuts(variable));
  const auto covered = [&](int lanes) {
    int64_t elements = 0;
    for (size_t k = 1; k < cuts.size(); ++k) elements += CeilDiv(cuts[k] - cuts[k - 1], lanes) * lanes;
    return elements;
  };
  if (const int64_t most = ExtentOf(variable).range().max; most < register_lanes_) {
    return static_cast<int>(std::bit_ceil<uint64_t>(most));
  }
  // A symbolic extent can leave any tail, so only a long one runs in wide vectors.
  if (Mod(ExtentOf(variable), int64_t{register_lanes_} * registers_).is_dynamic() && cuts.back() < kMinWideExtent) {
    return register_lanes_;
  }
  int lanes = register_lanes_ * registers_;
  while (lanes > register_lanes_ && covered(lanes) * 16 > covered(register_lanes_) * 17) lanes /= 2;
  return lanes;
}

Sizes Strategy::Cuts(Size variable) const {
  if (!ExtentOf(variable).is_constant()) return {0, ExtentOf(variable)};
  const int64_t extent = ExtentOf(variable).constant();
  Ints cuts = {0, extent};
  for (const Expr& expr : nest_.exprs) {
    if (expr.kind != Expr::Kind::kNonNegative || expr.index.terms().size() != 1) continue;
    const auto [slope, atom] = expr.index.terms()[0];
    if (atom->self != variable) continue;
    const int64_t offset = expr.index.offset();
    const int64_t cut = (slope > 0 ? graph::CeilDiv(-offset, slope) : graph::FloorDiv(offset, -slope) + 1).constant();
    if (cut > 0 && cut < extent && std::ranges::count(cuts, cut) == 0) cuts.push_back(cut);
  }
  std::ranges::sort(cuts);
  return cuts.size() <= kMaxPieces + 1 ? Sizes(cuts.begin(), cuts.end()) : Sizes{0, extent};
}

bool Strategy::Unrolls(ExprId reduction) const {
  const Size iterations = IterationCount(nest_.exprs[reduction].loops);
  return iterations.is_constant() && iterations.constant() <= kMaxUnrolledIterations &&
         UnrolledInstructions(reduction) <= kMaxUnrolledInstructions;
}

int64_t Strategy::UnrolledInstructions(ExprId reduction) const {
  const Expr& expr = nest_.exprs[reduction];
  int64_t instructions = 1;
  dependences_.Traverse(expr.operands, [&](ExprId id) {
    const bool inside = std::ranges::any_of(expr.loops, [&](Size loop) { return dependences_.VariesWith(id, loop); });
    const Expr& part = nest_.exprs[id];
    if (inside) instructions += part.kind == Expr::Kind::kReduce ? kMaxUnrolledInstructions : InstructionCount(part);
    return inside;
  });
  return TypicalIterations(expr.loops) * instructions;
}

Size Strategy::task_count() const { return IterationCount(graph::SizeSpan(nest_.domain).first(task_depth_)) * parts_; }
bool Strategy::worth_threading() const { return cycles_ >= kMinSharedCycles; }
double Strategy::estimated_seconds() const { return cycles_ / kCyclesPerSecond; }

// Which loop of `scope`, a leading part of `enclosing`, would run in vectors; a constant if none.
Size Strategy::VectorLoop(graph::SizeSpan scope, graph::SizeSpan enclosing, Size column) const {
  if (Contains(scope, column)) return column;
  if (scope.empty() || scope.size() < enclosing.size() || Contains(nest_.ordered, scope.back())) return 0;
  for (ExprId id = 0; id < std::ssize(nest_.exprs); ++id) {
    if (nest_.exprs[id].kind == Expr::Kind::kReduce && dependences_.VariesWith(id, scope.back())) return 0;
  }
  return scope.back();
}

// Charges each expression once for every iteration of the loops that it cannot be hoisted out of.
double Strategy::EstimateCycles(Size column) const {
  struct Site {
    Sizes loops;     // Around the expression's first use.
    Sizes unrolled;  // Those of them that leave no loop behind.
  };
  double cycles = 0;
  const auto charge = [&](const Site& site, graph::SizeSpan used, double each, const Access* access) {
    graph::SizeSpan rolled = site.loops;
    rolled.remove_suffix(site.unrolled.size());
    const graph::SizeSpan scope = WithoutUnusedInnerLoops(rolled, used);
    const Size vector = VectorLoop(scope, rolled, column);
    const int64_t lanes = std::min<int64_t>(register_lanes_, TypicalExtent(vector));
    const int64_t steps = TypicalIterations(scope) / TypicalExtent(vector) * CeilDiv(TypicalExtent(vector), lanes);
    const int64_t copies = TypicalIterations(WithoutUnusedInnerLoops(site.unrolled, used));
    if (access != nullptr && lanes > 1) each *= AccessPenalty(*access, dependences_, vector, lanes);
    cycles += static_cast<double>(steps) * static_cast<double>(copies) * each;
  };

  std::vector<std::optional<Site>> sites(nest_.exprs.size());
  for (const Sink& sink : nest_.sinks) {
    const Site site = {sink.loops};
    charge(site, sink.loops, kCyclesPerAccess, &sink.access);
    sites[sink.value] = site;
    if (sink.access.offset != kNoExpr) sites[sink.access.offset] = site;
  }
  for (auto id = static_cast<ExprId>(sites.size()); id-- > 0;) {
    if (!sites[id]) continue;
    const Expr& expr = nest_.exprs[id];
    Site site = *sites[id];
    if (expr.kind == Expr::Kind::kReduce) {
      site.loops.resize(WithoutUnusedInnerLoops(site.loops, dependences_.Of(id)).size());
      site.unrolled.clear();
      const bool in_column = Contains(site.loops, column);
      if (!in_column) charge(site, site.loops, kCyclesToFoldLanes, nullptr);
      site.loops.insert(site.loops.end(), expr.loops.begin(), expr.loops.end());
      if (in_column && Unrolls(id)) site.unrolled = expr.loops;
      charge(site, site.loops, kCyclesPerInstruction, nullptr);
    } else if (expr.kind == Expr::Kind::kLoad) {
      charge(site, dependences_.Of(id), kCyclesPerAccess, &expr.access);
    } else {
      charge(site, dependences_.Of(id), kCyclesPerInstruction * InstructionCount(expr), nullptr);
    }
    for (ExprId input : expr.Inputs()) {
      if (!sites[input]) sites[input] = site;
    }
  }
  return cycles;
}

void Strategy::ChooseColumn() {
  Sizes candidates = nest_.domain;
  for (const Expr& expr : nest_.exprs) {
    std::ranges::copy_if(expr.loops, std::back_inserter(candidates), [&](Size v) { return !Contains(candidates, v); });
  }
  cycles_ = EstimateCycles(column_);
  for (Size candidate : candidates) {
    if (Contains(nest_.ordered, candidate)) continue;
    if (const double cycles = EstimateCycles(candidate); cycles < kWorthwhileSpeedUp * cycles_) {
      cycles_ = cycles;
      column_ = candidate;
    }
  }
}

// More registers at a time hide the latency of long chains of arithmetic, until they spill or the code grows too long.
void Strategy::ChooseRegisters(const Target& target) {
  if (cycles_ < kMinWideCycles) return;
  int64_t instructions = 0;
  for (ExprId id = 0; id < std::ssize(nest_.exprs); ++id) {
    const Expr& expr = nest_.exprs[id];
    const bool unrolls = expr.kind == Expr::Kind::kReduce && dependences_.VariesWith(id, column_) && Unrolls(id);
    instructions += unrolls ? UnrolledInstructions(id) : InstructionCount(expr);
  }
  const int64_t budget = int64_t{kInstructionsPerRegister} * target.vector_registers();
  while (registers_ < kMaxRegisters && 2 * instructions * registers_ <= budget) registers_ *= 2;
}

// Each task does for itself all that is outside its loops, so they stop above any reduction or partial sink.
int Strategy::DeepestTaskDepth() const {
  const Sizes& domain = nest_.domain;
  size_t shared = std::ranges::find_if(domain, [&](Size v) { return Contains(nest_.ordered, v); }) - domain.begin();
  shared = std::min<size_t>(shared, std::ranges::find(domain, column_) - domain.begin() + 1);
  for (const Sink& sink : nest_.sinks) shared = std::min(shared, sink.loops.size());
  for (ExprId id = 0; id < std::ssize(nest_.exprs); ++id) {
    if (nest_.exprs[id].kind != Expr::Kind::kReduce) continue;
    const size_t depth = WithoutUnusedInnerLoops(domain, dependences_.Of(id)).size();
    if (depth > 0) shared = std::min(shared, depth);
  }
  return static_cast<int>(shared) - 1;
}

void Strategy::ChooseTasks(int threads) {
  const int deepest = DeepestTaskDepth();
  if (threads == 1 || !worth_threading() || deepest < 0) return;
  threads = static_cast<int>(std::min<double>(threads, 2 * cycles_ / kMinSharedCycles));
  int64_t outer = 1;
  for (;; ++task_depth_) {
    const Size variable = nest_.domain[task_depth_];
    const bool is_vector = variable == column_ || VectorLoop(nest_.domain, nest_.domain, column_) == variable;
    const int64_t wanted = threads / std::gcd<int64_t>(outer, threads);
    while (is_vector && registers_ > 1 && TypicalExtent(variable) / Lanes(variable) < wanted) registers_ /= 2;
    const Size steps = graph::CeilDiv(ExtentOf(variable), is_vector ? Lanes(variable) : 1);
    if (Mod(steps, wanted) == 0 || HintOf(steps) >= 8 * wanted || task_depth_ == deepest) {
      parts_ = std::min(steps.range().max, wanted);
      return;
    }
    outer *= steps.AsConstant().value_or(1);
  }
}

}  // namespace dynamo::codegen::cpu
