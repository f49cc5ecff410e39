#ifndef TVMX_CPP_TRANSFORM_KEEP_SIDE_EFFECTS_H_
#define TVMX_CPP_TRANSFORM_KEEP_SIDE_EFFECTS_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Keeps the calls that are declared pure but that programs run for their effects.
//
// TVM's default build optimises nothing, so each of them runs, in order, even if its result is
// unused. Here `call_pure_packed` and `call_inplace_packed` become impure calls, which no pass
// moves or drops. An unused `call_tir_inplace`, `call_dps_packed` or function call gets an impure
// use instead, so a used one can still be fused.
ir::Module KeepSideEffects(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_KEEP_SIDE_EFFECTS_H_
