#ifndef TVMX_CPP_TRANSFORM_MARK_REGIONS_H_
#define TVMX_CPP_TRANSFORM_MARK_REGIONS_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Moves the calls of composite functions into functions marked Codegen, the form that backends
// take. A composite named "ext.matmul" belongs to the backend "ext".
//
// With `merge`, neighbouring calls of one backend in a dataflow block share a function wherever
// that closes no cycle. It works in every function, in the arms of an `if` too.
ir::Module MarkRegions(const ir::Module& module, bool merge);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_MARK_REGIONS_H_
