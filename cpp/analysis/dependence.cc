#include "cpp/analysis/dependence.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "cpp/analysis/accesses.h"
#include "cpp/analysis/linear.h"
#include "cpp/ir/traverse.h"

namespace tvmx::analysis {
namespace {

using ir::Expr;
using ir::For;
using ir::IntegerIn;
using ir::Var;

// An index as `step * i + fixed + offset + a multiple of period`, where `i` is the loop's variable,
// `fixed` is the same in all iterations, and `offset` lies from `least` to `most`.
struct Footprint {
  int64_t step = 0;
  std::vector<Linear::Term> fixed;
  int64_t least = 0;
  int64_t most = 0;
  int64_t period = 0;
};

class Prover {
 public:
  Prover(std::span<const For> nest, int64_t extent, const Iteration& iteration)
      : var_(nest.back().loop_var()), extent_(extent), inner_(iteration.ranges), all_(inner_) {
    for (const For& loop : nest) {
      all_.emplace(loop.loop_var(), ir::Range::Make(loop.min(), loop.extent()));
    }
  }

  // Whether the accesses of two iterations never meet.
  bool AreDisjoint(const std::vector<Access>& accesses) const {
    for (size_t axis = 0; axis < accesses.front().indices.size(); ++axis) {
      if (AxisSeparates(accesses, axis)) return true;
    }
    const auto is_first = [&](const Access& access) {
      return ir::StructuralEqual(access.indices, accesses.front().indices) &&
             ir::StructuralEqual(access.conditions, accesses.front().conditions);
    };
    return std::ranges::all_of(accesses, is_first) && IsOneToOne(accesses.front());
  }

 private:
  // The test for tiles: along one axis, each iteration keeps to a slice of its own.
  bool AxisSeparates(const std::vector<Access>& accesses, size_t axis) const {
    std::optional<Footprint> all;
    for (const Access& access : accesses) {
      const Linear index(access.indices.at(axis));
      const auto one = FootprintOf(index);
      if (!one) return false;
      if (!all) all = one;
      const auto is_shared = [&](const auto& term) {
        return index.FactorOf(term.atom) == term.factor;
      };
      if (one->step != all->step || one->fixed.size() != all->fixed.size() ||
          !std::ranges::all_of(all->fixed, is_shared)) {
        return false;
      }
      all->least = std::min(all->least, one->least);
      all->most = std::max(all->most, one->most);
      all->period = std::gcd(all->period, one->period);
    }
    if (!all) return false;
    const int64_t width = all->most - all->least;
    const int64_t step = std::abs(all->step);
    return width < step && (all->period == 0 || (step * (extent_ - 1)) + width < all->period);
  }

  std::optional<Footprint> FootprintOf(const Linear& index) const {
    Footprint result{index.FactorOf(var_), {}, index.constant(), index.constant()};
    for (const auto& term : index.terms()) {
      if (term.atom == var_) continue;
      if (IsFixed(term.atom)) {
        result.fixed.push_back(term);
        continue;
      }
      const auto [first, count] = RangeOf(term.atom);
      if (count != 1 && std::abs(term.factor) >= std::abs(result.step) * extent_) {
        result.period = std::gcd(result.period, term.factor);
        continue;
      }
      if (!first || !count) return std::nullopt;
      const int64_t start = term.factor * *first;
      const int64_t end = term.factor * (*first + std::max<int64_t>(*count, 1) - 1);
      result.least += std::min(start, end);
      result.most += std::max(start, end);
    }
    return result;
  }

  // The first value and the number of values, where they are constants.
  std::pair<std::optional<int64_t>, std::optional<int64_t>> RangeOf(const Expr& atom) const {
    const auto found = inner_.find(atom);
    if (found == inner_.end()) return {};
    return {IntegerIn(found->second.min()), IntegerIn(found->second.extent())};
  }

  bool IsFixed(const Expr& expr) const {
    const auto varies = [&](const Var& var) { return var == var_ || inner_.contains(var); };
    return !ReadsMemory(expr) && std::ranges::none_of(ir::Collect<Var>(expr), varies);
  }

  // The test for fused and raggedly split loops: the element tells which iteration it belongs to.
  bool IsOneToOne(const Access& access) const {
    std::vector<Expr> indices = access.indices;
    std::erase_if(indices, ReadsMemory);
    ir::NodeSet used;
    ir::Value::Entries ranges;
    for (const Var& var : ir::Collect<Var>(indices)) {
      used.insert(var);
      if (all_.contains(var)) ranges.emplace_back(var, all_.at(var));
    }
    Expr predicate = ir::IntImm::Make(1, ir::kBool);
    for (std::vector<Expr> pending = access.conditions; !pending.empty();) {
      const Expr condition = pending.back();
      pending.pop_back();
      const auto vars = ir::Collect<Var>(condition);
      if (const auto both = condition.As<ir::And>()) {
        pending.insert(pending.end(), {both->a(), both->b()});
      } else if (!vars.empty() &&
                 std::ranges::all_of(vars, [&](const Var& var) { return used.contains(var); })) {
        predicate = predicate.Is<ir::IntImm>() ? condition : ir::And::Make(predicate, condition);
      }
    }
    return used.contains(var_) && ir::IterMap::IsOneToOne(indices, ranges, predicate);
  }

  // A call may read memory too.
  static bool ReadsMemory(const Expr& expr) {
    return !ir::Collect<ir::TensorLoad>(expr).empty() || !ir::Collect<ir::Call>(expr).empty();
  }

  Var var_;
  int64_t extent_;
  const ir::NodeMap<ir::Range>& inner_;
  ir::NodeMap<ir::Range> all_;
};

}  // namespace

bool MayCarryDependence(std::span<const For> nest,
                        const std::function<bool(const Var& buffer)>& is_private) {
  const auto extent = IntegerIn(nest.back().extent());
  const Iteration iteration = DescribeIteration(nest.back());
  if (iteration.is_opaque) return true;
  if (extent && *extent <= 1) return false;
  const Prover prover(nest, extent.value_or(std::numeric_limits<int32_t>::max()), iteration);
  return std::ranges::any_of(iteration.written, [&](const auto& entry) {
    return !prover.AreDisjoint(entry.second) && !is_private(Var(entry.first));
  });
}

}  // namespace tvmx::analysis
