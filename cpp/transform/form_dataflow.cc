#include "cpp/transform/form_dataflow.h"

#include <optional>

#include "cpp/analysis/scopes.h"
#include "cpp/ir/relax.h"
#include "cpp/ir/traverse.h"

namespace tvmx::transform {
namespace {

using ir::Binding;
using ir::BindingBlock;
using ir::Call;
using ir::DataflowBlock;
using ir::Expr;
using ir::Function;
using ir::GlobalVar;
using ir::If;
using ir::MatchCast;
using ir::Module;
using ir::NodeMap;
using ir::NodeSet;
using ir::SeqExpr;
using ir::Tuple;
using ir::TupleGetItem;
using ir::Type;
using ir::Var;

// What the binding is another name for, if anything.
std::optional<Expr> AliasOf(const Binding& binding, const NodeMap<Expr>& aliases) {
  Expr value = binding.value();
  if (binding.Is<MatchCast>() || value.Is<Call>() || value.Is<If>()) return std::nullopt;
  value = Expr(ir::Substitute(value, aliases));
  if (const auto item = value.As<TupleGetItem>()) {
    const auto tuple = item->tuple_value().As<Tuple>();
    if (tuple) return tuple->fields().at(item->index());
  }
  const bool is_leaf = value.Is<Var>() || value.Is<ir::Constant>() || value.Is<Tuple>() ||
                       value.Is<ir::ShapeExpr>() || value.Is<GlobalVar>();
  // A variable that is declared with another type than its value's says something of its own.
  const bool is_retyped =
      !value.Is<Tuple>() && !ir::StructuralEqual(binding.var().ty(), binding.value().ty());
  return is_leaf && !is_retyped ? std::optional(value) : std::nullopt;
}

Function WithoutAliases(const Function& function) {
  NodeMap<Expr> replacements;
  NodeSet dropped;
  for (const Binding& binding : analysis::AllBindings(function)) {
    const Var var = binding.var();
    if (const auto alias = AliasOf(binding, replacements)) {
      replacements.emplace(var, *alias);
      dropped.insert(var);
    } else if (const Type ty(ir::Substitute(var.ty(), replacements)); ty != var.ty()) {
      replacements.emplace(var, Expr(var).with_ty(ty));
    }
  }
  if (dropped.empty()) return function;
  const Function shorter = analysis::RewriteScopes(function, [&](const SeqExpr& scope) {
    analysis::BlockList blocks;
    for (const BindingBlock& block : scope.blocks()) {
      for (const Binding& binding : block.bindings()) {
        if (!dropped.contains(binding.var())) blocks.Add(binding, block.Is<DataflowBlock>());
      }
    }
    return scope.with_blocks(blocks.Finish());
  });
  return Function(ir::Substitute(shorter, replacements));
}

bool CanBeDataflow(const Binding& binding) {
  return !binding.value().Is<If>() && !binding.value().Is<Function>() &&
         !analysis::HasEffect(binding);
}

Function Form(const Function& original) {
  const Function function = WithoutAliases(original);
  const NodeSet live = analysis::LiveVars(function, analysis::HasEffect);
  return analysis::AssignVarKinds(analysis::RewriteScopes(function, [&](const SeqExpr& scope) {
    analysis::BlockList blocks;
    for (const Binding& binding : analysis::BindingsOf(scope)) {
      if (live.contains(binding.var())) blocks.Add(binding, CanBeDataflow(binding));
    }
    return scope.with_blocks(blocks.Finish());
  }));
}

const bool kRegistered = ir::RegisterPass("FormDataflow", FormDataflow);

}  // namespace

Module FormDataflow(const Module& module) { return ir::RewriteFunctions(module, Form); }

}  // namespace tvmx::transform
