#ifndef TVMX_CPP_PARTITION_MATCHER_H_
#define TVMX_CPP_PARTITION_MATCHER_H_

#include <functional>
#include <optional>
#include <vector>

#include "cpp/ir/pattern.h"

namespace tvmx::partition {

struct Match {
  // The bindings that the pattern covers. The first is the match's result.
  std::vector<ir::Binding> members;
  // A map from the names of the pattern's annotations to what they matched.
  ir::Value annotated;
  // The values that the pattern takes for its inputs, though it may compute one of them too.
  ir::NodeSet inputs;
};

// Runs TVM's matcher in time that does not depend on the size of the function, by showing it only
// the bindings that the pattern can reach.
class Matcher {
 public:
  // The binding of a variable, or nothing if a match may not look through it.
  using Resolver = std::function<std::optional<ir::Binding>(const ir::Var&)>;

  explicit Matcher(ir::FusionPattern entry);

  const ir::FusionPattern& entry() const { return entry_; }
  // A quick test that most values fail. `callee` is the result of CalleeOf.
  bool CanEndIn(const ir::Value& callee) const { return roots_.Contains(callee); }
  std::optional<Match> MatchAt(const ir::Binding& root, const Resolver& resolve) const;

  // The operator of a call, and null for any other value.
  static ir::Value CalleeOf(const ir::Expr& value);

 private:
  // A set of callees. Null stands for taking a tuple's item.
  struct Callees {
    bool is_any_call = false;
    ir::NodeSet known;

    void Add(const ir::Pattern& pattern);
    bool Contains(const ir::Value& callee) const;
  };

  ir::FusionPattern entry_;
  Callees roots_;
  Callees anywhere_;
  int depth_ = 0;
};

}  // namespace tvmx::partition

#endif  // TVMX_CPP_PARTITION_MATCHER_H_
