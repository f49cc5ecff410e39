#include "cpp/analysis/scopes.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::analysis {
namespace {

using ir::Binding;
using ir::BindingBlock;
using ir::Expr;
using ir::Function;
using ir::If;
using ir::SeqExpr;
using ir::Var;

using ScopeRewrite = std::function<SeqExpr(const SeqExpr&)>;

void AppendBindings(const SeqExpr& scope, std::vector<Binding>& all) {
  for (const Binding& binding : BindingsOf(scope)) {
    if (const auto branch = binding.value().As<If>()) {
      AppendBindings(branch->true_branch(), all);
      AppendBindings(branch->false_branch(), all);
    }
    all.push_back(binding);
  }
}

SeqExpr RewriteScope(const SeqExpr& scope, const ScopeRewrite& rewrite) {
  std::vector<BindingBlock> blocks = scope.blocks();
  for (BindingBlock& block : blocks) {
    std::vector<Binding> bindings = block.bindings();
    for (Binding& binding : bindings) {
      if (const auto branch = binding.value().As<If>()) {
        binding = binding.with_value(
            branch->with_true_branch(RewriteScope(branch->true_branch(), rewrite))
                .with_false_branch(RewriteScope(branch->false_branch(), rewrite)));
      }
    }
    block = block.with_bindings(bindings);
  }
  return rewrite(scope.with_blocks(blocks));
}

}  // namespace

std::vector<Binding> BindingsOf(const SeqExpr& scope) {
  std::vector<Binding> all;
  for (const BindingBlock& block : scope.blocks()) {
    for (const Binding& binding : block.bindings()) all.push_back(binding);
  }
  return all;
}

std::vector<Binding> AllBindings(const Function& function) {
  std::vector<Binding> all;
  AppendBindings(function.body(), all);
  return all;
}

std::vector<Var> UsesOf(const Binding& binding) {
  std::vector<ir::Value> parts = {binding.value(), binding.var().ty()};
  if (const auto branch = binding.value().As<If>()) {
    parts = {branch->cond(), branch->true_branch().body(), branch->false_branch().body()};
  }
  return ir::Collect<Var>(parts);
}

ir::NodeSet LiveVars(const Function& function, const std::function<bool(const Binding&)>& is_kept) {
  const std::vector<Var> results = ir::Collect<Var>(function.body().body());
  ir::NodeSet live(results.begin(), results.end());
  const std::function<bool(const Binding&)> must_run = [&](const Binding& binding) {
    const auto branch = binding.value().As<If>();
    if (!branch) return binding.Is<ir::MatchCast>() || is_kept(binding);
    return std::ranges::any_of(BindingsOf(branch->true_branch()), must_run) ||
           std::ranges::any_of(BindingsOf(branch->false_branch()), must_run);
  };
  std::vector<Binding> pending = AllBindings(function);
  for (; !pending.empty(); pending.pop_back()) {
    const Binding& binding = pending.back();
    if (!live.contains(binding.var()) && !must_run(binding)) continue;
    live.insert(binding.var());
    for (const Var& use : UsesOf(binding)) live.insert(use);
  }
  return live;
}

bool HasEffect(const Binding& binding) {
  const auto call = binding.value().As<ir::Call>();
  if (!call) return false;
  if (const auto op = call->op().As<ir::Op>()) {
    // These count as pure, but hand out memory that later calls write.
    for (const char* prefix : {"relax.builtin.alloc", "relax.memory.", "relax.vm."}) {
      if (op->name().starts_with(prefix)) return true;
    }
  }
  return ir::IsImpure(*call);
}

Function RewriteScopes(const Function& function, const ScopeRewrite& rewrite) {
  return function.with_body(RewriteScope(function.body(), rewrite));
}

void BlockList::Add(const Binding& binding, bool is_dataflow) {
  if (is_dataflow != is_dataflow_) Cut();
  is_dataflow_ = is_dataflow;
  open_.push_back(binding);
}

void BlockList::Cut() {
  if (open_.empty()) return;
  blocks_.push_back(is_dataflow_ ? ir::DataflowBlock::Make(open_) : BindingBlock::Make(open_));
  open_.clear();
}

std::vector<BindingBlock> BlockList::Finish() {
  Cut();
  return std::exchange(blocks_, {});
}

Function AssignVarKinds(const Function& function, const ir::NodeSet& exported) {
  // The block of each variable that a dataflow block defines.
  ir::NodeMap<ir::Value> home;
  ir::NodeSet escaping = exported;
  RewriteScopes(function, [&](const SeqExpr& scope) {
    for (const BindingBlock& block : scope.blocks()) {
      for (const Binding& binding : block.bindings()) {
        for (const Var& use : UsesOf(binding)) {
          const auto found = home.find(use);
          if (found == home.end() || found->second != block) escaping.insert(use);
        }
        if (block.Is<ir::DataflowBlock>()) home.emplace(binding.var(), block);
      }
    }
    for (const Var& use : ir::Collect<Var>(scope.body())) escaping.insert(use);
    return scope;
  });

  ir::NodeMap<Expr> renamed;
  for (const Binding& binding : AllBindings(function)) {
    const Var var = binding.var();
    const ir::Type ty(ir::Substitute(var.ty(), renamed));
    // A scalar may be a symbol too, which the types of later blocks mention.
    const bool is_local = home.contains(var) && !escaping.contains(var) && !ty.Is<ir::PrimType>();
    if (is_local == var.Is<ir::DataflowVar>() && ty == var.ty()) continue;
    renamed.emplace(var,
                    is_local ? ir::DataflowVar::Make(var.name(), ty) : Var::Make(var.name(), ty));
  }
  return renamed.empty() ? function : Function(ir::Substitute(function, renamed));
}

}  // namespace tvmx::analysis
