#ifndef TVMX_CPP_TRANSFORM_BOUND_FUSION_H_
#define TVMX_CPP_TRANSFORM_BOUND_FUSION_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Divides dataflow blocks into the regions that TVM's FuseOps can safely work on. It reorders
// bindings within a block, so a region ends:
//  - at a `match_cast`, whose symbols and checks it does not see as dependencies;
//  - around an in-place call whose operand has another reader;
//  - after some hundred bindings, since its time is quadratic and its recursion unbounded.
// Tuples and their items stay out of groups, where it mishandles them.
//
// FuseOps must come next: any other pass of TVM's joins the blocks again.
ir::Module BoundFusion(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_BOUND_FUSION_H_
