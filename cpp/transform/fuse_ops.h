#ifndef TVMX_CPP_TRANSFORM_FUSE_OPS_H_
#define TVMX_CPP_TRANSFORM_FUSE_OPS_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Runs TVM's FuseOps on regions that it gets right. It reorders the bindings of a region, so a
// region ends:
//  - at a `match_cast`, whose symbols and checks it does not see as dependencies;
//  - around an in-place call whose operand has another reader;
//  - after some hundred bindings, since its time is quadratic and its recursion unbounded.
// A group ends after a few dozen ops, so that its kernel compiles quickly.
// Tuples and their items stay out of groups, where it mishandles them.
// The arms of an `if`, which it cannot enter, are fused too.
ir::Module FuseOps(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_FUSE_OPS_H_
