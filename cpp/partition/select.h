#ifndef TVMX_CPP_PARTITION_SELECT_H_
#define TVMX_CPP_PARTITION_SELECT_H_

#include <string>
#include <vector>

#include "cpp/ir/relax.h"
#include "cpp/partition/matcher.h"
#include "cpp/partition/report.h"

namespace tvmx::partition {

// The function in which matches are sought.
struct Scope {
  Scope(std::string name, const ir::Function& function);

  std::string name;
  // The bindings of all its blocks, by variable, without the casts.
  ir::NodeMap<ir::Binding> bindings;
};

struct Group {
  // Positions in the block, sorted. Only the last one's value is used outside.
  std::vector<int> members;
  // Attributes for the group's function: the pattern's name, and what its attrs_getter gave.
  ir::Value::Entries attrs;
};

// Picks disjoint matches in `block` that are safe to group. Earlier patterns have priority, and of
// two matches of one pattern the earlier, unless the later contains it.
std::vector<Group> SelectGroups(const ir::DataflowBlock& block, const Scope& scope,
                                const std::vector<Matcher>& matchers, Report& report);

}  // namespace tvmx::partition

#endif  // TVMX_CPP_PARTITION_SELECT_H_
