#ifndef TVMX_CPP_TRANSFORM_FUSE_TIR_H_
#define TVMX_CPP_TRANSFORM_FUSE_TIR_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Turns each call of a primitive function into a call of one kernel.
//
// The kernel is built at the call site: every tensor gets one buffer, shaped by its Relax type,
// and each kernel of the group is specialised to those buffers. So the kernels need not agree on
// index types or on symbols, and the result can be fused again.
//
// A group that cannot become one kernel is inlined, and its kernels run one by one. That is so
// if it holds anything but kernel calls, a scheduled kernel or one with no root block, or a shape
// that can only be checked at run time. Buffers that cannot agree are a ValueError.
ir::Module FuseTIR(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_FUSE_TIR_H_
