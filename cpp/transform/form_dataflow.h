#ifndef TVMX_CPP_TRANSFORM_FORM_DATAFLOW_H_
#define TVMX_CPP_TRANSFORM_FORM_DATAFLOW_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Brings a function to the form that graph passes expect. No binding is a mere name for a
// variable, a constant or a tuple, none is dead, and each run of pure ones is a dataflow block.
//
// It leaves `match_cast` and symbols alone. TVM's CanonicalizeBindings replaces a symbol with the
// extent that it is matched against, which also removes the check that they are equal.
ir::Module FormDataflow(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_FORM_DATAFLOW_H_
