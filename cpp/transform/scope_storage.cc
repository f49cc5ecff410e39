#include "cpp/transform/scope_storage.h"

#include <vector>

#include "cpp/ir/relax.h"

namespace tvmx::transform {
namespace {

using ir::Binding;
using ir::BindingBlock;
using ir::Call;
using ir::Expr;
using ir::Function;
using ir::If;
using ir::Module;
using ir::NodeMap;
using ir::SeqExpr;
using ir::Var;

class StorageScoper {
 public:
  // `visible` maps each storage that the planner named to the variable that holds it here.
  SeqExpr Mend(const SeqExpr& scope, NodeMap<Var> visible) {
    std::vector<BindingBlock> blocks = scope.blocks();
    for (BindingBlock& block : blocks) {
      std::vector<Binding> bindings;
      for (const Binding& binding : block.bindings()) Append(binding, visible, bindings);
      block = block.with_bindings(bindings);
    }
    return scope.with_blocks(blocks);
  }

 private:
  void Append(Binding binding, NodeMap<Var>& visible, std::vector<Binding>& bindings) {
    const auto call = binding.value().As<Call>();
    if (const auto branch = binding.value().As<If>()) {
      const SeqExpr if_true = Mend(branch->true_branch(), visible);
      const SeqExpr if_false = Mend(branch->false_branch(), visible);
      binding = binding.with_value(branch->with_true_branch(if_true).with_false_branch(if_false));
    } else if (call && call->CallsOp("relax.memory.alloc_storage")) {
      allocations_.emplace(binding.var(), *call);
      visible.emplace(binding.var(), binding.var());
    } else if (call && call->CallsOp("relax.memory.alloc_tensor") &&
               allocations_.contains(call->args().at(0))) {
      std::vector<Expr> args = call->args();
      const Var storage(args[0]);
      const auto [held, is_new] = visible.emplace(storage, Var::Make(storage.name(), storage.ty()));
      if (is_new) bindings.push_back(Binding::Make(held->second, allocations_.at(storage)));
      args[0] = held->second;
      binding = binding.with_value(call->with_args(args));
    }
    bindings.push_back(binding);
  }

  NodeMap<Call> allocations_;
};

const bool kRegistered = ir::RegisterPass("ScopeStorage", ScopeStorage);

}  // namespace

Module ScopeStorage(const Module& module) {
  return ir::RewriteFunctions(module, [](const Function& function) {
    return function.with_body(StorageScoper().Mend(function.body(), {}));
  });
}

}  // namespace tvmx::transform
