#include "cpp/postproc/decompose_reductions.h"

namespace tvmx::postproc {

ir::Postproc DecomposeReductions(const std::shared_ptr<Skips>& skips) {
  const ir::Postproc stock = ir::Postproc::RewriteReductionBlock();
  return ir::Postproc::Make([skips, stock](const ir::Schedule& schedule) {
    if (!schedule.Try([&](const ir::Schedule& trial) { stock.Apply(trial); })) {
      skips->Add(Step::kDecompose, Obstacle::kRefused);
    }
  });
}

}  // namespace tvmx::postproc
