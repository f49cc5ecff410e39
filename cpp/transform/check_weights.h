#ifndef TVMX_CPP_TRANSFORM_CHECK_WEIGHTS_H_
#define TVMX_CPP_TRANSFORM_CHECK_WEIGHTS_H_

#include "cpp/ir/module.h"

namespace tvmx::transform {

// Makes a function check its weights on entry, as it does its inputs, if one has no known shape.
//
// The parameters past `num_input` are weights. TVM's VMShapeLower skips their checks, and to
// decide that it reads their shapes, so it crashes on one that has none.
ir::Module CheckWeights(const ir::Module& module);

}  // namespace tvmx::transform

#endif  // TVMX_CPP_TRANSFORM_CHECK_WEIGHTS_H_
