#ifndef TVMX_CPP_TRANSFORM_PREPARE_SHAPE_CHECKS_H_
#define TVMX_CPP_TRANSFORM_PREPARE_SHAPE_CHECKS_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Removes the two forms that TVM's VMShapeLower fails on.
//
// It skips the checks of the parameters past `num_input`, and crashes on one with no shape. Such
// a function loses the attribute, so all its parameters are checked.
//
// It does not compute a shape that is written inside a `match_cast`, and the VM cannot free a
// constant that is cast. Such a value goes to a register first, by an impure call, so this pass
// comes after RemovePurityChecking.
ir::Module PrepareShapeChecks(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_PREPARE_SHAPE_CHECKS_H_
