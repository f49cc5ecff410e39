#include "cpp/transform/fuse_ops.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "cpp/analysis/scopes.h"
#include "cpp/fusion/flatten_branches.h"
#include "cpp/ir/relax.h"

namespace tvmx::transform {
namespace {

using ir::Binding;
using ir::BindingBlock;
using ir::DataflowBlock;
using ir::Function;
using ir::KernelCall;
using ir::MatchCast;
using ir::Module;
using ir::NodeMap;
using ir::NodeSet;
using ir::SeqExpr;
using ir::TupleGetItem;
using ir::Value;
using ir::Var;

// From the first length on, a region ends where that costs no fusion. At the second, anywhere.
constexpr int kLongRegion = 512;
constexpr int kLongestRegion = 1024;
// The time to compile a kernel grows much faster than its number of ops.
constexpr size_t kLargestGroup = 32;

class Regions {
 public:
  Regions(const Module& module, const Function& function) : module_(module) {
    const std::vector<Binding> bindings = analysis::AllBindings(function);
    for (const Binding& binding : bindings) {
      const bool starts_group = StartsGroup(KernelCall::Match(binding.value()));
      for (const Var& use : analysis::UsesOf(binding)) {
        ++readers_[use];
        if (starts_group) ends_group_.insert(use);
      }
      if (binding.value().Is<TupleGetItem>() || !binding.var().ty().Is<ir::TensorType>()) {
        unfused_.insert(binding.var());
      }
    }
    for (const Binding& binding : bindings) LimitGroup(binding);
  }

  const NodeSet& unfused() const { return unfused_; }

  SeqExpr Divide(const SeqExpr& scope) const {
    analysis::BlockList blocks;
    int length = 0;
    const auto cut = [&] {
      blocks.Cut();
      length = 0;
    };
    for (const BindingBlock& block : scope.blocks()) {
      for (const Binding& binding : block.bindings()) {
        const auto call = KernelCall::Match(binding.value());
        const bool is_barrier = binding.Is<MatchCast>() || (call && OverwritesShared(*call));
        const bool is_full =
            length >= kLongestRegion || (length >= kLongRegion && StartsGroup(call));
        if (is_barrier || is_full) cut();
        blocks.Add(binding, block.Is<DataflowBlock>());
        ++length;
        if (is_barrier) cut();
      }
    }
    return scope.with_blocks(blocks.Finish());
  }

 private:
  // Ends a group at the binding where it could become too large.
  void LimitGroup(const Binding& binding) {
    if (ends_group_.contains(binding.var())) return;
    NodeSet group = {binding.var()};
    for (const Var& use : analysis::UsesOf(binding)) {
      const auto found = upstream_.find(use);
      if (found != upstream_.end()) group.insert(found->second.begin(), found->second.end());
    }
    if (group.size() >= kLargestGroup) {
      unfused_.insert(binding.var());
    } else {
      upstream_.emplace(binding.var(), std::move(group));
    }
  }

  bool OverwritesShared(const KernelCall& call) const {
    return std::ranges::any_of(call.inplace, [&](int64_t arg) {
      if (arg == KernelCall::kNewTensor) return false;
      const auto found = readers_.find(call.args.at(arg));
      return found != readers_.end() && found->second > 1;
    });
  }

  bool StartsGroup(const std::optional<KernelCall>& call) const {
    if (!call) return true;
    const Value pattern = module_.Get(call->kernel).Attr(ir::attr::kOpPattern);
    if (pattern.is_null()) return true;
    const auto boxed = pattern.As<ir::IntImm>();
    return (boxed ? boxed->value() : pattern.To<int64_t>()) > ir::op_pattern::kInjective;
  }

  const Module& module_;
  NodeMap<int> readers_;
  NodeSet unfused_;
  NodeSet ends_group_;
  // For each variable, those that could be fused into the kernel that computes it.
  NodeMap<NodeSet> upstream_;
};

const bool kRegistered = ir::RegisterPass("FuseOps", FuseOps);

}  // namespace

Module FuseOps(const Module& module) {
  const Module divided = ir::RewriteFunctions(module, [&](const Function& original) {
    const Function function = fusion::FlattenBranches(original);
    const Regions regions(module, function);
    // TVM's pass never fuses a variable that leaves its block into a reader.
    return analysis::AssignVarKinds(function.with_body(regions.Divide(function.body())),
                                    regions.unfused());
  });
  return ir::RewriteFunctions(ir::Pass::FuseOps()(divided), fusion::RestoreBranches);
}

}  // namespace tvmx::transform
