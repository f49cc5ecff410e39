#ifndef TVMX_CPP_ANALYSIS_GRAPH_H_
#define TVMX_CPP_ANALYSIS_GRAPH_H_

#include <vector>

namespace tvmx::analysis {

// A directed acyclic graph whose nodes are numbered in a topological order.
class Graph {
 public:
  // Adds the next node. `inputs` must be earlier nodes, and may repeat.
  int Add(std::vector<int> inputs);

  int size() const { return static_cast<int>(inputs_.size()); }
  // Both are sorted and distinct.
  const std::vector<int>& inputs(int node) const { return inputs_[node]; }
  const std::vector<int>& users(int node) const { return users_[node]; }

 private:
  std::vector<std::vector<int>> inputs_;
  std::vector<std::vector<int>> users_;
};

}  // namespace tvmx::analysis

#endif  // TVMX_CPP_ANALYSIS_GRAPH_H_
