// Whether a set of nodes can be replaced by one node that yields only the last one's value.
//
// In a pattern's match every node feeds the last. If no other value leaves the match, a cycle
// through it would have to lead from the last node back to one of its own inputs, which the graph
// rules out. So matches that do not leak cannot close a cycle, alone or with one another, and no
// search over groups is needed.
#ifndef TVMX_CPP_ANALYSIS_LEAKS_H_
#define TVMX_CPP_ANALYSIS_LEAKS_H_

#include <optional>
#include <vector>

#include "cpp/analysis/graph.h"

namespace tvmx::analysis {

struct Leak {
  // The intermediate node, and a node outside the match that uses it.
  int value;
  int user;
  // Whether the match in turn depends on `user`. The search for that gives up after a few hundred
  // nodes to stay linear, so a longer cycle shows as a plain leak.
  bool closes_cycle;
};

// `members` must be sorted. Returns the leak of the latest member that has one.
std::optional<Leak> FindLeak(const Graph& graph, const std::vector<int>& members);

}  // namespace tvmx::analysis

#endif  // TVMX_CPP_ANALYSIS_LEAKS_H_
