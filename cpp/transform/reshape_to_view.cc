#include "cpp/transform/reshape_to_view.h"

#include <cstdint>
#include <optional>
#include <vector>

#include "cpp/analysis/scopes.h"
#include "cpp/ir/relax.h"
#include "cpp/ir/tir.h"
#include "cpp/ir/traverse.h"

namespace tvmx::transform {
namespace {

using ir::Binding;
using ir::BindingBlock;
using ir::BlockRealize;
using ir::Call;
using ir::Expr;
using ir::For;
using ir::Function;
using ir::KernelCall;
using ir::Module;
using ir::NodeMap;
using ir::NodeSet;
using ir::PrimFunc;
using ir::Stmt;
using ir::Var;

// The statement, if `stmt` is nothing but loops and blocks around one store that always runs.
std::optional<ir::BufferStore> OnlyStore(const Stmt& stmt) {
  if (const auto loop = stmt.As<For>()) return OnlyStore(loop->body());
  const auto realize = stmt.As<BlockRealize>();
  if (!realize) return stmt.As<ir::BufferStore>();
  const auto always = realize->predicate().As<ir::IntImm>();
  if (!always || always->value() == 0) return std::nullopt;
  return OnlyStore(realize->block().body());
}

bool IsPlainCopy(const PrimFunc& kernel) {
  if (kernel.HasAttr(ir::attr::kIsScheduled) || !kernel.body().Is<BlockRealize>()) return false;
  const auto store = OnlyStore(kernel.body());
  const auto load = store ? store->value().As<ir::TensorLoad>() : std::nullopt;
  if (!load || load->source() != kernel.params().front()) return false;
  // A gather has the look of a copy too, but for the loads in its indices.
  return ir::Collect<ir::TensorLoad>(*store).size() == 1 && kernel.HasReshapePattern();
}

Expr ElementCount(const ir::Shape& shape) {
  Expr count = ir::IntImm::Make(1);
  for (const Expr& extent : shape) count = ir::Arithmetic::Mul(count, extent);
  return count;
}

class Viewer {
 public:
  explicit Viewer(const Module& module) : module_(module) {}

  BindingBlock Rewrite(const BindingBlock& block) {
    std::vector<Binding> bindings = block.bindings();
    NodeSet overwritten;
    NodeSet passed_on;  // to a `match_cast` or a call, which may return it or write to it
    for (const Binding& binding : bindings) {
      const auto call = KernelCall::Match(binding.value());
      if (!call) {
        for (const Var& use : analysis::UsesOf(binding)) passed_on.insert(use);
        continue;
      }
      for (const int64_t arg : call->inplace) {
        if (arg != KernelCall::kNewTensor) overwritten.insert(call->args.at(arg));
      }
    }
    for (Binding& binding : bindings) {
      const auto call = KernelCall::Match(binding.value());
      if (!call || !binding.var().Is<ir::DataflowVar>() || !IsReshape(*call)) continue;
      const Expr source = call->args.front();
      if (overwritten.contains(source) || overwritten.contains(binding.var()) ||
          passed_on.contains(binding.var())) {
        continue;
      }
      const ir::TensorType ty = call->outputs.front();
      const Expr shape = ir::ShapeExpr::Make(ir::ShapeOf(ty).value_or(ir::Shape()));
      binding = binding.with_value(Call::Make(ty, ir::Op::Get("relax.reshape"), {source, shape}));
    }
    return block.with_bindings(bindings);
  }

 private:
  bool IsReshape(const KernelCall& call) {
    if (call.args.empty() || call.inplace != std::vector{KernelCall::kNewTensor}) return false;
    const auto from = call.args.front().ty().As<ir::TensorType>();
    const ir::TensorType to = call.outputs.front();
    const auto old_shape = from ? ir::ShapeOf(*from) : std::nullopt;
    const auto new_shape = ir::ShapeOf(to);
    if (!from || !old_shape || !new_shape || !ir::StructuralEqual(from->dtype(), to.dtype()))
      return false;

    const auto [known, is_new] = is_copy_.try_emplace(call.kernel, false);
    if (is_new) {
      const auto kernel = module_.Get(call.kernel).As<PrimFunc>();
      known->second = kernel && IsPlainCopy(*kernel);
    }
    if (!known->second) return false;
    const Expr surplus = ir::Arithmetic::Sub(ElementCount(*old_shape), ElementCount(*new_shape));
    const auto constant = analyzer_.Simplify(surplus).As<ir::IntImm>();
    return constant && constant->value() == 0;
  }

  const Module& module_;
  const ir::Analyzer analyzer_ = ir::Analyzer::Make();
  NodeMap<bool> is_copy_;
};

const bool kRegistered = ir::RegisterPass("ReshapeToView", ReshapeToView);

}  // namespace

Module ReshapeToView(const Module& module) {
  Viewer viewer(module);
  return ir::RewriteFunctions(module, [&](const Function& function) {
    return ir::RewriteBlocks(function,
                             [&](const BindingBlock& block) { return viewer.Rewrite(block); });
  });
}

}  // namespace tvmx::transform
