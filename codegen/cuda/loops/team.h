// The threads of a block that work on one row together.
#pragma once

#include "absl/functional/function_ref.h"
#include "codegen/kernel/builder.h"
#include "codegen/loops/expr_emitter.h"

namespace dynamo::codegen::cuda {

// A block with this many threads may still use 128 registers for each.
inline constexpr int kMaxBlockThreads = 512;

// How a block is divided into teams. All three numbers are powers of two.
struct TeamShape {
  int block_threads = kernel::kWarpSize;
  int size = 1;
  // Whether neighbouring threads are in different teams, which suits rows that lie side by side in memory.
  bool interleaved = false;

  int teams_per_block() const { return block_threads / size; }
  // From the number of one member's thread to that of the next.
  int spacing() const { return interleaved ? teams_per_block() : 1; }
};

// Declares the kernel's grid, with a team for each of `count` jobs. Its collective operations must be reached by every
// thread, so the teams of the last block that have no job repeat the last one.
class Team {
 public:
  Team(kernel::Builder& builder, TeamShape shape, graph::Size count);

  int size() const { return shape_.size; }
  kernel::Value job() const { return job_; }
  // False in a team that only repeats a job. Absent if there is none.
  kernel::Value has_job() const { return has_job_; }
  kernel::Value member() const { return member_; }

  // Folds the members' scalars, and gives each of them the same result.
  kernel::Value Reduce(graph::ScalarOp op, kernel::Value scalar) const;
  // Folds `start` and the scalars of the members before this one, in order.
  kernel::Value Prefix(graph::ScalarOp op, kernel::Value start, kernel::Value scalar) const;

 private:
  // The start of an array in shared memory that has each thread's `scalar`.
  kernel::Value Publish(kernel::Value scalar) const;

  kernel::Builder& b_;
  TeamShape shape_;
  kernel::Value thread_;
  kernel::Value job_;
  kernel::Value has_job_;
  kernel::Value member_;
};

// Binds `loops` to their iteration number `position`. The last of them runs in vectors of `lanes`, which divides its
// extent, and positions count those vectors.
void BindPosition(kernel::Value position, graph::SizeSpan loops, int lanes, Scope& scope);

// Builds `body` under `condition`, or plainly if that is absent.
void When(kernel::Value condition, absl::FunctionRef<void()> body);

}  // namespace dynamo::codegen::cuda
