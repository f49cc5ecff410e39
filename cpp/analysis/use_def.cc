#include "cpp/analysis/use_def.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::analysis {

using namespace ir;

UseDef::UseDef(const BindingBlock& block) : bindings_(block.bindings()) {
  definers_.reserve(bindings_.size());
  for (const Binding& binding : bindings_) {
    const int node = uses_.size();
    std::vector<int> inputs;
    for (const Var& var : Collect<Var>(binding)) {
      if (const auto definer = Find(var)) inputs.push_back(*definer);
    }
    uses_.Add(std::move(inputs));
    definers_.emplace(binding.var(), node);

    // A symbol from outside the block is taken for the cast's too, which only adds edges.
    if (const auto cast = binding.As<MatchCast>()) {
      for (const Var& symbol : Collect<Var>(cast->ty())) definers_.emplace(symbol, node);
    }
    if (const auto call = binding.value().As<Call>(); call && IsInplace(*call)) {
      inplace_calls_.push_back(node);
    }
  }
}

std::optional<int> UseDef::Find(const Value& var) const {
  const auto found = definers_.find(var);
  return found == definers_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int> UseDef::InplaceCallBefore(int node) const {
  const auto next = std::lower_bound(inplace_calls_.begin(), inplace_calls_.end(), node);
  return next == inplace_calls_.begin() ? std::nullopt : std::optional(*(next - 1));
}

Graph UseDef::Order() const {
  Graph order;
  for (int node = 0; node < uses_.size(); ++node) {
    std::vector<int> inputs = uses_.inputs(node);
    const auto barrier = InplaceCallBefore(node);
    if (barrier) inputs.push_back(*barrier);
    if (InplaceCallBefore(node + 1) == node) {
      for (int earlier = barrier.value_or(0); earlier < node; ++earlier) inputs.push_back(earlier);
    }
    order.Add(std::move(inputs));
  }
  return order;
}

}  // namespace tvmx::analysis
