#ifndef TVMX_CPP_TRANSFORM_SCOPE_STORAGE_H_
#define TVMX_CPP_TRANSFORM_SCOPE_STORAGE_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Gives each scope that uses planned storage, and cannot see it, an allocation of its own.
//
// TVM's StaticPlanBlockMemory reuses storage that one arm of an `if` allocated, in the other arm
// or after the `if`. The rest of its plan stands.
ir::Module ScopeStorage(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_SCOPE_STORAGE_H_
