#include "cpp/analysis/regions.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <set>
#include <utility>
#include <vector>

namespace tvmx::analysis {
namespace {

enum class Direction { kForward, kBackward };

// Disjoint sets of nodes, each named by its latest node.
class Sets {
 public:
  explicit Sets(int size) : parents_(size) { std::iota(parents_.begin(), parents_.end(), 0); }

  int Find(int node) {
    while (parents_[node] != node) node = parents_[node] = parents_[parents_[node]];
    return node;
  }

  void Join(int a, int b) {
    a = Find(a);
    b = Find(b);
    parents_[std::min(a, b)] = std::max(a, b);
  }

 private:
  std::vector<int> parents_;
};

// The graph whose nodes are the sets, in an order as close to the original as it can be.
struct Contracted {
  Graph graph;
  Regions members;
};

Contracted Contract(const Graph& graph, Sets& sets) {
  Regions members(graph.size());
  std::vector<int> waiting(graph.size());
  for (int node = 0; node < graph.size(); ++node) {
    const int set = sets.Find(node);
    members[set].push_back(node);
    for (const int input : graph.inputs(node)) waiting[set] += sets.Find(input) != set ? 1 : 0;
  }
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int set = 0; set < graph.size(); ++set) {
    if (!members[set].empty() && waiting[set] == 0) ready.push(set);
  }

  Contracted result;
  Regions inputs(graph.size());
  while (!ready.empty()) {
    const int set = ready.top();
    ready.pop();
    const int position = result.graph.Add(std::move(inputs[set]));
    for (const int node : members[set]) {
      for (const int user : graph.users(node)) {
        const int next = sets.Find(user);
        if (next == set) continue;
        inputs[next].push_back(position);
        if (--waiting[next] == 0) ready.push(next);
      }
    }
    result.members.push_back(std::move(members[set]));
  }
  return result;
}

// A node's stage is the most times that any path to it leaves the backend. Stages never fall along
// an edge and rise on leaving, so no path returns to a stage: its neighbours can all be joined.
void JoinStages(const Contracted& regions, const std::vector<int>& backends, int backend,
                Direction direction, Sets& sets) {
  const Graph& graph = regions.graph;
  const auto first = [&](int region) { return regions.members[region].front(); };
  const auto is_ours = [&](int region) { return backends[first(region)] == backend; };
  const bool forward = direction == Direction::kForward;

  std::vector<int> stages(graph.size());
  for (int step = 0; step < graph.size(); ++step) {
    const int region = forward ? step : graph.size() - 1 - step;
    const std::vector<int>& earlier = forward ? graph.inputs(region) : graph.users(region);
    for (const int other : earlier) {
      const bool leaves = is_ours(other) && !is_ours(region);
      stages[region] = std::max(stages[region], stages[other] + (leaves ? 1 : 0));
    }
    for (const int other : earlier) {
      if (is_ours(region) && is_ours(other) && stages[other] == stages[region]) {
        sets.Join(first(region), first(other));
      }
    }
  }
}

}  // namespace

Regions MergeRegions(const Graph& graph, const std::vector<int>& backends) {
  Sets sets(graph.size());
  // One backend at a time, or two backends' regions could each wait for the other. The backward
  // sweep picks up nodes that are ready early but are only needed by a later stage.
  for (const int backend : std::set(backends.begin(), backends.end())) {
    if (backend == kNoBackend) continue;
    for (const Direction direction : {Direction::kForward, Direction::kBackward}) {
      JoinStages(Contract(graph, sets), backends, backend, direction, sets);
    }
  }
  return Contract(graph, sets).members;
}

}  // namespace tvmx::analysis
