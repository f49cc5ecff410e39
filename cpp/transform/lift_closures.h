#ifndef TVMX_CPP_TRANSFORM_LIFT_CLOSURES_H_
#define TVMX_CPP_TRANSFORM_LIFT_CLOSURES_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Moves each local function to the module, with what it captures as further parameters.
//
// Its variable keeps its type and becomes a closure, so no use of it has to change: it can be
// called, passed, returned and captured in turn. TVM's LambdaLift loses that type, and does not
// capture symbols.
ir::Module LiftClosures(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_LIFT_CLOSURES_H_
