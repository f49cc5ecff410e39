// Views of TVM's schedules and of MetaSchedule's postprocessors.
#ifndef TVMX_CPP_IR_SCHEDULE_H_
#define TVMX_CPP_IR_SCHEDULE_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "cpp/ir/tir.h"

namespace tvmx::ir {

// Keys of annotations on blocks and loops.
namespace annotation {
inline constexpr const char* kParallel = "meta_schedule.parallel";
inline constexpr const char* kVectorize = "meta_schedule.vectorize";
inline constexpr const char* kUnrollExplicit = "meta_schedule.unroll_explicit";
inline constexpr const char* kUnrollImplicit = "meta_schedule.unroll_implicit";
inline constexpr const char* kUnrollSteps = "pragma_auto_unroll_max_step";
inline constexpr const char* kUnrollIsExplicit = "pragma_unroll_explicit";
}  // namespace annotation

// Handles that follow a statement through a schedule's changes. They hold in its copies too.
struct BlockHandle : Value {
  TVMX_VIEW(BlockHandle, Value, "s_tir.SBlockRV")
};

struct LoopHandle : Value {
  TVMX_VIEW(LoopHandle, Value, "s_tir.LoopRV")
};

struct Schedule : Value {
  TVMX_VIEW(Schedule, Value, "s_tir.Schedule")
  static inline const Global kAnnotate{"s_tir.schedule.ScheduleAnnotate"};
  static inline const Global kCopy{"s_tir.schedule.ScheduleCopy"};
  static inline const Global kFlags{"s_tir.schedule.ScheduleStateGetCachedFlags"};
  static inline const Global kFuse{"s_tir.schedule.ScheduleFuse"};
  static inline const Global kGet{"s_tir.schedule.ScheduleGet"};
  static inline const Global kGetBlock{"s_tir.schedule.ScheduleGetSBlock"};
  static inline const Global kGetChildren{"s_tir.schedule.ScheduleGetChildBlocks"};
  static inline const Global kGetLoops{"s_tir.schedule.ScheduleGetLoops"};
  static inline const Global kGetModule{"s_tir.schedule.ScheduleGetMod"};
  static inline const Global kGetRealize{"s_tir.schedule.GetSBlockRealize"};
  static inline const Global kGetReference{"s_tir.schedule.ScheduleStateGetSRef"};
  static inline const Global kGetState{"s_tir.schedule.ScheduleGetState"};
  static inline const Global kLoopType{"s_tir.schedule.GetLoopIterType"};
  static inline const Global kParallel{"s_tir.schedule.ScheduleParallel"};
  static inline const Global kSplit{"s_tir.schedule.ScheduleSplit"};
  static inline const Global kUnannotate{"s_tir.schedule.ScheduleUnannotate"};
  static inline const Global kVectorize{"s_tir.schedule.ScheduleVectorize"};

  Module module() const { return Module(kGetModule(*this)); }
  For Get(const LoopHandle& loop) const { return For(kGet(*this, loop)); }
  BlockRealize Get(const BlockHandle& block) const {
    return BlockRealize(kGetRealize(*this, block));
  }
  // Whether every block under the loop binds it to spatial axes only.
  bool IsSpatial(const LoopHandle& loop) const {
    return kLoopType(*this, loop).To<std::string>() == "S";
  }
  // Whether all that the block reads from other blocks is written in the same iteration of the
  // loops that it shares with them.
  bool ReadsAreCovered(const Block& block) const {
    const Value state = kGetState(*this);
    const Value reference = kGetReference(state, block);
    return !reference.is_null() &&
           kFlags(state, reference).To<std::vector<IntImm>>().at(1).value() != 0;
  }

  // The rest are recorded in the trace.
  BlockHandle BlockNamed(const std::string& name, const GlobalVar& function) const {
    return BlockHandle(kGetBlock(*this, name, function.name_hint()));
  }
  std::vector<BlockHandle> ChildrenOf(const BlockHandle& block) const {
    return kGetChildren(*this, block).To<std::vector<BlockHandle>>();
  }
  std::vector<LoopHandle> LoopsOf(const BlockHandle& block) const {
    return kGetLoops(*this, block).To<std::vector<LoopHandle>>();
  }
  LoopHandle Fuse(const std::vector<LoopHandle>& loops) const {
    return LoopHandle(kFuse(*this, loops, /*preserve_unit_iters=*/true));
  }
  // Returns the outer loop and the inner one.
  std::pair<LoopHandle, LoopHandle> Split(const LoopHandle& loop, int64_t inner_extent) const {
    const std::vector<Value> factors{nullptr, IntImm::Make(inner_extent, kInt32)};
    const auto parts = kSplit(*this, loop, factors, /*preserve_unit_iters=*/true,
                              /*disable_predication=*/false)
                           .To<std::vector<LoopHandle>>();
    return {parts.at(0), parts.at(1)};
  }
  void Parallel(const LoopHandle& loop) const { kParallel(*this, loop); }
  void Vectorize(const LoopHandle& loop) const { kVectorize(*this, loop); }
  void Annotate(const LoopHandle& loop, const char* key, int64_t value) const {
    kAnnotate(*this, loop, key, value);
  }
  void Unannotate(const BlockHandle& block, const char* key) const {
    kUnannotate(*this, block, key);
  }

  // Applies `steps` if TVM accepts all of them, and else leaves the IR and the trace as they are.
  bool Try(const std::function<void(const Schedule&)>& steps) const {
    if (Throws("ScheduleError", [&] { steps(Schedule(kCopy(*this))); })) return false;
    // TVM changes a loop in place if it has one owner, though that be a list of statements which
    // the schedule's input shares. While the module has a second owner, it copies instead.
    const Module held = module();
    steps(*this);
    return true;
  }
};

struct Postproc : Value {
  TVMX_VIEW(Postproc, Value, "s_tir.meta_schedule.Postproc")
  static inline const Global kMake{"s_tir.meta_schedule.PostprocPyPostproc"};
  static inline const Global kApply{"s_tir.meta_schedule.PostprocApply"};
  static inline const Global kReductions{"s_tir.meta_schedule.PostprocRewriteReductionBlock"};

  static Postproc RewriteReductionBlock() { return Postproc(kReductions()); }
  // Returns whether the candidate is kept.
  bool Apply(const Schedule& schedule) const { return kApply(*this, schedule).To<bool>(); }

  // A postproc that keeps every candidate. Clones share `rewrite`, and threads call it at once.
  static Postproc Make(const std::function<void(const Schedule&)>& rewrite) {
    using Args = const std::vector<Value>&;
    const auto apply = [rewrite](Args args) {
      rewrite(Schedule(args.at(0)));
      return Value(true);
    };
    return Postproc(kMake(/*initialize=*/Function([](Args) { return Value(); }), Function(apply),
                          /*clone=*/Function([rewrite](Args) { return Make(rewrite); })));
  }
};

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_SCHEDULE_H_
