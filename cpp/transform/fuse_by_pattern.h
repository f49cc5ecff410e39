#ifndef TVMX_CPP_TRANSFORM_FUSE_BY_PATTERN_H_
#define TVMX_CPP_TRANSFORM_FUSE_BY_PATTERN_H_

#include <string>
#include <vector>

#include "cpp/ir/module.h"
#include "cpp/ir/pattern.h"
#include "cpp/partition/report.h"

namespace tvmx::transform {

struct MatchOptions {
  // Whether constants stay inside the composite functions, in place of being passed to them.
  bool bind_constants = true;
  // The functions to look in. Empty means all.
  std::vector<std::string> entry_functions;
};

// Moves each safe match in a dataflow block into a composite function, as TVM's FuseOpsByPattern
// does, and adds to `report` what matched and what was declined.
ir::Module FuseByPattern(const ir::Module& module, const std::vector<ir::FusionPattern>& patterns,
                         const MatchOptions& options, partition::Report& report);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_FUSE_BY_PATTERN_H_
