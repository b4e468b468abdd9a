#include "runtime/backends/training/barriers.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>

#include "graph/size_context.h"

namespace dynamo::runtime {
namespace {

using graph::aten::Call;
using graph::aten::TensorId;

constexpr int64_t kPiecesWanted = 16;
constexpr int64_t kSmallestPieceBytes = 4 << 20;

// The positions of the calls that touch a storage.
struct Life {
  int first = -1;
  int last_change = -1;
  int last = -1;
  int64_t bytes = 0;
  bool is_input = false;
  bool requires_grad = false;
};

std::vector<Life> LivesOfStorages(const tracer::Recording& recording) {
  const graph::aten::Program& program = recording.program;
  std::vector<Life> lives(program.num_storages());
  const auto of = [&](TensorId id) -> Life& { return lives[program.tensor(id).storage.index]; };
  for (int position = 0; position < std::ssize(recording.calls); ++position) {
    const Call& call = program.calls()[position];
    tracer::TensorIds touched = tracer::Operands(call);
    touched.insert(touched.end(), call.results.begin(), call.results.end());
    for (const TensorId id : touched) {
      Life& life = of(id);
      life.last = position;
      life.requires_grad |= recording.requires_grad[id.index];
      if (life.first >= 0) continue;
      const graph::aten::Tensor& base = program.tensor(tracer::BaseOf(program, id));
      life.first = position;
      life.bytes = Evaluate(base.layout.elements(), recording.hints) * ByteSize(base.dtype);
      life.is_input = tracer::InputBehind(program, id) >= 0;
    }
    for (const TensorId id : tracer::ChangedTensors(call, *recording.calls[position].op)) of(id).last_change = position;
  }
  std::erase_if(lives, [](const Life& life) { return life.first < 0; });
  return lives;
}

// For each position, what it costs to cut before that call.
std::vector<double> CutCosts(const tracer::Recording& recording, const std::vector<Life>& lives) {
  // A write to a tensor of an earlier piece would be left to ATen.
  constexpr double kUnfinishedPenalty = 64;
  std::vector<double> costs(recording.calls.size() + 1);
  for (const Life& life : lives) {
    if (life.is_input) continue;
    const auto charge = [&](int last, double cost) {
      costs[life.first + 1] += cost;
      costs[last + 1] -= cost;
    };
    charge(life.last, static_cast<double>(life.bytes));
    if (life.last_change > life.first) charge(life.last_change, kUnfinishedPenalty * static_cast<double>(life.bytes));
  }
  std::partial_sum(costs.begin(), costs.end(), costs.begin());
  // A cut before elementwise work keeps that from being fused into what it follows.
  for (bool fuses = false;
       const int back : std::views::iota(0, static_cast<int>(recording.calls.size())) | std::views::reverse) {
    const tracer::Operator& op = *recording.calls[back].op;
    if (!op.is_view) fuses = op.is_pointwise || op.name == "native_batch_norm";
    if (fuses) costs[back] *= 1.5;
  }
  return costs;
}

}  // namespace

std::vector<int> MemoryBarriers(const tracer::Recording& recording) {
  const std::vector<Life> lives = LivesOfStorages(recording);
  // The bytes of the activations and parameters that the calls before each position bring in.
  std::vector<int64_t> loads(recording.calls.size() + 1);
  for (const Life& life : lives) loads[life.first + 1] += life.requires_grad ? life.bytes : 0;
  std::partial_sum(loads.begin(), loads.end(), loads.begin());
  const int64_t budget = std::max(loads.back() / kPiecesWanted, kSmallestPieceBytes);
  const std::vector<double> costs = CutCosts(recording, lives);

  std::vector<int> barriers;
  for (int start = 0; loads.back() - loads[start] > 2 * budget; barriers.push_back(start)) {
    const auto reaching = [&](int64_t bytes) {
      return std::ranges::lower_bound(loads, loads[start] + bytes) - loads.begin();
    };
    const auto best =
        std::min_element(costs.begin() + reaching(budget / 2), costs.begin() + reaching(budget * 3 / 2) + 1);
    start = static_cast<int>(best - costs.begin());
  }
  return barriers;
}

std::vector<int> BucketBarriers(const tracer::Recording& recording, int64_t bucket_bytes) {
  std::vector<Life> parameters = LivesOfStorages(recording);
  std::erase_if(parameters, [](const Life& life) { return !life.is_input || !life.requires_grad; });
  std::ranges::sort(parameters, std::greater(), &Life::first);
  std::vector<int> barriers;
  int64_t filled = 0;
  for (size_t i = 0; i + 1 < parameters.size(); ++i) {
    filled += parameters[i].bytes;
    if (filled < bucket_bytes || parameters[i + 1].first == parameters[i].first) continue;
    barriers.push_back(parameters[i].first);
    filled = 0;
  }
  std::ranges::reverse(barriers);
  return barriers;
}

}  // namespace dynamo::runtime
