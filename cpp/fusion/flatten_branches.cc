#include "cpp/fusion/flatten_branches.h"

#include <optional>
#include <string>
#include <vector>

#include "cpp/analysis/scopes.h"

namespace tvmx::fusion {
namespace {

using analysis::BlockList;
using ir::Binding;
using ir::BindingBlock;
using ir::Call;
using ir::DataflowBlock;
using ir::Expr;
using ir::Function;
using ir::SeqExpr;
using ir::Var;

// Their arguments are the condition, the first arm's result and the second arm's.
constexpr const char* kIf = "tvmx.marker.if";
constexpr const char* kElse = "tvmx.marker.else";
constexpr const char* kEnd = "tvmx.marker.end";

void AddMarker(BlockList& blocks, const char* marker, const Expr& arg,
               const Var& var = Var::Make("marker", ir::AnyType::Make())) {
  const Call call = Call::Make(var.ty(), ir::ExternFunc::Make(marker), {arg});
  blocks.Add(Binding::Make(var, call.with_ty_args({var.ty()})), /*is_dataflow=*/false);
}

void Flatten(const SeqExpr& scope, BlockList& blocks) {
  for (const BindingBlock& block : scope.blocks()) {
    for (const Binding& binding : block.bindings()) {
      const auto branch = binding.value().As<ir::If>();
      if (!branch) {
        blocks.Add(binding, block.Is<DataflowBlock>());
        continue;
      }
      AddMarker(blocks, kIf, branch->cond());
      Flatten(branch->true_branch(), blocks);
      AddMarker(blocks, kElse, branch->true_branch().body());
      Flatten(branch->false_branch(), blocks);
      AddMarker(blocks, kEnd, branch->false_branch().body(), binding.var());
    }
  }
}

std::string CalleeName(const Binding& binding) {
  const auto call = binding.value().As<Call>();
  const auto callee = call ? call->op().As<ir::ExternFunc>() : std::nullopt;
  return callee ? callee->global_symbol() : "";
}

template <typename T>
T Pop(std::vector<T>& stack) {
  T top = stack.back();
  stack.pop_back();
  return top;
}

}  // namespace

Function FlattenBranches(const Function& function) {
  BlockList blocks;
  Flatten(function.body(), blocks);
  return function.with_body(function.body().with_blocks(blocks.Finish()));
}

Function RestoreBranches(const Function& function) {
  std::vector<BlockList> scopes(1);
  std::vector<Expr> conditions;
  std::vector<SeqExpr> first_arms;
  for (const BindingBlock& block : function.body().blocks()) {
    for (const Binding& binding : block.bindings()) {
      const std::string callee = CalleeName(binding);
      if (callee != kIf && callee != kElse && callee != kEnd) {
        scopes.back().Add(binding, block.Is<DataflowBlock>());
        continue;
      }
      const Expr arg = Call(binding.value()).args().at(0);
      if (callee == kIf) {
        conditions.push_back(arg);
        scopes.emplace_back();
      } else if (callee == kElse) {
        first_arms.push_back(SeqExpr::Make(scopes.back().Finish(), arg));
      } else {
        const SeqExpr second = SeqExpr::Make(Pop(scopes).Finish(), arg);
        const Expr branch =
            ir::If::Make(binding.var().ty(), Pop(conditions), Pop(first_arms), second);
        scopes.back().Add(binding.with_value(branch), /*is_dataflow=*/false);
      }
    }
  }
  return function.with_body(function.body().with_blocks(scopes.back().Finish()));
}

}  // namespace tvmx::fusion
