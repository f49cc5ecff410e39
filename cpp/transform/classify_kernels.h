#ifndef TVMX_CPP_TRANSFORM_CLASSIFY_KERNELS_H_
#define TVMX_CPP_TRANSFORM_CLASSIFY_KERNELS_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Finds the kernels that came with the module and must not be fused, and marks them opaque.
//
// A kernel has a schedule if a loop is not plainly serial, or if a block's axis was split across
// loops. It also gets `tirx.is_scheduled`, so that nothing schedules it again. When the target in
// scope is a GPU, only bound threads make a schedule: a kernel without them could not run.
//
// A kernel with a statement outside its blocks is opaque too. TVM looks at blocks alone, and
// would take it for elementwise.
ir::Module ClassifyKernels(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_CLASSIFY_KERNELS_H_
