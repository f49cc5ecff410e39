#ifndef TVMX_CPP_TRANSFORM_INLINE_COMPOSITES_H_
#define TVMX_CPP_TRANSFORM_INLINE_COMPOSITES_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Turns the composite functions that no backend has claimed back into ordinary code.
ir::Module InlineComposites(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_INLINE_COMPOSITES_H_
