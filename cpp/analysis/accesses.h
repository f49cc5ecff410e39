// What one iteration of a TIR loop reads and writes.
#ifndef TVMX_CPP_ANALYSIS_ACCESSES_H_
#define TVMX_CPP_ANALYSIS_ACCESSES_H_

#include <vector>

#include "cpp/ir/tir.h"

namespace tvmx::analysis {

// Block axes and bound names are replaced by their values.
struct Access {
  std::vector<ir::Expr> indices;
  std::vector<ir::Expr> conditions;  // the predicates of the blocks around it
};

struct Iteration {
  // All accesses, reads too, to each buffer that the iteration writes but does not allocate.
  ir::NodeMap<std::vector<Access>> written;
  // The variables that take several values in it.
  ir::NodeMap<ir::Range> ranges;
  // Whether it may end the loop, or has an effect that no block declares.
  bool is_opaque = false;
};

// Goes by the loads and stores. Only a block that hides some, behind a pointer or a view, is taken
// at its word.
Iteration DescribeIteration(const ir::For& loop);

}  // namespace tvmx::analysis

#endif  // TVMX_CPP_ANALYSIS_ACCESSES_H_
