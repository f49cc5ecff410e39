#ifndef TVMX_CPP_ANALYSIS_REGIONS_H_
#define TVMX_CPP_ANALYSIS_REGIONS_H_

#include <vector>

#include "cpp/analysis/graph.h"

namespace tvmx::analysis {

// The label of a node that stays alone.
inline constexpr int kNoBackend = -1;

// Sorted lists of nodes. Every node is in one, and each comes after those that it depends on.
using Regions = std::vector<std::vector<int>>;

// Merges neighbours that have the same backend, wherever that closes no cycle. For a given number
// of backends it takes O(n log n) time.
Regions MergeRegions(const Graph& graph, const std::vector<int>& backends);

}  // namespace tvmx::analysis

#endif  // TVMX_CPP_ANALYSIS_REGIONS_H_
