#include "codegen/fusion/fuse.h"

#include <ranges>

#include "codegen/fusion/elide_copies.h"
#include "codegen/fusion/grouper.h"
#include "codegen/fusion/lower_group.h"

namespace dynamo::codegen {

absl::StatusOr<Schedule> Fuse(const graph::Graph& graph, const FusionTarget& target) {
  const absl::StatusOr<Grouping> grouping = GroupValues(graph, target);
  if (!grouping.ok()) return grouping.status();
  Schedule schedule = {.buffers = grouping->buffers};
  schedule.steps.reserve(grouping->groups.size());
  for (const Group& group : std::views::reverse(grouping->groups)) {
    schedule.steps.push_back(LowerGroup(graph, *grouping, group));
  }
  ElideCopies(schedule, target);
  return schedule;
}

}  // namespace dynamo::codegen
