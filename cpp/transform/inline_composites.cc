#include "cpp/transform/inline_composites.h"

#include "cpp/fusion/inline_calls.h"

namespace tvmx::transform {

using namespace ir;

namespace {
const bool kRegistered = RegisterPass("InlineComposites", InlineComposites);
}  // namespace

Module InlineComposites(const Module& module) {
  const Module result = module.Clone();
  const NodeMap<Function> composites = fusion::TakeFunctions(result, attr::kComposite);
  if (composites.empty()) return result;
  RewriteBlocks(result,
                [&](const BindingBlock& block) { return fusion::InlineCalls(block, composites); });
  return result;
}

}  // namespace tvmx::transform
