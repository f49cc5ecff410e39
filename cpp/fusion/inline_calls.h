#ifndef TVMX_CPP_FUSION_INLINE_CALLS_H_
#define TVMX_CPP_FUSION_INLINE_CALLS_H_

#include "cpp/ir/relax.h"

namespace tvmx::fusion {

// Takes the functions marked with the attribute `mark` out of `module`, for the caller to fuse or
// inline their calls. One that is public or is used as a value also stays, as an ordinary function.
// One with branches or local functions only stays. A backend's functions are left as they are.
ir::NodeMap<ir::Function> TakeFunctions(const ir::Module& module, const char* mark);

// Replaces each call of one of `callees` with the callee's bindings. TVM's own inliner leaves the
// callee's symbols undefined, and drops the caller's unused bindings.
ir::BindingBlock InlineCalls(const ir::BindingBlock& block,
                             const ir::NodeMap<ir::Function>& callees);

}  // namespace tvmx::fusion

#endif  // TVMX_CPP_FUSION_INLINE_CALLS_H_
