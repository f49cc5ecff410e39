#ifndef TVMX_CPP_FUSION_FLATTEN_BRANCHES_H_
#define TVMX_CPP_FUSION_FLATTEN_BRANCHES_H_

#include "cpp/ir/relax.h"

namespace tvmx::fusion {

// Writes the arms of each `if` out in line, for a pass that sees only a function's own blocks.
// Impure marker calls, which such a pass does not move, stand for `if`, `else` and the end. The
// result has no meaning of its own.
ir::Function FlattenBranches(const ir::Function& function);

// Builds each `if` again from its markers.
ir::Function RestoreBranches(const ir::Function& function);

}  // namespace tvmx::fusion

#endif  // TVMX_CPP_FUSION_FLATTEN_BRANCHES_H_
