#ifndef TVMX_CPP_POSTPROC_DECOMPOSE_REDUCTIONS_H_
#define TVMX_CPP_POSTPROC_DECOMPOSE_REDUCTIONS_H_

#include <memory>

#include "cpp/ir/schedule.h"
#include "cpp/postproc/skips.h"

namespace tvmx::postproc {

// TVM's RewriteReductionBlock, which moves each reduction's start out of its loop. That drops the
// candidate if another block writes a reduction's output too. This keeps it, with the starts
// inside.
ir::Postproc DecomposeReductions(const std::shared_ptr<Skips>& skips);

}  // namespace tvmx::postproc

#endif  // TVMX_CPP_POSTPROC_DECOMPOSE_REDUCTIONS_H_
