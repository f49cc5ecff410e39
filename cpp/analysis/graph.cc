#include "cpp/analysis/graph.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tvmx::analysis {

int Graph::Add(std::vector<int> inputs) {
  const int node = size();
  std::sort(inputs.begin(), inputs.end());
  inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
  for (const int input : inputs) users_.at(input).push_back(node);
  inputs_.push_back(std::move(inputs));
  users_.emplace_back();
  return node;
}

}  // namespace tvmx::analysis
