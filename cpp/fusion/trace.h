#ifndef TVMX_CPP_FUSION_TRACE_H_
#define TVMX_CPP_FUSION_TRACE_H_

#include <optional>
#include <vector>

#include "cpp/ir/relax.h"

namespace tvmx::fusion {

// What one call of a primitive function does, in terms of the caller's values and symbols.
struct Trace {
  // A call of a kernel, with a tensor for each of its outputs.
  struct Launch {
    ir::GlobalVar kernel;
    std::vector<ir::Expr> operands;
  };

  // Bindings that take fields out of the caller's tuples.
  std::vector<ir::Binding> unpacking;
  std::vector<Launch> launches;
  // The caller's tensors that the kernels take, and the constants.
  std::vector<ir::Expr> inputs;
  // The new tensors that `result` holds, then the inputs that were overwritten.
  std::vector<ir::Expr> outputs;
  // What the call returns: a value, or nested tuples of them.
  ir::Expr result;
};

// Follows `call`, which stands in `block`. Returns nothing if the callee does more than call
// kernels and other primitive functions and handle tuples. `primitives` must be straight-line.
std::optional<Trace> TraceCall(const ir::Call& call, const ir::BindingBlock& block,
                               const ir::NodeMap<ir::Function>& primitives);

}  // namespace tvmx::fusion

#endif  // TVMX_CPP_FUSION_TRACE_H_
