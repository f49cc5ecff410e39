// Integer expressions as sums of multiples.
#ifndef TVMX_CPP_ANALYSIS_LINEAR_H_
#define TVMX_CPP_ANALYSIS_LINEAR_H_

#include <cstdint>
#include <vector>

#include "cpp/ir/expr.h"

namespace tvmx::analysis {

// `constant` plus each `factor * atom`. An atom is a variable, or any part that is not linear.
class Linear {
 public:
  struct Term {
    ir::Expr atom;
    int64_t factor;
  };

  explicit Linear(const ir::Expr& expr) { Add(expr, 1); }

  int64_t constant() const { return constant_; }
  // No two have equal atoms, and no factor is zero.
  const std::vector<Term>& terms() const { return terms_; }
  int64_t FactorOf(const ir::Expr& atom) const;

 private:
  void Add(const ir::Expr& expr, int64_t factor);
  void AddAtom(const ir::Expr& atom, int64_t factor);

  int64_t constant_ = 0;
  std::vector<Term> terms_;
};

}  // namespace tvmx::analysis

#endif  // TVMX_CPP_ANALYSIS_LINEAR_H_
