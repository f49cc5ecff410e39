#ifndef TVMX_CPP_PARTITION_OUTLINE_H_
#define TVMX_CPP_PARTITION_OUTLINE_H_

#include <string>
#include <vector>

#include "cpp/ir/relax.h"

namespace tvmx::partition {

struct Outlined {
  // Shares no variable with the bindings that it was made from.
  ir::Function function;
  // What a call in their place passes.
  std::vector<ir::Expr> args;
};

struct OutlineOptions {
  ir::Value::Entries attrs;
  // Whether tensor constants become parameters.
  bool lift_constants;
  // Local functions cannot be in a dataflow block.
  bool is_dataflow;
};

// Makes a function of `bindings` that returns `outputs`, in a tuple if there are several. Its
// parameters are the values from outside in order of use, then one shape with the symbols that
// those do not define. Local functions among the bindings must capture nothing.
Outlined Outline(const std::vector<ir::Binding>& bindings, const std::vector<ir::Var>& outputs,
                 const OutlineOptions& options);

// "fused", and the name of each thing that the bindings call.
std::string NameFor(const std::vector<ir::Binding>& bindings);

}  // namespace tvmx::partition

#endif  // TVMX_CPP_PARTITION_OUTLINE_H_
