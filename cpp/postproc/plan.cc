#include "cpp/postproc/plan.h"

#include <algorithm>
#include <span>
#include <vector>

#include "cpp/analysis/dependence.h"
#include "cpp/analysis/linear.h"
#include "cpp/ir/traverse.h"

namespace tvmx::postproc {
namespace {

using analysis::Linear;
using ir::Block;
using ir::Expr;
using ir::For;
using ir::IntegerIn;
using ir::TensorRegion;
using ir::Var;

// How many elements apart two iterations of each loop touch `access`. Zero if that is not linear.
std::optional<std::vector<int64_t>> Strides(const TensorRegion& access,
                                            const ir::NodeMap<Expr>& axes,
                                            const std::vector<For>& nest) {
  static thread_local const ir::Analyzer kAnalyzer = ir::Analyzer::Make();
  const auto shape = ir::BufferType(access.source().ty()).shape();
  const auto region = access.region();
  std::vector<int64_t> strides(nest.size());
  int64_t pitch = 1;
  for (size_t axis = region.size(); axis-- > 0;) {
    const Linear index(kAnalyzer.Simplify(Expr(ir::Substitute(region[axis].min(), axes))));
    for (size_t i = 0; i < nest.size(); ++i) {
      if (strides[i] == 0) strides[i] = pitch * index.FactorOf(nest[i].loop_var());
    }
    const auto size = IntegerIn(shape[axis]);
    if (!size) return std::nullopt;
    pitch *= *size;
  }
  return strides;
}

// How many inner loops step evenly through memory. The innermost does so at any stride.
size_t EvenLoops(const std::vector<int64_t>& strides, const std::vector<For>& nest) {
  std::optional<int64_t> next = 1;
  for (size_t i = nest.size(); i-- > 0;) {
    if (strides[i] <= 0) continue;
    if (i + 1 < nest.size() && strides[i] != next) return nest.size() - i - 1;
    const auto extent = IntegerIn(nest[i].extent());
    next = extent ? std::optional(strides[i] * *extent) : std::nullopt;
  }
  return nest.size();
}

size_t EvenLoops(const ir::BlockRealize& realize, const std::vector<For>& nest) {
  const Block block = realize.block();
  const auto values = realize.iter_values();
  ir::NodeMap<Expr> axes;
  for (const ir::IterVar& axis : block.iter_vars()) axes.emplace(axis.var(), values[axes.size()]);
  size_t count = nest.size();
  for (const auto& accesses : {block.reads(), block.writes()}) {
    for (const TensorRegion& access : accesses) {
      const auto strides = Strides(access, axes, nest);
      count = std::min(count, strides ? EvenLoops(*strides, nest) : 0);
    }
  }
  return count;
}

bool HasOneChild(const For& loop) { return !loop.body().Is<ir::SeqStmt>(); }

// TVM cannot lower a parallel loop in another, nor a vector loop around any of these.
bool CanHold(Step step, const ir::Stmt& body) {
  const auto is_nestable = [step](const For& inner) {
    return inner.kind() != For::kParallel &&
           (step == Step::kParallel || inner.kind() != For::kVectorized);
  };
  return std::ranges::all_of(ir::Collect<For>(body), is_nestable) &&
         (step == Step::kParallel || ir::Collect<ir::While>(body).empty());
}

class Planner {
 public:
  Planner(const ir::Schedule& schedule, const ir::GlobalVar& function,
          const std::vector<ir::LoopHandle>& handles, Skips& skips)
      : schedule_(schedule),
        function_(schedule.module().Get(function)),
        handles_(handles),
        skips_(skips) {
    for (const ir::LoopHandle& handle : handles) nest_.push_back(schedule.Get(handle));
  }

