#ifndef TVMX_CPP_ANALYSIS_USE_DEF_H_
#define TVMX_CPP_ANALYSIS_USE_DEF_H_

#include <optional>
#include <vector>

#include "cpp/analysis/graph.h"
#include "cpp/ir/relax.h"

namespace tvmx::analysis {

// Which bindings of one block use which. Node i is binding i.
class UseDef {
 public:
  explicit UseDef(const ir::BindingBlock& block);

  const std::vector<ir::Binding>& bindings() const { return bindings_; }
  // The binding that defines `var`, if it is in this block.
  std::optional<int> Find(const ir::Value& var) const;

  // An edge for each use of a value, or of a symbol that a match_cast defines.
  const Graph& uses() const { return uses_; }
  // Those edges, and more that keep every binding on its side of each in-place call.
  Graph Order() const;
  // The latest in-place call before `node`.
  std::optional<int> InplaceCallBefore(int node) const;

 private:
  std::vector<ir::Binding> bindings_;
  ir::NodeMap<int> definers_;
  Graph uses_;
  std::vector<int> inplace_calls_;
};

}  // namespace tvmx::analysis

#endif  // TVMX_CPP_ANALYSIS_USE_DEF_H_
