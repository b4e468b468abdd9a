#include "codegen/backward/flow_network.h"

#include <algorithm>
#include <cstddef>

namespace dynamo::codegen {

void FlowNetwork::AddEdge(int from, int to, int64_t capacity) {
  edges_at_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  edges_at_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<bool> FlowNetwork::SinkSide(int source, int sink) && {
  std::vector<int> distances = DistancesTo(sink);
  for (; distances[source] >= 0; distances = DistancesTo(sink)) FillShortestPaths(source, distances);
  std::vector<bool> side;
  side.reserve(distances.size());
  for (const int distance : distances) side.push_back(distance >= 0);
  return side;
}

std::vector<int> FlowNetwork::DistancesTo(int sink) const {
  std::vector<int> distances(edges_at_.size(), -1);
  distances[sink] = 0;
  std::vector<int> queue = {sink};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const int edge : edges_at_[queue[next]]) {
      const int neighbour = edges_[edge].to;
      if (distances[neighbour] >= 0 || edges_[edge ^ 1].room == 0) continue;
      distances[neighbour] = distances[queue[next]] + 1;
      queue.push_back(neighbour);
    }
  }
  return distances;
}

void FlowNetwork::FillShortestPaths(int source, const std::vector<int>& distances) {
  std::vector<size_t> tried(edges_at_.size());
  std::vector<int> path;
  const auto end = [&] { return path.empty() ? source : edges_[path.back()].to; };
  while (true) {
    const int vertex = end();
    if (distances[vertex] == 0) {
      int64_t flow = kUnlimited;
      for (const int edge : path) flow = std::min(flow, edges_[edge].room);
      for (const int edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
      path.erase(std::ranges::find_if(path, [&](int edge) { return edges_[edge].room == 0; }), path.end());
    } else if (tried[vertex] < edges_at_[vertex].size()) {
      const int edge = edges_at_[vertex][tried[vertex]];
      if (edges_[edge].room > 0 && distances[edges_[edge].to] == distances[vertex] - 1) {
        path.push_back(edge);
      } else {
        ++tried[vertex];
      }
    } else if (path.empty()) {
      return;
    } else {
      path.pop_back();
      ++tried[end()];
    }
  }
}

}  // namespace dynamo::codegen
