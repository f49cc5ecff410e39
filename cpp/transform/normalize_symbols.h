#ifndef TVMX_CPP_TRANSFORM_NORMALIZE_SYMBOLS_H_
#define TVMX_CPP_TRANSFORM_NORMALIZE_SYMBOLS_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Gives each public function its own name as its symbol. Relax functions become public, and so do
// kernels that are called by name.
//
// TVM does both at the end of a build. Until then, two kernels with the symbol "main" make the
// module ill-formed, and dead code elimination drops a private function that the VM could call.
ir::Module NormalizeSymbols(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_NORMALIZE_SYMBOLS_H_
