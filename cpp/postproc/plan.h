// Chooses which of a block's loops to run in parallel and which as vectors.
#ifndef TVMX_CPP_POSTPROC_PLAN_H_
#define TVMX_CPP_POSTPROC_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "cpp/ir/schedule.h"
#include "cpp/postproc/skips.h"

namespace tvmx::postproc {

// What the design space asks for. A step with no limit is not wanted.
struct Limits {
  std::optional<int64_t> jobs;   // outer loops are taken until they make more jobs than this
  std::optional<int64_t> lanes;  // inner loops are taken while they make at most this many lanes
};

struct Plan {
  size_t parallel = 0;  // how many outer loops
  size_t vector = 0;    // how many inner loops
  // Whether the whole nest is one run through memory, which may be cut anywhere into both kinds.
  bool is_flat = false;
};

// Takes the loops that TVM's own postproc does, less those that it is not safe to take.
Plan PlanLoops(const ir::Schedule& schedule, const ir::GlobalVar& function,
               const ir::BlockHandle& block, const std::vector<ir::LoopHandle>& loops,
               const Limits& limits, Skips& skips);

}  // namespace tvmx::postproc

#endif  // TVMX_CPP_POSTPROC_PLAN_H_
