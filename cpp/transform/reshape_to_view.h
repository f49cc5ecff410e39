#ifndef TVMX_CPP_TRANSFORM_RESHAPE_TO_VIEW_H_
#define TVMX_CPP_TRANSFORM_RESHAPE_TO_VIEW_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Replaces a kernel that only copies a tensor, in order, with a view of it.
//
// The kernel must do nothing else and have no schedule, the result must stay in its dataflow
// block, and no in-place call may write to the shared memory. TVM's RewriteDataflowReshape asks
// only whether some block of the kernel is such a copy.
ir::Module ReshapeToView(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_RESHAPE_TO_VIEW_H_
