#include "cpp/analysis/leaks.h"

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <vector>

namespace tvmx::analysis {
namespace {

constexpr size_t kSearchBudget = 256;

bool Contains(const std::vector<int>& sorted, int node) {
  return std::binary_search(sorted.begin(), sorted.end(), node);
}

// A node outside `members` that uses `value` and that the members depend on.
std::optional<int> FindUserOnCycle(const Graph& graph, const std::vector<int>& members, int value) {
  std::vector<int> queue = members;
  std::unordered_set<int> seen(members.begin(), members.end());
  for (size_t i = 0; i < queue.size(); ++i) {
    const int node = queue[i];
    if (i >= members.size() && Contains(graph.inputs(node), value)) return node;
    for (const int input : graph.inputs(node)) {
      if (queue.size() >= members.size() + kSearchBudget) break;
      if (input > value && seen.insert(input).second) queue.push_back(input);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Leak> FindLeak(const Graph& graph, const std::vector<int>& members) {
  for (auto value = members.rbegin() + 1; value < members.rend(); ++value) {
    for (const int user : graph.users(*value)) {
      if (Contains(members, user)) continue;
      const auto on_cycle = FindUserOnCycle(graph, members, *value);
      return Leak{*value, on_cycle.value_or(user), on_cycle.has_value()};
    }
  }
  return std::nullopt;
}

}  // namespace tvmx::analysis
