#include "cpp/analysis/regions.h"

#include <doctest/doctest.h>

#include <random>
#include <vector>

namespace tvmx::analysis {
namespace {

constexpr int kHost = kNoBackend;

Regions Merge(const std::vector<std::vector<int>>& inputs, const std::vector<int>& backends) {
  Graph graph;
  for (const std::vector<int>& node : inputs) graph.Add(node);
  return MergeRegions(graph, backends);
}

TEST_CASE("neighbours of one backend merge, and nothing else does") {
  CHECK(Merge({{}, {0}, {1}, {2}, {3}, {}}, {0, 0, 1, kHost, kHost, 0}) ==
        Regions{{0, 1}, {2}, {3}, {4}, {5}});
}

TEST_CASE("a path through the host splits a region") {
  CHECK(Merge({{}, {0}, {0, 1}}, {0, kHost, 0}) == Regions{{0}, {1}, {2}});
}

TEST_CASE("host code moves around a region that it does not lie on") {
  CHECK(Merge({{}, {}, {0}, {0, 1}}, {0, kHost, kHost, 0}) == Regions{{1}, {0, 3}, {2}});
}

TEST_CASE("a node that is ready early joins the later region that needs it") {
  CHECK(Merge({{}, {}, {1}, {0, 2}}, {0, 0, kHost, 0}) == Regions{{1}, {2}, {0, 3}});
}

TEST_CASE("two backends' regions do not wait for each other") {
  CHECK(Merge({{}, {}, {0, 1}, {0, 1}}, {0, 1, 0, 1}) == Regions{{1}, {0, 2}, {3}});
}

TEST_CASE("on random graphs, regions have one backend and a valid order") {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): a test must repeat
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<std::vector<int>> inputs(30);
    std::vector<int> backends;
    for (int node = 0; node < 30; ++node) {
      for (int i = below(4); i > 0 && node > 0; --i) inputs[node].push_back(below(node));
      backends.push_back(below(4) - 1);
    }
    std::vector<bool> done(30);
    for (const std::vector<int>& region : Merge(inputs, backends)) {
      for (const int node : region) {
        REQUIRE(backends[node] == backends[region[0]]);
        for (const int input : inputs[node]) REQUIRE(done[input]);
        done[node] = true;
      }
    }
    REQUIRE(done == std::vector(30, true));
  }
}

}  // namespace
}  // namespace tvmx::analysis
