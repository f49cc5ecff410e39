// Whether the iterations of a TIR loop may run in any order, or at once.
#ifndef TVMX_CPP_ANALYSIS_DEPENDENCE_H_
#define TVMX_CPP_ANALYSIS_DEPENDENCE_H_

#include <functional>
#include <span>

#include "cpp/ir/tir.h"

namespace tvmx::analysis {

// Whether the last loop of `nest` may carry a dependence. The others are the loops around it.
//
// False only if it is proved that no iteration touches an element that another writes, whatever
// the blocks declare their axes to be. `is_private` names the buffers of which each iteration gets
// a copy of its own.
bool MayCarryDependence(std::span<const ir::For> nest,
                        const std::function<bool(const ir::Var& buffer)>& is_private);

}  // namespace tvmx::analysis

#endif  // TVMX_CPP_ANALYSIS_DEPENDENCE_H_
