#pragma once

#include <cstdint>
#include <vector>

namespace dynamo::codegen {

// Finds a minimum cut by Dinic's algorithm.
class FlowNetwork {
 public:
  static constexpr int64_t kUnlimited = int64_t{1} << 60;

  explicit FlowNetwork(int vertices) : edges_at_(vertices) {}

  void AddEdge(int from, int to, int64_t capacity);

  // Which vertices lie on the sink's side of the minimum cut that is nearest to the sink. Some cut must be finite.
  std::vector<bool> SinkSide(int source, int sink) &&;

 private:
  // Edges come in pairs: `e ^ 1` is the reverse of `e`.
  struct Edge {
    int to = 0;
    int64_t room = 0;
  };

  // Over edges that have room, or -1.
  std::vector<int> DistancesTo(int sink) const;
  void FillShortestPaths(int source, const std::vector<int>& distances);

  std::vector<Edge> edges_;
  std::vector<std::vector<int>> edges_at_;
};

}  // namespace dynamo::codegen