  Plan Run(const ir::BlockRealize& block, const Limits& limits) const {
    const size_t depth = nest_.size();
    const size_t even = limits.lanes ? EvenLoops(block, nest_) : 0;
    Plan plan;
    int64_t jobs = 1;
    while (limits.jobs && plan.parallel < depth && Takes(Step::kParallel, plan.parallel)) {
      const size_t taken = plan.parallel++;
      jobs *= ExtentOf(taken);
      if (jobs > *limits.jobs || !HasOneChild(nest_[taken])) break;
    }
    int64_t lanes = 1;
    bool is_full = false;  // the next loop would make too many lanes
    for (; limits.lanes && plan.vector < even; ++plan.vector) {
      const size_t i = depth - 1 - plan.vector;
      if (!HasOneChild(nest_[i]) || !IsMeant(i)) break;
      is_full = lanes * IntegerIn(nest_[i].extent()).value_or(1) > *limits.lanes;
      if (is_full || !Takes(Step::kVectorize, i)) break;
      lanes *= ExtentOf(i);
    }
    if (jobs == 1) plan.parallel = 0;
    if (lanes == 1 && !is_full) plan.vector = 0;
    plan.is_flat = jobs > 1 && (lanes > 1 || is_full) && even == depth && AllAreFree();
    plan.parallel = std::min(plan.parallel, depth - plan.vector);
    return plan;
  }

 private:
  int64_t ExtentOf(size_t i) const { return ir::IntImm(nest_[i].extent()).value(); }

  // A reduction loop is never meant, nor is one that has been given a role already.
  bool IsMeant(size_t i) const {
    return nest_[i].kind() == For::kSerial &&
           nest_[i].annotations().To<ir::Value::Entries>().empty() &&
           schedule_.IsSpatial(handles_[i]);
  }

  bool Takes(Step step, size_t i) const {
    if (!IsMeant(i)) return false;
    const auto obstacle = ObstacleTo(step, i);
    if (obstacle) skips_.Add(step, *obstacle);
    return !obstacle;
  }

  bool AllAreFree() const {
    for (size_t i = 0; i < nest_.size(); ++i) {
      if (!HasOneChild(nest_[i]) || !IsMeant(i) || ObstacleTo(Step::kVectorize, i)) return false;
    }
    return true;
  }

  std::optional<Obstacle> ObstacleTo(Step step, size_t i) const {
    const For& loop = nest_[i];
    if (!loop.extent().Is<ir::IntImm>()) return Obstacle::kExtent;
    if (!CanHold(step, loop.body())) return Obstacle::kBody;
    const auto is_private = [&](const Var& buffer) { return IsPrivate(buffer, loop); };
    if (analysis::MayCarryDependence(std::span(nest_).first(i + 1), is_private)) {
      return Obstacle::kDependence;
    }
    return std::nullopt;
  }

  // Lowering moves a block's scratch buffer into the loop that holds all its uses. That is sound
  // if no iteration reads what an earlier one left there.
  bool IsPrivate(const Var& buffer, const For& loop) const {
    const auto allocates = [&](const Block& block) {
      return std::ranges::count(block.alloc_buffers(), buffer) > 0;
    };
    const auto reads_leftovers = [&](const Block& block) {
      return std::ranges::count(block.reads(), buffer, &TensorRegion::source) > 0 &&
             !schedule_.ReadsAreCovered(block);
    };
    const ir::Value home = function_.BufferHomes().Lookup(buffer);
    return std::ranges::any_of(ir::Collect<Block>(function_.body()), allocates) &&
           std::ranges::count(ir::Collect<ir::Stmt>(loop), home) > 0 &&
           std::ranges::none_of(ir::Collect<Block>(loop), reads_leftovers);
  }

  const ir::Schedule& schedule_;
  ir::PrimFunc function_;
  const std::vector<ir::LoopHandle>& handles_;
  Skips& skips_;
  std::vector<For> nest_;
};

}  // namespace

Plan PlanLoops(const ir::Schedule& schedule, const ir::GlobalVar& function,
               const ir::BlockHandle& block, const std::vector<ir::LoopHandle>& loops,
               const Limits& limits, Skips& skips) {
  return Planner(schedule, function, loops, skips).Run(schedule.Get(block), limits);
}

}  // namespace tvmx::postproc
