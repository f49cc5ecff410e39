#ifndef TVMX_CPP_FUSION_WIDEN_INDICES_H_
#define TVMX_CPP_FUSION_WIDEN_INDICES_H_

#include "cpp/ir/tir.h"

namespace tvmx::fusion {

// Makes a kernel's shapes, loops and indices int64, as Relax's are. The values that it computes
// keep their types, so `B[i] = i * 2` still multiplies in int32. The kernel must bind no threads.
ir::PrimFunc WidenIndices(const ir::PrimFunc& kernel);

}  // namespace tvmx::fusion

#endif  // TVMX_CPP_FUSION_WIDEN_INDICES_H_
