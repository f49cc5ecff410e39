#ifndef TVMX_CPP_ANALYSIS_SCOPES_H_
#define TVMX_CPP_ANALYSIS_SCOPES_H_

#include <functional>
#include <vector>

#include "cpp/ir/relax.h"

namespace tvmx::analysis {

// The bindings of a scope (a function's body or an arm of an `if`), across its blocks.
std::vector<ir::Binding> BindingsOf(const ir::SeqExpr& scope);

// Every binding of a function in order of execution. An `if` follows the bindings in its arms.
std::vector<ir::Binding> AllBindings(const ir::Function& function);

// The variables and symbols that a binding reads. For an `if`, not those of its arms' bindings.
std::vector<ir::Var> UsesOf(const ir::Binding& binding);

// The variables whose values are needed: by the result, by a `match_cast`, or by a binding for
// which `is_kept` holds. The variables of those bindings are among them.
ir::NodeSet LiveVars(const ir::Function& function,
                     const std::function<bool(const ir::Binding&)>& is_kept);

// Whether a binding acts through memory or the outside world, so that it stays where it is.
bool HasEffect(const ir::Binding& binding);

// Applies `rewrite` to each scope of a function, inner ones first.
ir::Function RewriteScopes(const ir::Function& function,
                           const std::function<ir::SeqExpr(const ir::SeqExpr&)>& rewrite);

// Collects bindings into blocks. It starts a new block when the kind changes, or after `Cut`.
class BlockList {
 public:
  void Add(const ir::Binding& binding, bool is_dataflow);
  void Cut();
  std::vector<ir::BindingBlock> Finish();

 private:
  std::vector<ir::BindingBlock> blocks_;
  std::vector<ir::Binding> open_;
  bool is_dataflow_ = false;
};

// Makes a variable a dataflow variable exactly if only its own dataflow block uses it and it is
// not in `exported`. A pass that moves bindings between blocks ends with this.
ir::Function AssignVarKinds(const ir::Function& function, const ir::NodeSet& exported = {});

}  // namespace tvmx::analysis

#endif  // TVMX_CPP_ANALYSIS_SCOPES_H_
