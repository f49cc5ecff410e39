#include "cpp/analysis/leaks.h"

#include <doctest/doctest.h>

#include <vector>

namespace tvmx::analysis {
namespace {

// The leak of `members` as {value, user, closes_cycle}, in the graph with the given inputs.
std::vector<int> LeakOf(const std::vector<std::vector<int>>& inputs,
                        const std::vector<int>& members) {
  Graph graph;
  for (const std::vector<int>& node : inputs) graph.Add(node);
  const auto leak = FindLeak(graph, members);
  return leak ? std::vector{leak->value, leak->user, leak->closes_cycle ? 1 : 0}
              : std::vector<int>();
}

TEST_CASE("the result and the inputs may have any users") {
  CHECK(LeakOf({{}, {0}, {1, 1}, {2, 0}, {2}}, {1, 2}).empty());
  CHECK(LeakOf({{}, {0}, {0}}, {0}).empty());
}

TEST_CASE("a diamond inside the match is no leak") {
  CHECK(LeakOf({{}, {0}, {0}, {1, 2}}, {0, 1, 2, 3}).empty());
}

TEST_CASE("an intermediate with an outside user leaks") {
  CHECK(LeakOf({{}, {0}, {0, 1}}, {0, 1}) == std::vector{0, 2, 0});
  CHECK(LeakOf({{}, {0}, {0}}, {0, 2}) == std::vector{0, 1, 0});
}

TEST_CASE("a leak that leads back into the match is a cycle, and names the user on it") {
  CHECK(LeakOf({{}, {0}, {0}, {2}, {0, 3}}, {0, 4}) == std::vector{0, 2, 1});
}

TEST_CASE("a very long cycle is still declined") {
  std::vector<std::vector<int>> inputs{{}};
  for (int node = 1; node < 5000; ++node) inputs.push_back({node - 1});
  inputs.push_back({0, 4999});
  CHECK(LeakOf(inputs, {0, 5000}) == std::vector{0, 1, 0});
}

}  // namespace
}  // namespace tvmx::analysis
