#ifndef TVMX_CPP_POSTPROC_PARALLEL_VECTORIZE_UNROLL_H_
#define TVMX_CPP_POSTPROC_PARALLEL_VECTORIZE_UNROLL_H_

#include <memory>

#include "cpp/ir/schedule.h"
#include "cpp/postproc/skips.h"

namespace tvmx::postproc {

// Carries out the requests that the rule ParallelizeVectorizeUnroll leaves on a root block.
//
// Where a step is illegal for one block, TVM's RewriteParallelVectorizeUnroll drops the candidate.
// This leaves out that step, counts it in `skips`, and keeps the rest.
ir::Postproc ParallelVectorizeUnroll(const std::shared_ptr<Skips>& skips);

}  // namespace tvmx::postproc

#endif  // TVMX_CPP_POSTPROC_PARALLEL_VECTORIZE_UNROLL_H_
