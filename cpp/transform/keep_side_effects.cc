#include "cpp/transform/keep_side_effects.h"

#include <optional>
#include <vector>

#include "cpp/analysis/scopes.h"
#include "cpp/ir/relax.h"

namespace tvmx::transform {
namespace {

using ir::Binding;
using ir::BindingBlock;
using ir::Call;
using ir::DataflowBlock;
using ir::Expr;
using ir::Function;
using ir::Module;
using ir::NodeSet;
using ir::SeqExpr;
using ir::Var;

bool IsPackedCall(const Binding& binding) {
  const auto call = binding.value().As<Call>();
  return call &&
         (call->CallsOp("relax.call_pure_packed") || call->CallsOp("relax.call_inplace_packed"));
}

bool MayHideEffect(const Binding& binding) {
  const auto call = binding.value().As<Call>();
  if (!call || analysis::HasEffect(binding)) return false;
  return !call->op().Is<ir::Op>() || call->CallsOp("relax.call_tir_inplace") ||
         call->CallsOp("relax.call_dps_packed") || call->CallsOp("relax.invoke_pure_closure");
}

Call WithoutPurity(const Call& call) {
  const std::vector<Expr> args = call.args();
  return call.with_op(args.at(0)).with_args({args.begin() + 1, args.end()}).with_attrs(nullptr);
}

// TVM replaces each use of a variable of the empty type, so no use can keep such a call.
bool ReturnsNothing(const Binding& binding) {
  const auto call = binding.value().As<Call>();
  const auto ty = binding.var().ty().As<ir::TupleType>();
  return call && !call->op().Is<ir::Op>() && ty && ty->fields().empty() &&
         !analysis::HasEffect(binding);
}

Call ThroughTheVm(const Call& call) {
  std::vector<Expr> args = call.args();
  args.insert(args.begin(), call.op());
  const Expr invoke = ir::ExternFunc::Make("vm.builtin.invoke_closure");
  return Call::Make(call.ty(), ir::Op::Get("relax.call_builtin_with_ctx"),
                    {invoke, ir::Tuple::Make(args)})
      .with_ty_args({call.ty()});
}

std::optional<Call> AsImpureCall(const Binding& binding) {
  if (IsPackedCall(binding)) return WithoutPurity(Call(binding.value()));
  if (ReturnsNothing(binding)) return ThroughTheVm(Call(binding.value()));
  return std::nullopt;
}

Binding ImpureUse(const Var& var) {
  return Binding::Make(Var::Make("keep", var.ty()), ir::IdentityCall(var));
}

Function KeepIn(const Function& function) {
  const NodeSet live = analysis::LiveVars(function, [](const Binding& binding) {
    return analysis::HasEffect(binding) || AsImpureCall(binding);
  });
  bool changed = false;
  const Function result = analysis::RewriteScopes(function, [&](const SeqExpr& scope) {
    analysis::BlockList blocks;
    for (const BindingBlock& block : scope.blocks()) {
      for (const Binding& binding : block.bindings()) {
        if (const auto impure = AsImpureCall(binding)) {
          blocks.Add(binding.with_value(*impure),
                     /*is_dataflow=*/false);
          changed = true;
          continue;
        }
        blocks.Add(binding, block.Is<DataflowBlock>());
        if (!live.contains(binding.var()) && MayHideEffect(binding)) {
          blocks.Add(ImpureUse(binding.var()), /*is_dataflow=*/false);
          changed = true;
        }
      }
    }
    return scope.with_blocks(blocks.Finish());
  });
  if (!changed) return function;
  const Function settled = analysis::AssignVarKinds(result);
  return settled.is_pure() ? Function(settled.WithAttr(ir::attr::kForcePure, true)) : settled;
}

const bool kRegistered = ir::RegisterPass("KeepSideEffects", KeepSideEffects);

}  // namespace

Module KeepSideEffects(const Module& module) { return ir::RewriteFunctions(module, KeepIn); }

}  // namespace tvmx::transform
