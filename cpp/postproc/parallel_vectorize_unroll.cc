#include "cpp/postproc/parallel_vectorize_unroll.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "cpp/postproc/plan.h"

namespace tvmx::postproc {
namespace {

namespace annotation = ir::annotation;
using ir::BlockHandle;
using ir::LoopHandle;
using ir::Schedule;
using Loops = std::vector<LoopHandle>;

struct Request {
  Limits limits;
  std::optional<int64_t> unroll_explicit;
  std::optional<int64_t> unroll_implicit;
};

bool HasRequest(const ir::Block& root) {
  return std::ranges::any_of(
      std::vector{annotation::kParallel, annotation::kVectorize, annotation::kUnrollExplicit,
                  annotation::kUnrollImplicit},
      [&](const char* key) { return !root.annotations().Lookup(key).is_null(); });
}

Request TakeRequest(const Schedule& schedule, const BlockHandle& root) {
  const ir::Value annotations = schedule.Get(root).block().annotations();
  const auto take = [&](const char* key) -> std::optional<int64_t> {
    const ir::Value value = annotations.Lookup(key);
    if (value.is_null()) return std::nullopt;
    schedule.Unannotate(root, key);
    const int64_t number = value.Is<ir::IntImm>() ? ir::IntImm(value).value() : value.To<int64_t>();
    return number > 0 ? std::optional(number) : std::nullopt;
  };
  return {{take(annotation::kParallel), take(annotation::kVectorize)},
          take(annotation::kUnrollExplicit),
          take(annotation::kUnrollImplicit)};
}

bool TryFlat(const Schedule& schedule, const Loops& loops, int64_t lanes) {
  return schedule.Try([&](const Schedule& trial) {
    const auto [outer, inner] = trial.Split(trial.Fuse(loops), lanes);
    trial.Parallel(outer);
    trial.Vectorize(inner);
  });
}

// Fuses `count` loops, the outermost or the innermost, or as many of them as TVM accepts.
void ApplyStep(const Schedule& schedule, Step step, const Loops& loops, size_t count,
               Skips& skips) {
  auto taken = static_cast<std::ptrdiff_t>(count);
  const auto apply = [&](const Schedule& trial) {
    if (step == Step::kParallel) {
      trial.Parallel(trial.Fuse({loops.begin(), loops.begin() + taken}));
    } else {
      trial.Vectorize(trial.Fuse({loops.end() - taken, loops.end()}));
    }
  };
  if (taken == 0 || schedule.Try(apply)) return;
  skips.Add(step, Obstacle::kRefused);
  while (--taken > 0 && !schedule.Try(apply)) {
  }
}

// The pragma covers all that is under the outermost loop. Only reductions gain from it.
void Unroll(const Schedule& schedule, const BlockHandle& block, const Request& request) {
  const auto steps = request.unroll_explicit ? request.unroll_explicit : request.unroll_implicit;
  const auto is_spatial = [](const auto& axis) {
    return axis.iter_type() == ir::IterVar::kSpatial;
  };
  if (!steps || std::ranges::all_of(schedule.Get(block).block().iter_vars(), is_spatial)) return;
  const LoopHandle outermost = schedule.LoopsOf(block).front();
  schedule.Annotate(outermost, annotation::kUnrollSteps, *steps);
  schedule.Annotate(outermost, annotation::kUnrollIsExplicit, request.unroll_explicit ? 1 : 0);
}

void RewriteFunction(const Schedule& schedule, const ir::GlobalVar& name, Skips& skips) {
  const auto function = schedule.module().Get(name).As<ir::PrimFunc>();
  const auto body = function ? function->body().As<ir::BlockRealize>() : std::nullopt;
  if (!body || !HasRequest(body->block())) return;

  const BlockHandle root = schedule.BlockNamed(body->block().name_hint(), name);
  const Request request = TakeRequest(schedule, root);
  const auto lanes = request.limits.lanes;
  for (const BlockHandle& block : schedule.ChildrenOf(root)) {
    const Loops loops = schedule.LoopsOf(block);
    if (loops.empty()) continue;
    const Plan plan = PlanLoops(schedule, name, block, loops, request.limits, skips);
    if (!(plan.is_flat && lanes && TryFlat(schedule, loops, *lanes))) {
      ApplyStep(schedule, Step::kParallel, loops, plan.parallel, skips);
      ApplyStep(schedule, Step::kVectorize, loops, plan.vector, skips);
    }
    Unroll(schedule, block, request);
  }
}

const bool kRegistered = ir::RegisterGlobal(
    "tvmx.postproc.ParallelVectorizeUnroll",
    [](const std::vector<ir::Value>&) { return ParallelVectorizeUnroll(Skips::Shared()); });

}  // namespace

ir::Postproc ParallelVectorizeUnroll(const std::shared_ptr<Skips>& skips) {
  return ir::Postproc::Make([skips](const Schedule& schedule) {
    for (const ir::GlobalVar& name : schedule.module().global_vars()) {
      RewriteFunction(schedule, name, *skips);
    }
  });
}

}  // namespace tvmx::postproc
