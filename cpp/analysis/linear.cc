#include "cpp/analysis/linear.h"

#include <algorithm>

namespace tvmx::analysis {
namespace {

using ir::Arithmetic;
using ir::Expr;
using ir::IntImm;

auto HasAtom(const Expr& atom) {
  return [&atom](const Linear::Term& term) {
    return atom.Is<ir::Var>() ? term.atom == atom : ir::StructuralEqual(term.atom, atom);
  };
}

}  // namespace

int64_t Linear::FactorOf(const Expr& atom) const {
  const auto found = std::ranges::find_if(terms_, HasAtom(atom));
  return found == terms_.end() ? 0 : found->factor;
}

void Linear::Add(const Expr& expr, int64_t factor) {
  const auto op = expr.As<Arithmetic>();
  const bool is_product = op && op->IsA(Arithmetic::kProduct);
  if (const auto number = expr.As<IntImm>()) {
    constant_ += factor * number->value();
  } else if (const auto cast = expr.As<ir::Cast>();
             cast && cast->Has(ir::kInt64) && cast->value().Has(ir::kInt32)) {
    Add(cast->value(), factor);
  } else if (op && (op->IsA(Arithmetic::kSum) || op->IsA(Arithmetic::kDifference))) {
    Add(op->a(), factor);
    Add(op->b(), op->IsA(Arithmetic::kSum) ? factor : -factor);
  } else if (is_product && op->b().Is<IntImm>()) {
    Add(op->a(), factor * IntImm(op->b()).value());
  } else if (is_product && op->a().Is<IntImm>()) {
    Add(op->b(), factor * IntImm(op->a()).value());
  } else {
    AddAtom(expr, factor);
  }
}

void Linear::AddAtom(const Expr& atom, int64_t factor) {
  factor += FactorOf(atom);
  std::erase_if(terms_, HasAtom(atom));
  if (factor != 0) terms_.push_back({atom, factor});
}

}  // namespace tvmx::analysis
