#ifndef TVMX_CPP_FUSION_KERNEL_BUILDER_H_
#define TVMX_CPP_FUSION_KERNEL_BUILDER_H_

#include <optional>
#include <string>
#include <vector>

#include "cpp/ir/relax.h"
#include "cpp/ir/tir.h"

namespace tvmx::fusion {

// One kernel call. `operands` has a Relax tensor or a scalar for each of the kernel's parameters,
// its outputs included.
struct Step {
  std::string name;
  ir::PrimFunc kernel;
  std::vector<ir::Expr> operands;
};

struct FusedKernel {
  // Takes the inputs, then the scalars, then the outputs.
  ir::PrimFunc kernel;
  // The symbols that the kernel needs and that no buffer's shape gives away.
  std::vector<ir::Var> scalars;
};

// Whether the kernel is a plain root block that nobody has scheduled. Only those can be steps.
bool IsFusable(const ir::PrimFunc& kernel);

// Builds one kernel that runs `steps` in order. A tensor that is neither in `inputs` nor in
// `outputs` becomes an internal buffer. The steps' kernels must have int64 indices.
//
// Returns nothing if a buffer may fit its tensor but only the run can tell, since fusing would
// drop that check. Throws a ValueError if it cannot fit.
std::optional<FusedKernel> BuildKernel(const std::vector<Step>& steps,
                                       const std::vector<ir::Expr>& inputs,
                                       const std::vector<ir::Expr>& outputs);

}  // namespace tvmx::fusion

#endif  // TVMX_CPP_FUSION_KERNEL_BUILDER_H_
