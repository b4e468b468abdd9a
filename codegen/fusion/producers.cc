#include "codegen/fusion/producers.h"

#include <algorithm>
#include <numeric>

namespace dynamo::codegen {
namespace {

// Positions among a step's arguments.
struct Accesses {
  std::vector<int> read;
  std::vector<int> written;
};

Accesses AccessesOf(const HostCall& call) {
  Accesses accesses = {std::vector<int>(call.operands.size()), std::vector<int>(call.results.size())};
  std::iota(accesses.read.begin(), accesses.read.end(), 0);
  std::iota(accesses.written.begin(), accesses.written.end(), static_cast<int>(call.operands.size()));
  return accesses;
}

Accesses AccessesOf(const LoopNest& nest) {
  Accesses accesses;
  if (nest.head) {
    for (const Template::Operand& operand : nest.head->operands) accesses.read.push_back(operand.first.argument);
  }
  for (const Expr& expr : nest.exprs) {
    if (expr.kind == Expr::Kind::kLoad) accesses.read.push_back(expr.access.argument);
  }
  for (const Sink& sink : nest.sinks) {
    if (sink.kind != Sink::Kind::kCheck) accesses.written.push_back(sink.access.argument);
  }
  return accesses;
}

}  // namespace

std::vector<std::vector<int>> ProducersOf(const Schedule& schedule) {
  std::vector<std::vector<int>> writers(schedule.buffers.size());
  std::vector<std::vector<int>> producers(schedule.steps.size());
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    const Accesses accesses = std::visit([](const auto& work) { return AccessesOf(work); }, step.work);
    std::vector<int>& found = producers[index];
    for (const int argument : accesses.read) {
      std::ranges::copy(writers[step.arguments[argument].buffer], std::back_inserter(found));
    }
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    for (const int argument : accesses.written) writers[step.arguments[argument].buffer].push_back(index);
  }
  return producers;
}

}  // namespace dynamo::codegen
