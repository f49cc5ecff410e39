#include "cpp/transform/classify_kernels.h"

#include <algorithm>

#include "cpp/ir/tir.h"
#include "cpp/ir/traverse.h"

namespace tvmx::transform {
namespace {

using ir::BlockRealize;
using ir::Expr;
using ir::For;
using ir::GlobalVar;
using ir::Module;
using ir::NodeSet;
using ir::PrimFunc;
using ir::Stmt;
using ir::Var;

bool BindsThreads(const PrimFunc& kernel) {
  return std::ranges::any_of(ir::Collect<ir::IterVar>(kernel.body()),
                             [](const ir::IterVar& axis) { return !axis.thread_tag().empty(); });
}

bool HasLoopSchedule(const PrimFunc& kernel) {
  NodeSet loop_vars;
  for (const For& loop : ir::Collect<For>(kernel.body())) {
    if (loop.kind() != For::kSerial || !loop.annotations().To<ir::Value::Entries>().empty())
      return true;
    loop_vars.insert(loop.loop_var());
  }
  const auto is_split = [&](const Expr& axis) {
    const auto is_loop_var = [&](const Var& var) { return loop_vars.contains(var); };
    return std::ranges::count_if(ir::Collect<Var>(axis), is_loop_var) > 1;
  };
  return std::ranges::any_of(ir::Collect<BlockRealize>(kernel.body()), [&](const auto& realize) {
    return std::ranges::any_of(realize.iter_values(), is_split);
  });
}

bool HasOnlyBlocks(const Stmt& stmt) {
  if (const auto loop = stmt.As<For>()) return HasOnlyBlocks(loop->body());
  if (const auto seq = stmt.As<ir::SeqStmt>())
    return std::ranges::all_of(seq->seq(), HasOnlyBlocks);
  return stmt.Is<BlockRealize>();
}

bool IsMadeOfBlocks(const PrimFunc& kernel) {
  const auto root = kernel.body().As<BlockRealize>();
  return root && HasOnlyBlocks(root->block().body());
}

bool TargetIsGpu() {
  const auto target = ir::Target::Current();
  return target && std::ranges::count(target->keys(), "gpu") > 0;
}

const bool kRegistered = ir::RegisterPass("ClassifyKernels", ClassifyKernels);

}  // namespace

Module ClassifyKernels(const Module& module) {
  Module result = module.Clone();
  const bool is_gpu = TargetIsGpu();
  for (const GlobalVar& name : module.global_vars()) {
    const auto kernel = module.Get(name).As<PrimFunc>();
    if (!kernel) continue;
    const bool is_scheduled = kernel->HasAttr(ir::attr::kIsScheduled) || BindsThreads(*kernel) ||
                              (!is_gpu && HasLoopSchedule(*kernel));
    if (!is_scheduled && IsMadeOfBlocks(*kernel)) continue;
    const ir::BaseFunc opaque = kernel->WithAttr(ir::attr::kOpPattern, ir::op_pattern::kOpaque);
    result.Update(name, is_scheduled ? opaque.WithAttr(ir::attr::kIsScheduled, true) : opaque);
  }
  return result;
}

}  // namespace tvmx::transform
